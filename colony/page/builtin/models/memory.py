"""The memory section: GPU memory and RAM in use, compared with the plan."""

from collections.abc import Iterator, Sequence

from colony.llm.capacity.budget import KnownPlan
from colony.llm.capacity.combined_usage import driver_bytes, usage
from colony.llm.capacity.measured_usage import MemoryUse
from colony.llm.capacity.memory_limits import MemoryLimit
from colony.page.builtin.models.model_list import ListedModel
from colony.page.values import Badge, Bar, Block, Section, Time, Value
from colony.words import counted, show_size

Rows = Iterator[Sequence[Value]]

_MAX_READING_AGE_SECONDS = 5


def memory_section(
    plan: KnownPlan, models: Sequence[ListedModel], use: MemoryUse | str, now: float
) -> Section:
    room, placed = plan.room, [x.placed for x in models if x.placed]
    planned, loaded = usage(placed), usage(plan.loaded)
    card, ram = list[Sequence[Value]](), list[Sequence[Value]]()
    if room is None:
        ram.append(("Budget", "Not known yet. It is measured when a local model is first checked or loaded"))
    elif room.is_gpu:
        card += _against_budget(room.device, planned.device, loaded.device)
        ram += _against_budget(room.ram, planned.host, loaded.host)
    else:
        card.append(("Plan", "llama.cpp has no GPU here, so local models run on the CPU"))
        ram += _against_budget(room.device, planned.device, loaded.device)
    note: list[Value] = []
    if isinstance(use, str):
        card.append(("In use", f"Not known: {use}"))
        ram.append(("In use", f"Not known: {use}"))
    else:
        card += _cards_in_use(use)
        ram += _ram_in_use(use)
        if use.children_bytes:
            note.append("Memory that processes share, or map from a file, counts for each of them")
        if now - use.at > _MAX_READING_AGE_SECONDS:
            note += Badge("old", "warn"), Time(use.at, "What is in use was last read at")
    if unplanned := sum(not (x.placed or x.endpoint) for x in models):
        note.append(f"The plan leaves out {counted(unplanned, 'local model')} whose size is not known yet")
    parts = _plan_by_model(models, on_gpu=bool(room and room.is_gpu))
    return Section("Memory", [Block("Card", (), card), Block("RAM", (), ram, note), parts])


def _against_budget(limit: MemoryLimit | None, planned: int, loaded: int) -> Rows:
    if limit is None:
        yield from [("Budget", "None"), ("Planned", show_size(planned)), ("Loaded now", show_size(loaded))]
        return
    yield "Budget", limit.description + ", as of the latest check or load" * limit.measured
    yield "Planned", _bar(planned, limit.size)
    if planned > limit.size:
        yield "", Badge(f"{show_size(planned - limit.size)} over the budget", "bad")
    yield "Loaded now", _bar(loaded, limit.size)


def _cards_in_use(use: MemoryUse) -> Rows:
    if not use.cards:
        yield "In use", f"No card can be read: {use.why_no_cards}"
    for card in use.cards:
        yield f"In use on {card.name}", _bar(card.used_bytes, card.total_bytes)
        unknown = "The driver lists none of its processes"
        yield "By this colony", unknown if card.own_bytes is None else _bar(card.own_bytes, card.total_bytes)


def _ram_in_use(use: MemoryUse) -> Rows:
    total = use.host.total_bytes
    yield "In use in all", _bar(total - use.host.free_bytes, total)
    yield "By this process", _bar(use.own_bytes, total)
    if use.children_bytes:
        yield "By its children", _bar(use.children_bytes, total)


def _bar(part: int, whole: int) -> Bar:
    return Bar(part, whole, f"{show_size(part)} of {show_size(whole)}")


def _plan_by_model(models: Sequence[ListedModel], *, on_gpu: bool) -> Block:
    rows: list[Sequence[Value]] = []
    for model in models:
        if size := model.share:
            sizes = [size.weights_bytes, size.kv_bytes, size.compute_bytes, size.checkpoint_bytes]
            sizes += [size.total_bytes, size.host_bytes] if on_gpu else [size.total_bytes]
            lanes = size.slots, f"{size.tokens_per_slot:,}"
            rows.append([model.title, *lanes, *(show_size(x) if x else "-" for x in sizes)])
    totals = ("On the card", "In RAM") if on_gpu else ("In all",)
    note = ["What models share is counted for one of them"] * (len(rows) > 1)
    if driver := driver_bytes(x.placed for x in models if x.placed):
        note.append(f"The plan also allows {show_size(driver)} for the driver")
    head = "Model", "Lanes", "Tokens each", "Weights", "KV cache", "Compute", "Checkpoints", *totals
    return Block("What the plan gives each model", head, rows, note)

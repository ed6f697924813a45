"""Each model, with its cells, its calls and its lanes."""

import math
from collections.abc import Iterator, Sequence

from colony.graph import Graph
from colony.llm.metrics import MeteredBackend, ModelCounts
from colony.page.builtin.formatting import cell_link, duration
from colony.page.builtin.models.model_list import ListedModel
from colony.page.values import Badge, Bar, Block, Entry, Value, Verbatim
from colony.words import counted, show_size

_MAX_CELLS_SHOWN = 20


def summary(model: ListedModel, counts: ModelCounts | None) -> list[Value]:
    spec, calls = model.spec, counts.calls if counts else {}
    parts: list[Value] = [
        model.endpoint or f"{counted(spec.lanes, 'lane')} of {spec.tokens_per_lane:,} tokens"
    ]
    if cache := model.cache:
        held = sum(x.tokens for x in cache.slots) / (cache.size.slots * cache.size.tokens_per_slot)
        parts.append(f"{held:.0%} full")
    parts.append(counted(sum(calls.values()), "call"))
    if "failed" in calls:
        parts.append(f"{calls['failed']:,} failed")
    if model.in_trouble:  # A load that fails is counted nowhere else.
        parts.append(Badge(f"{counted(model.in_trouble, 'cell')} in trouble", "warn"))
    return parts


def model_entry(
    key: str, model: ListedModel, counts: ModelCounts | None, graph: Graph, same_name_count: int
) -> Entry:
    more = len(model.cells) - _MAX_CELLS_SHOWN
    cells: list[Value] = [*map(cell_link, model.cells[:_MAX_CELLS_SHOWN]), *[f"{more:,} more"] * (more > 0)]
    blocks = [Block("", (), list(_facts(model))), Block("Its cells", (), [], cells or ["No cell names it"])]
    if counts:
        shared = [f"These are totals for all {same_name_count} models with this name"] * (same_name_count > 1)
        blocks.append(Block("Since the process began", (), list(_calls(counts, model)), shared))
    if model.cache:
        blocks.append(_lanes(model.cache, graph))
    return Entry(key, model.badge, model.title, summary(model, counts), blocks=blocks, opened=True)


def _facts(model: ListedModel) -> Iterator[Sequence[Value]]:
    spec = model.spec
    yield "Name", Verbatim(spec.name)
    if model.endpoint:
        yield "Runs", "On its server, whose memory and lanes are not known here"
        return
    if model.placed:
        yield "Plan", f"{model.placed.where}, with a KV cache of {spec.kv_type}"
    else:
        yield "Plan", "Not known until it loads; `colony kv` calculates it"
    if model.badge.text == "not loaded":
        yield "Loads", "At its next call"
    elif model.badge.text == "loaded" and not model.cache:
        yield "Lanes", "None of its own. It shares those of a model with the same file, or needs none"
    yield "Unloads", f"After {spec.idle_seconds:,} s with no call" if spec.idle_seconds else "Never"


def _calls(counts: ModelCounts, model: ListedModel) -> Iterator[Sequence[Value]]:
    yield "Calls", ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(counts.calls.items()))
    if not (answered := counts.calls.get("answered")):
        return
    prompt, reused, restored, output, reasoning = (
        counts.tokens.get(x, 0) for x in ("prompt", "reused", "restored", "output", "reasoning")
    )
    yield (
        "Tokens",
        f"{prompt:,} of prompts, {output:,} of output" + f" ({reasoning:,} reasoning)" * bool(reasoning),
    )
    from_disk = f", {restored:,} from disk" * bool(restored)
    yield "Reused", Bar(reused, prompt or 1, f"{reused:,} ({reused / (prompt or 1):.0%}){from_disk}")
    if not model.endpoint:
        yield "Evictions", f"{counts.evictions:,}"
    if counts.preemptions:
        yield "Preempted", counted(counts.preemptions, "time")
    bound = counts.first_token_bound(0.95)
    percentile = f", and 95% within {duration(bound)}" if bound < math.inf else ""
    yield "First token", f"{duration(counts.first_token_seconds / answered)} on average{percentile}"


def _lanes(cache: MeteredBackend, graph: Graph) -> Block:
    length = cache.size.tokens_per_slot
    rows = [
        (
            number,
            *_lane_owner(slot.lane, slot.tokens, graph),
            Bar(slot.tokens, length, f"{slot.tokens:,} of {length:,}"),
        )
        for number, slot in enumerate(cache.slots)
    ]
    note = f"Each takes {show_size(cache.size.kv_bytes_per_slot)}", "As they were when a call last ended"
    return Block("Lanes", ("Lane", "Cell", "Name", "Tokens"), rows, note)


def _lane_owner(lane: str | None, tokens: int, graph: Graph) -> tuple[Value, Value]:
    """A cell's lane is called `NODE/NAME`, and that of one of its keys `NODE:HASH/NAME`."""
    if lane is None:
        return "", "unnamed" if tokens else "free"
    owner, slash, name = lane.partition("/")
    number, _, key = owner.partition(":")
    if not (slash and number.isdecimal() and len(number) < 19):
        return "", lane
    node = graph.by_id.get(int(number))
    return cell_link(node.path) if node else "a removed cell", name + f" (key hash {key[:8]})" * bool(key)

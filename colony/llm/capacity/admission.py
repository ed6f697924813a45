"""Admission control for the door and for loads: place each model, or raise why it does not fit."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from colony.llm.capacity.combined_usage import PlacedModel
from colony.llm.capacity.memory_limits import AvailableMemory, detect_available_memory
from colony.llm.capacity.planner import FitResult, ModelToPlace, Planner, open_planner, remaining_memory
from colony.llm.capacity.suggestions import FitProblem, ram_needed_to_fit, what_would_fit
from colony.llm.errors import ModelError, OverBudget
from colony.llm.sizes import DeviceHostBytes
from colony.llm.spec import ModelSpec
from colony.words import counted, show_size


def admit_all(
    asked: Sequence[ModelToPlace],
    staying: Sequence[ModelToPlace],
    held: Sequence[PlacedModel],
    known: AvailableMemory | DeviceHostBytes,
) -> tuple[list[PlacedModel], AvailableMemory]:
    """Place models that will be loaded together. A model in `staying` that cannot load is ignored.

    `known` is the available memory if it was already measured, or else what loaded models use of it.
    """
    room = _available_memory(known)
    with open_planner(room) as planner:
        placed = _place_or_raise(
            FitProblem(planner, [*asked, *_loadable(planner, staying, room)], room, held)
        )
        for spec, path in asked:
            if planner.model(path).cut_off:
                raise ModelError(f"the file of {spec.name} is truncated; download it again")
        return placed, room


def admit_one(
    wanted: ModelToPlace,
    expected: Sequence[ModelToPlace],
    held: Sequence[PlacedModel],
    idle: Collection[ModelSpec],
    known: AvailableMemory | DeviceHostBytes,
) -> tuple[PlacedModel, AvailableMemory]:
    """Place a model that is about to load, leaving room for `expected` if there is any.

    The `idle` models in `held` can be unloaded. Raise `OverBudget` if unloading them would put more of this
    model on the GPU.
    """
    room = _available_memory(known)
    with open_planner(room) as planner:
        others = list(_loadable(planner, expected, room)) if room.is_gpu else []

        def with_others(fixed: Sequence[PlacedModel]) -> PlacedModel | None:
            upcoming = [one for one in others if one.spec not in {model.spec for model in fixed}]
            with suppress(ModelError):
                verdict = planner.judge([wanted, *upcoming], room, fixed)
                # Smaller specs have their own caches until a spec that covers them is loaded.
                if verdict.fits and min(remaining_memory(room, fixed, verdict.placed[:1])) >= 0:
                    return verdict.placed[0]
            return None

        placed = with_others(held) or _place_or_raise(FitProblem(planner, [wanted], room, held))[0]
        better = with_others([model for model in held if model.spec not in idle])
        if better and better.footprint.host_weights_bytes < placed.footprint.host_weights_bytes:
            raise OverBudget(f"an idle model has the share of the GPU that {wanted.spec.name} needs")
        return placed, room


def _available_memory(known: AvailableMemory | DeviceHostBytes) -> AvailableMemory:
    return known if isinstance(known, AvailableMemory) else detect_available_memory(known)


def _loadable(
    planner: Planner, models: Sequence[ModelToPlace], room: AvailableMemory
) -> Iterator[ModelToPlace]:
    for model in models:
        with suppress(ModelError):  # Its own load will report the error.
            if not planner.judge([model], room).faults:
                yield model


def _place_or_raise(problem: FitProblem) -> list[PlacedModel]:
    verdict = problem.verdict()
    if min(verdict.left) < 0:
        raise OverBudget("; also, ".join([_why_too_large(problem, verdict), *verdict.faults[:1]]))
    if verdict.faults:
        raise ModelError(verdict.faults[0])
    return verdict.placed


def _why_too_large(problem: FitProblem, verdict: FitResult) -> str:
    """Explain the refusal by the first model that one change would make fit, or else by the largest."""
    count, room = len(verdict.placed), problem.room
    fixable = ((index, fixes) for index in range(count) if (fixes := what_would_fit(problem, index)))
    sizes = [model.footprint.total_bytes + model.footprint.host_bytes for model in verdict.placed]
    index, fixes = next(fixable, (sizes.index(max(sizes)), []))
    model = verdict.placed[index]
    spec, size = model.spec, model.footprint
    if verdict.left.device >= 0 and room.ram:
        needs = f"{show_size(size.host_bytes)} of RAM, with {model.where}"
        limit, others = room.ram, verdict.used.host - size.host_bytes
    else:
        parts = {"weights": size.weights_bytes, "KV": size.kv_bytes, "compute": size.compute_bytes}
        parts["checkpoints"] = size.total_bytes - sum(parts.values())
        listed = ", ".join(f"{name} {show_size(part)}" for name, part in parts.items() if part)
        needs = f"{show_size(size.total_bytes)} ({listed})" + f" with {model.where}" * room.is_gpu
        limit, others = room.device, verdict.used.device - size.total_bytes
    if ram := ram_needed_to_fit(problem):
        fixes.append(f"{show_size(ram)} of RAM")
    return (
        f"{spec.name} with {counted(spec.lanes, 'lane')} of {spec.tokens_per_lane} tokens needs {needs}, "
        f"but {limit.description}"
        + (f", and other models take {show_size(others)}" if others > 0 else "")
        + (
            f"; it would fit with {' or '.join(fixes)}"
            if fixes
            else "; no one change makes it fit: see `colony kv`"
        )
    )

"""The memory budget for all models of a process: checked at the door, and again before each load."""

import logging
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio

from colony.llm.capacity.admission import admit_all, admit_one
from colony.llm.capacity.combined_usage import PlacedModel, describe, memory_held_by
from colony.llm.capacity.memory_limits import AvailableMemory, detect_available_memory
from colony.llm.capacity.planner import ModelToPlace, header_of
from colony.llm.child_process import in_child
from colony.llm.errors import ModelError, NoSuchFile, OverBudget
from colony.llm.llama.build import gpu_backends, runs_isolated
from colony.llm.llama.thread import llama_thread, wait_for
from colony.llm.model_files import find
from colony.llm.sizes import DeviceHostBytes
from colony.llm.spec import ModelSpec, Placement

logger = logging.getLogger("colony.llm")

HEADER_TIMEOUT_SECONDS = 30
_MAX_CACHED_PLACEMENTS = 256

Specs = Callable[[], Collection[ModelSpec]]


@dataclass(eq=False)
class MemoryReservation:
    model: PlacedModel
    room: AvailableMemory
    loaded: bool = False
    """Set this after the load."""

    @property
    def placement(self) -> Placement:
        return self.model.placement


class ModelsCheck(NamedTuple):
    refusal: ModelError | None
    """An `OverBudget` if the cause is lack of memory."""
    placed: list[PlacedModel]
    unchecked: list[ModelError]
    """Errors from fetching headers. Those models are checked when they are loaded."""


class KnownPlan(NamedTuple):
    """What the planner has found so far in this process."""

    room: AvailableMemory | None
    """As it was at the latest check or load."""
    placed: dict[ModelSpec, PlacedModel]
    """Each spec as it is loaded, or else as it was when it was last checked or loaded."""
    loading: set[ModelSpec]
    loaded: list[PlacedModel]


# These are global, because all colonies and event loops share the process's memory.
_claims: list[MemoryReservation] = []
_colonies: list[tuple[Specs, Specs]] = []
_planned: dict[ModelSpec, tuple[PlacedModel, AvailableMemory]] = {}
"""Ordered from oldest to newest."""
_lock = threading.Lock()


def known_plan() -> KnownPlan:
    """Return cached results only. The planner is not run, so this is cheap."""
    with _lock:
        planned, claims = list(_planned.values()), list(_claims)
    placed = {model.spec: model for model in (*(x for x, _ in planned), *(x.model for x in claims))}
    loading = {x.model.spec for x in claims if not x.loaded}
    return KnownPlan(
        planned[-1][1] if planned else None, placed, loading, [x.model for x in claims if x.loaded]
    )


def _cache_placements(placed: Iterable[PlacedModel], room: AvailableMemory) -> None:
    with _lock:
        for model in placed:
            _planned.pop(model.spec, None)
            _planned[model.spec] = model, room
        for spec in list(_planned)[:-_MAX_CACHED_PLACEMENTS]:
            del _planned[spec]


@contextmanager
def expecting(specs: Specs, idle: Specs) -> Iterator[None]:
    """Make each load leave GPU memory free for a colony's `specs`.

    `idle` returns the specs that the colony would unload if one of its loads raised `OverBudget`.
    """
    _colonies.append(colony := (specs, idle))
    try:
        yield
    finally:
        _colonies.remove(colony)


async def gpu_budget() -> int:
    """Return how many bytes of GPU memory all models together may take. It is 0 if llama.cpp has no GPU."""
    if not gpu_backends():
        return 0
    known = _known_memory(list(_claims))
    room = known if isinstance(known, AvailableMemory) else await in_child(detect_available_memory, known)
    return room.device.size if room.is_gpu else 0


async def review_models(asked: Iterable[ModelSpec], staying: Iterable[ModelSpec] = ()) -> ModelsCheck:
    """Check whether the `asked` models and the `staying` ones can all be loaded at the same time."""
    staying, claims = set(staying), list(_claims)
    asked = set(asked) - staying
    # A model that is never unloaded keeps its placement.
    held = [x.model for x in claims if x.model.spec in asked | staying and x.model.spec.idle_seconds is None]
    fixed = {model.spec for model in held}
    new, unchecked = await _with_headers(asked - fixed)
    if misnamed := next((x for x in unchecked if isinstance(x, NoSuchFile)), None):
        return ModelsCheck(misnamed, [], [])
    if not new:
        return ModelsCheck(None, [], unchecked)
    try:
        others, _ = await _with_headers(staying - fixed)
        placed, room = await in_child(admit_all, new, others, held, _known_memory(list(_claims)))
    except ModelError as error:
        return ModelsCheck(error, [], unchecked)
    # The change may be only a preview, so the models that stay keep the places that they had.
    _cache_placements((model for model in placed if model.spec in asked), room)
    return ModelsCheck(None, placed, unchecked)


async def why_refused(asked: Collection[ModelSpec], staying: Collection[ModelSpec]) -> ModelError | None:
    return (await review_models(asked, staying)).refusal


@asynccontextmanager
async def reserve_memory(path: Path, spec: ModelSpec) -> AsyncIterator[MemoryReservation]:
    """Reserve a model's memory. Raise `OverBudget`, or `ModelError` if it could never load."""
    colonies = [(specs(), idle) for specs, idle in list(_colonies)]
    others = {other for specs, _ in colonies for other in specs if other != spec}
    expected, _ = await _with_headers(others if gpu_backends() else ())
    while True:
        before = list(_claims)
        idle = {other for specs, idle in colonies if spec in specs for other in idle()}
        arguments = (
            ModelToPlace(spec, path),
            expected,
            [other.model for other in before],
            idle,
            _known_memory(before),
        )
        try:
            if runs_isolated(spec):
                model, room = await in_child(admit_one, *arguments)
            else:
                with llama_thread() as thread:
                    model, room = await wait_for(thread.submit(admit_one, *arguments))
        except OverBudget:
            if _claims == before:
                raise
            continue
        with _lock:
            if _claims == before:  # Otherwise another model was loaded or unloaded meanwhile.
                _claims.append(mine := MemoryReservation(model, room))
                break
    try:
        _cache_placements([model], room)
        *_, line = describe([*(other.model for other in before), model])
        logger.info("%s", line)
        yield mine
    finally:
        with _lock:
            _claims.remove(mine)


def _known_memory(claims: list[MemoryReservation]) -> AvailableMemory | DeviceHostBytes:
    """Free memory cannot be measured during a load, so then reuse the measurement from before it."""
    loading = next((claim.room for claim in claims if not claim.loaded), None)
    return loading or memory_held_by([claim.model for claim in claims])


async def _with_headers(specs: Iterable[ModelSpec]) -> tuple[list[ModelToPlace], list[ModelError]]:
    local = sorted((spec for spec in specs if spec.endpoint is None), key=repr)
    paths, failures = {}, []
    for name in dict.fromkeys(spec.name for spec in local):
        try:
            with anyio.fail_after(HEADER_TIMEOUT_SECONDS):
                paths[name] = find(name) or await in_child(header_of, name)
        except ModelError as error:
            failures.append(error)
        except OSError as error:
            cause = str(error) or f"it took over {HEADER_TIMEOUT_SECONDS} seconds"
            failures.append(ModelError(f"cannot get the header of {name}: {cause}"))
    return [ModelToPlace(spec, paths[spec.name]) for spec in local if spec.name in paths], failures

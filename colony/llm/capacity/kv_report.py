"""The report of `colony kv`. Compute it on llama.cpp's thread, or in a child process."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from colony.llm.capacity.combined_usage import driver_bytes, shares
from colony.llm.capacity.device import Device, detect_device
from colony.llm.capacity.memory_limits import memory_to_plan_for
from colony.llm.capacity.planner import FitResult, ModelToPlace, header_of, open_planner
from colony.llm.capacity.suggestions import (
    FitProblem,
    best_lanes,
    most_lanes,
    ram_needed_to_fit,
    what_would_fit,
    with_lanes,
)
from colony.llm.errors import ModelError
from colony.llm.spec import MAX_TOKENS, MIN_TOKENS_PER_LANE, Footprint, KvType, ModelSpec

_SLOTS = 1, 4, 8, 16, 32


class ModelPlan(Struct, frozen=True):
    """The sizes are what this model adds to the others: memory that it shares with one counts as 0."""

    model: str
    slots: int
    tokens_per_slot: int
    kv_type: str
    trained_tokens: int
    weights_bytes: int
    kv_bytes: int
    kv_bytes_per_slot: int
    compute_bytes: int
    checkpoint_bytes: int
    host_bytes: int
    gpu_layers: int
    experts_in_ram: int
    placement: str
    max_slots: int
    """With the other models as they are."""
    best_slots: int | None
    """With the other models at their `best_slots` too."""
    would_fit: list[str]


class HeadroomRow(Struct, frozen=True):
    kv_type: KvType
    tokens_per_slot: int
    kv_bytes_per_slot: int
    headroom_bytes: dict[int, int]
    """By the number of slots. It is negative where they do not fit."""
    host_bytes: dict[int, int]
    offloaded: list[int]
    """The numbers of slots with which weights move to RAM."""
    max_slots: int


class MemoryPlan(Struct, frozen=True):
    """Sizes are GPU memory if there is a GPU, except for checkpoints and the host and RAM fields."""

    device: str
    is_gpu: bool
    memory_bytes: int
    reserve_bytes: int
    ram_bytes: int | None
    weights_bytes: int
    kv_bytes: int
    compute_bytes: int
    checkpoint_bytes: int
    driver_bytes: int
    host_bytes: int
    headroom_bytes: int
    fits: bool
    faults: list[str]
    """Why a model would not load in any amount of memory."""
    ram_needed_bytes: int | None
    """If the models do not fit, the RAM with which they would."""
    basis: dict[str, Literal["measured", "planned"]]
    models: list[ModelPlan]
    at_best_slots: list[Footprint]
    """What each model would add with its `best_slots`."""
    table: list[HeadroomRow]


class Build(Struct, frozen=True):
    version: str
    features: str
    has_cuda: bool
    device: Device


def describe_build() -> Build:
    device = detect_device()
    import llama_cpp

    features = llama_cpp.llama_print_system_info().decode(errors="replace")
    has_cuda = any(Path(llama_cpp.__file__).with_name("lib").glob("*ggml-cuda*"))
    return Build(llama_cpp.__version__, features, has_cuda, device)


def plan(
    specs: ModelSpec | Sequence[ModelSpec],
    card: Device | None,
    budget: int | None,
    *,
    ram: int | None = None,
    with_table: bool,
) -> MemoryPlan:
    """Plan for `card`, or for `budget` bytes with no reserve, or else for this machine.

    The table varies the first of the specs.
    """
    listed = [specs] if isinstance(specs, ModelSpec) else specs
    wanted = [ModelToPlace(spec, header_of(spec.name)) for spec in listed]
    room = memory_to_plan_for(card, budget, ram)
    # A card's weights and buffers may differ from those of the backend that makes the dry run.
    other_device = card is not None or room.is_gpu != detect_device().is_gpu
    measured = (
        dict.fromkeys(["kv_bytes", "kv_bytes_per_slot", "checkpoint_bytes"], True)
        | dict.fromkeys(["weights_bytes", "compute_bytes", "host_bytes"], not other_device)
        | dict.fromkeys(["memory_bytes", "headroom_bytes", "max_slots"], room.device.measured)
    )
    with open_planner(room) as planner:
        problem = FitProblem(planner, wanted, room)
        verdict, best = problem.verdict(), best_lanes(problem)
        sizes = shares(verdict.placed)
        return MemoryPlan(
            device=room.name,
            is_gpu=room.is_gpu,
            memory_bytes=room.device.memory_bytes,
            reserve_bytes=room.device.reserve_bytes,
            ram_bytes=room.ram.size if room.ram else None,
            weights_bytes=sum(size.weights_bytes for size in sizes),
            kv_bytes=sum(size.kv_bytes for size in sizes),
            compute_bytes=sum(size.compute_bytes for size in sizes),
            checkpoint_bytes=sum(size.checkpoint_bytes for size in sizes),
            driver_bytes=driver_bytes(verdict.placed),
            host_bytes=verdict.used.host,
            headroom_bytes=verdict.headroom,
            fits=verdict.fits,
            faults=verdict.faults,
            ram_needed_bytes=None if verdict.fits else ram_needed_to_fit(problem),
            basis={figure: "measured" if seen else "planned" for figure, seen in measured.items()},
            models=list(_models(problem, verdict, best)),
            at_best_slots=shares(problem.with_lanes(best).verdict().placed) if best else [],
            table=list(_table(problem)) if with_table else [],
        )


def _models(problem: FitProblem, verdict: FitResult, best: list[int] | None) -> Iterator[ModelPlan]:
    for index, (placed, size) in enumerate(zip(verdict.placed, shares(verdict.placed), strict=True)):
        yield ModelPlan(
            model=placed.spec.name,
            slots=placed.spec.lanes,
            tokens_per_slot=size.tokens_per_slot,
            kv_type=placed.spec.kv_type,
            trained_tokens=problem.planner.model(problem.wanted[index].path).trained_tokens,
            weights_bytes=size.weights_bytes,
            kv_bytes=size.kv_bytes,
            kv_bytes_per_slot=size.kv_bytes_per_slot,
            compute_bytes=size.compute_bytes,
            checkpoint_bytes=size.checkpoint_bytes,
            host_bytes=size.host_bytes,
            gpu_layers=placed.placement.gpu_layers if problem.room.is_gpu else 0,
            experts_in_ram=placed.placement.experts_in_ram,
            placement=placed.where,
            max_slots=most_lanes(problem, index),
            best_slots=best[index] if best else None,
            would_fit=[] if verdict.fits else what_would_fit(problem, index),
        )


def _table(problem: FitProblem) -> Iterator[HeadroomRow]:
    """Vary the slots, their length and the KV type."""
    spec, path = problem.wanted[0]
    if (model := problem.planner.model(path)).is_embedder:  # It caches nothing in its slots.
        return
    trained = model.trained_tokens or spec.tokens_per_lane
    near, longest = min(spec.tokens_per_lane, trained), min(trained, MAX_TOKENS // max(spec.lanes, *_SLOTS))
    lengths = [n for n in (near // 2, near, near * 2, near * 4) if MIN_TOKENS_PER_LANE <= n <= longest]
    for kv_type in get_args(KvType):
        with suppress(ModelError):  # Not every model supports a quantized cache.
            for length in lengths:
                varied = replace(spec, kv_type=kv_type, tokens_per_lane=length)
                verdicts = {
                    n: problem.with_spec(0, with_lanes(varied, n)).verdict()
                    for n in sorted({*_SLOTS, spec.lanes})
                }
                yield HeadroomRow(
                    kv_type,
                    length,
                    verdicts[spec.lanes].placed[0].footprint.kv_bytes_per_slot,
                    {n: verdict.headroom for n, verdict in verdicts.items()},
                    {n: verdict.used.host for n, verdict in verdicts.items()},
                    [n for n, verdict in verdicts.items() if verdict.placed[0].placement.offloads],
                    most_lanes(problem.with_spec(0, varied), 0),
                )

"""Suggest settings that would fit in memory. The planner checks each one; nothing is extrapolated."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, TypeVar, get_args

from msgspec.structs import replace

from colony.llm.capacity.combined_usage import PlacedModel
from colony.llm.capacity.memory_limits import AvailableMemory, MemoryLimit
from colony.llm.capacity.planner import FitResult, ModelToPlace, Planner
from colony.llm.errors import ModelError
from colony.llm.spec import MAX_LANES, MAX_TOKENS, KvType, ModelSpec

T = TypeVar("T")

_TOKENS_STEP = 256  # llama.cpp rounds a cache up to this.


class FitProblem(NamedTuple):
    """Models and the available memory. An `index` picks the one in `wanted` to change; the others stay."""

    planner: Planner
    wanted: Sequence[ModelToPlace]
    room: AvailableMemory
    held: Sequence[PlacedModel] = ()

    def verdict(self) -> FitResult:
        return self.planner.judge(self.wanted, self.room, self.held)

    def with_spec(self, index: int, spec: ModelSpec) -> "FitProblem":
        wanted = list(self.wanted)
        wanted[index] = ModelToPlace(spec, wanted[index].path)
        return self._replace(wanted=wanted)

    def with_lanes(self, lanes: Sequence[int]) -> "FitProblem":
        pairs = zip(self.wanted, lanes, strict=True)
        return self._replace(wanted=[ModelToPlace(with_lanes(one.spec, n), one.path) for one, n in pairs])


def with_lanes(spec: ModelSpec, lanes: int) -> ModelSpec:
    return replace(spec, lanes=lanes, reserved_lanes=min(spec.reserved_lanes, lanes - 1))


def most_lanes(problem: FitProblem, index: int) -> int:
    spec = problem.wanted[index].spec
    return _how_many_fit(
        range(1, _lane_limit(spec) + 1),
        lambda n: problem.with_spec(index, with_lanes(spec, n)).verdict().fits,
    )


def what_would_fit(problem: FitProblem, index: int) -> list[str]:
    """Return changes to one spec, any one of which makes all the models fit."""
    spec, path = problem.wanted[index]
    model = problem.planner.model(path)

    def fits(changed: ModelSpec) -> bool:
        with suppress(ModelError):  # Not every model supports a quantized cache.
            return problem.with_spec(index, changed).verdict().fits
        return False

    fixes = []
    fewer = range(spec.reserved_lanes + 1, spec.lanes)
    if count := _how_many_fit(fewer, lambda n: fits(replace(spec, lanes=n))):
        fixes.append(f"lanes = {fewer[count - 1]}")
    longest = model.trained_tokens if model.too_long(spec) else spec.tokens_per_lane
    shorter = [*range(_TOKENS_STEP, longest, _TOKENS_STEP), *[longest] * model.too_long(spec)]
    if count := _how_many_fit(shorter, lambda n: fits(replace(spec, tokens_per_lane=n))):
        fixes.append(f"tokens_per_lane = {shorter[count - 1]}")
    if kv_type := next((x for x in get_args(KvType) if fits(replace(spec, kv_type=x))), None):
        fixes.append(f'kv_type = "{kv_type}"')
    if spec.checkpoints and fits(replace(spec, checkpoints=0)):
        count = _how_many_fit(range(1, spec.checkpoints), lambda n: fits(replace(spec, checkpoints=n)))
        fixes.append(f"checkpoints = {count}")
    fixes += [
        f"{field} unset"
        for field in ("gpu_layers", "experts_in_ram")
        if getattr(spec, field) is not None and fits(replace(spec, **{field: None}))
    ]
    return fixes


def ram_needed_to_fit(problem: FitProblem) -> int | None:
    """Return the RAM with which the models fit beside the GPU, if any amount is enough."""
    if not problem.room.is_gpu:
        return None
    verdict = problem._replace(room=replace(problem.room, ram=MemoryLimit(2**63, 0, "", False))).verdict()
    return verdict.used.host if verdict.fits else None


def best_lanes(problem: FitProblem) -> list[int] | None:
    """Divide the memory in proportion to the requested lanes. Return None if one lane each does not fit.

    More lanes are not worth slower decoding. So weights move to RAM only if one lane each needs that, and
    then no more of them than the requested lanes need.
    """
    specs = [one.spec for one in problem.wanted]
    # An embedder caches nothing, and gains little from more lanes.
    limits = [
        spec.lanes if problem.planner.model(path).is_embedder else _lane_limit(spec)
        for spec, path in problem.wanted
    ]
    lanes, most_in_ram = [spec.reserved_lanes + 1 for spec in specs], math.inf
    if (on_gpu := problem._replace(room=replace(problem.room, ram=None)).with_lanes(lanes).verdict()).fits:
        most_in_ram = _weights_in_ram(on_gpu)
    elif (asked := problem.verdict()).fits:
        most_in_ram = _weights_in_ram(asked)

    def fits(lanes: Sequence[int]) -> bool:
        verdict = problem.with_lanes(lanes).verdict()
        return verdict.fits and _weights_in_ram(verdict) <= most_in_ram

    def scaled(share: Fraction) -> list[int]:
        bounds = zip(specs, limits, strict=True)
        return [min(max(int(share * x.lanes), x.reserved_lanes + 1), limit) for x, limit in bounds]

    shares = sorted({Fraction(n, spec.lanes) for spec in specs for n in range(MAX_LANES + 1)})
    if not (count := _how_many_fit(shares, lambda share: fits(scaled(share)))):
        return None
    lanes = scaled(shares[count - 1])
    # The remaining memory is too little for a lane of one model, but may hold several of another.
    for index in sorted(range(len(specs)), key=lambda index: lanes[index] / specs[index].lanes):
        more = [[*lanes[:index], n, *lanes[index + 1 :]] for n in range(lanes[index] + 1, limits[index] + 1)]
        if count := _how_many_fit(more, fits):
            lanes = more[count - 1]
    return lanes


def _weights_in_ram(verdict: FitResult) -> int:
    return sum({model.copy: model.footprint.host_weights_bytes for model in verdict.placed}.values())


def _lane_limit(spec: ModelSpec) -> int:
    return min(MAX_LANES, MAX_TOKENS // spec.tokens_per_lane)


def _how_many_fit(ascending: Sequence[T], fits: Callable[[T], bool]) -> int:
    # Exponential search, because a dry run takes time in proportion to its size.
    low, high = 0, 1
    while high <= len(ascending) and fits(ascending[high - 1]):
        low, high = high, 2 * high
    return bisect_left(ascending, True, low, min(high - 1, len(ascending)), key=lambda value: not fits(value))

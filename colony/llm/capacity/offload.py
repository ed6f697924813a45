"""The order in which weights are offloaded to RAM when the GPU is too small."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from colony.llm.errors import InvalidValue
from colony.llm.spec import ModelSpec, Placement


class OffloadRange(NamedTuple):
    """What the planner may choose for one copy of a model's weights."""

    start: Placement
    expert_layers: int = 0
    """The experts of up to this many layers may move to RAM."""
    layers: int = 0
    """Up to this many layers may move to RAM, including the output layer."""


def offload_range_of(specs: Sequence[ModelSpec], layers: int, expert_layers: int) -> OffloadRange:
    """Combine the settings of specs that share weights, or raise if they contradict each other."""
    gpu_layers = _common_value(specs, "gpu_layers", layers + 1)
    experts = _common_value(specs, "experts_in_ram", expert_layers)
    start = Placement(-1 if gpu_layers is None or gpu_layers > layers else gpu_layers, experts or 0)
    return OffloadRange(start, expert_layers * (experts is None), (layers + 1) * (gpu_layers is None))


def allows(allowed: OffloadRange, placement: Placement) -> bool:
    return bool(
        (allowed.layers or allowed.start.gpu_layers == placement.gpu_layers)
        and (allowed.expert_layers or allowed.start.experts_in_ram == placement.experts_in_ram)
    )


def steps(ranges: Sequence[OffloadRange]) -> Iterator[list[Placement]]:
    """Yield a placement for each model, with a little more in RAM each time.

    Every model's experts go before any model's layers: a token needs only a few of a layer's experts, so
    they cost the least speed for the memory that they free. Earlier models go first.
    """
    now = [allowed.start for allowed in ranges]
    yield now.copy()
    for index, allowed in enumerate(ranges):
        for count in range(1, allowed.expert_layers + 1):
            now[index] = replace(now[index], experts_in_ram=count)
            yield now.copy()
    for index, allowed in enumerate(ranges):
        for count in reversed(range(allowed.layers)):
            now[index] = replace(now[index], gpu_layers=count)
            yield now.copy()


def describe_placement(placement: Placement, layers: int) -> str:
    first = placement.first_on_gpu(layers)
    if first > layers:
        return "every layer in RAM"
    parts = [f"{first} of {layers} layers"] if first else []
    if placement.experts_in_ram > first:
        more = placement.experts_in_ram - first
        parts.append(f"the experts of {more} more" if first else f"the experts of {more} of {layers} layers")
    return f"{' and '.join(parts)} in RAM" if parts else "every layer on the GPU"


def _common_value(specs: Sequence[ModelSpec], field: str, most: int) -> int | None:
    values = {min(value, most): value for spec in specs if (value := getattr(spec, field)) is not None}
    if len(values) > 1:
        raise InvalidValue(
            f"{specs[0].name} is loaded once, but its specs set {field} to "
            f"{' and '.join(map(str, sorted(values.values())))}; set one value, or set it in one spec alone"
        )
    return next(iter(values), None)

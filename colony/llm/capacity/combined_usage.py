"""The combined memory usage of several models, counting shared weights and caches once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from colony.llm.sizes import MIB, DeviceHostBytes
from colony.llm.spec import Footprint, ModelSpec, Placement, specs_with_own_cache
from colony.words import counted, show_size

DRIVER_BYTES = 512 * MIB
"""An allowance for what a GPU's driver takes for each process. The reserve covers the first."""


class WeightsKey(NamedTuple):
    """Specs share a copy of the weights if they name one file, and agree on whether to isolate it."""

    file: tuple[int, ...]
    isolated: bool


class PlacedModel(Struct, frozen=True):
    spec: ModelSpec
    copy: WeightsKey
    placement: Placement
    footprint: Footprint
    """As if it shared nothing."""
    where: str
    """The placement in words."""


def shares(models: Sequence[PlacedModel]) -> list[Footprint]:
    """Return what each model adds. Shared weights count for the first spec, and a cache for its owner."""
    found, counted = [], set[WeightsKey]()
    owners = {
        (copy, spec)
        for copy in {model.copy for model in models}
        for spec in specs_with_own_cache(model.spec for model in models if model.copy == copy)
    }
    for model in models:
        size = model.footprint
        if (model.copy, model.spec) not in owners:
            size = replace(size, kv_bytes=0, compute_bytes=0, checkpoint_bytes=0, host_kv_bytes=0)
            size = replace(size, host_bytes=size.host_weights_bytes)
        if model.copy in counted:
            in_ram = size.host_bytes - size.host_weights_bytes
            size = replace(size, weights_bytes=0, host_weights_bytes=0, host_bytes=in_ram)
        owners.discard((model.copy, model.spec))
        counted.add(model.copy)
        found.append(size)
    return found


def driver_bytes(models: Iterable[PlacedModel]) -> int:
    processes = {x.copy if x.copy.isolated else None for x in models if x.footprint.host_bytes}
    return DRIVER_BYTES * max(0, len(processes) - 1)


def usage(models: Sequence[PlacedModel]) -> DeviceHostBytes:
    sizes = shares(models)
    return DeviceHostBytes(
        sum(x.total_bytes for x in sizes) + driver_bytes(models), sum(x.host_bytes for x in sizes)
    )


def memory_held_by(loaded: Sequence[PlacedModel]) -> DeviceHostBytes:
    """Return by how much these models have lowered the free memory that a new process sees."""
    device, host = usage(loaded)
    for model, size in zip(loaded, shares(loaded), strict=True):
        # Checkpoints may not have been made yet, and the system counts a mapped file as free memory.
        if model.footprint.host_bytes:
            host -= size.checkpoint_bytes + size.host_weights_bytes * model.placement.mapped
        else:
            device -= size.checkpoint_bytes
    in_a_child = any(model.copy.isolated and model.footprint.host_bytes for model in loaded)
    return DeviceHostBytes(device + DRIVER_BYTES * in_a_child, host)


def describe(models: Sequence[PlacedModel]) -> Iterator[str]:
    """Yield a line for each model: how much memory it adds, and where."""
    for model, size in zip(models, shares(models), strict=True):
        takes = show_size(size.total_bytes)
        if model.footprint.host_bytes:
            takes += f" of the GPU and {show_size(size.host_bytes)} of RAM"
        shared = {"weights": size.weights_bytes + size.host_weights_bytes, "lanes": size.compute_bytes}
        if parts := [part for part, own in shared.items() if not own]:
            takes += f", sharing its {' and '.join(parts)}"
        lanes = f"{counted(size.slots, 'lane')} of {size.tokens_per_slot} tokens"
        yield f"{model.spec.name} with {lanes} takes {takes}: {model.where}"

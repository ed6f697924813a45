"""The memory planner: whether models fit, and where their weights go.

`check`, the door, `doctor`, `kv` and each load all use it. Call it on llama.cpp's thread, or in a child
process. Importing this does not load llama.cpp.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from colony.llm.capacity.combined_usage import PlacedModel, WeightsKey, usage
from colony.llm.capacity.memory_limits import AvailableMemory
from colony.llm.capacity.offload import OffloadRange, allows, describe_placement, offload_range_of, steps
from colony.llm.errors import ModelError, OverBudget
from colony.llm.llama.build import import_llama, runs_isolated
from colony.llm.model_files import file_identity, find, why_missing
from colony.llm.sizes import DeviceHostBytes
from colony.llm.spec import ModelSpec, Placement

if TYPE_CHECKING:
    from colony.llm.capacity.dry_run import DryModel


class ModelToPlace(NamedTuple):
    spec: ModelSpec
    path: Path
    """The model's file, or its header."""


class FitResult(NamedTuple):
    placed: list[PlacedModel]
    """One for each wanted model. If they do not fit, this is the closest attempt."""
    used: DeviceHostBytes
    """Including the `held` models."""
    left: DeviceHostBytes
    """Negative where there is too little memory."""
    faults: list[str]
    """Why models would not load in any amount of memory."""

    @property
    def fits(self) -> bool:
        return min(self.left) >= 0 and not self.faults

    @property
    def headroom(self) -> int:
        """The memory left on the device. If RAM is short, the worse of the two figures."""
        return min(self.left) if self.left.host < 0 else self.left.device


class Planner:
    """Caches its dry runs, so that checking many variants of the same models is quick."""

    def __init__(self, resources: ExitStack, *, on_gpu: bool) -> None:
        self._resources = resources
        self._on_gpu = on_gpu
        self._models: dict[Path, tuple[tuple[int, ...], DryModel]] = {}

    def judge(
        self, wanted: Sequence[ModelToPlace], room: AvailableMemory, held: Sequence[PlacedModel] = ()
    ) -> FitResult:
        """Keep as much on the GPU as fits beside `held`, whose placements are fixed.

        Raise `ModelError` if a model cannot be measured, or if settings contradict each other.
        """
        copies = [self._copy(one) for one in wanted]
        members = {x: [one for one, y in zip(wanted, copies, strict=True) if x == y] for x in copies}
        # Offload the largest model first, so that small ones stay entirely on the GPU.
        order = sorted(members, key=lambda copy: (-self.model(members[copy][0].path).weights_bytes, copy))
        *earlier, last = steps([self._offload_range(copy, members[copy], room, held) for copy in order])

        def place(step: list[Placement], *, rough: bool) -> list[PlacedModel]:
            pairs = zip(wanted, copies, strict=True)
            return [self._place(one, copy, step[order.index(copy)], rough=rough) for one, copy in pairs]

        def is_enough(step: list[Placement]) -> bool:
            return all(remaining_memory(room, held, place(step, rough=x)).device >= 0 for x in (True, False))

        placed = place(next(filter(is_enough, earlier), last), rough=False)
        faults = dict.fromkeys(filter(None, map(self.fault, wanted)))
        return FitResult(placed, usage([*held, *placed]), remaining_memory(room, held, placed), list(faults))

    def fault(self, wanted: ModelToPlace) -> str | None:
        model, spec = self.model(wanted.path), wanted.spec
        if model.too_long(spec):
            return (
                f"{spec.name} was trained on {model.trained_tokens} tokens; "
                f"lower tokens_per_lane from {spec.tokens_per_lane}"
            )
        return model.why_unusable(spec.name)

    def model(self, path: Path) -> DryModel:
        return self._open(path)[1]

    def _open(self, path: Path) -> tuple[tuple[int, ...], DryModel]:
        if path not in self._models:
            from colony.llm.capacity.dry_run import DryModel

            try:
                self._models[path] = file_identity(path), DryModel(path, self._resources, on_gpu=self._on_gpu)
            except OSError as error:
                raise ModelError(f"cannot read {path}: {error}") from error
        return self._models[path]

    def _copy(self, wanted: ModelToPlace) -> WeightsKey:
        # The plan may be for a GPU that this build cannot use.
        isolated = runs_isolated(wanted.spec) or (self._on_gpu and wanted.spec.isolate is None)
        return WeightsKey(self._open(wanted.path)[0], isolated)

    def _offload_range(
        self,
        copy: WeightsKey,
        members: list[ModelToPlace],
        room: AvailableMemory,
        held: Sequence[PlacedModel],
    ) -> OffloadRange:
        if not self._on_gpu:
            return OffloadRange(Placement())
        model = self.model(members[0].path)
        allowed = offload_range_of([one.spec for one in members], model.layers, model.expert_layers)
        if loaded := next((one for one in held if one.copy == copy), None):
            if not allows(allowed, loaded.placement):
                raise OverBudget(
                    f"{loaded.spec.name} is already loaded with {loaded.where}, and a file is loaded once; "
                    "give all of its specs the same gpu_layers and experts_in_ram"
                )
            return OffloadRange(loaded.placement)
        return allowed if room.ram else OffloadRange(allowed.start)

    def _place(
        self, wanted: ModelToPlace, copy: WeightsKey, placement: Placement, *, rough: bool
    ) -> PlacedModel:
        model = self.model(wanted.path)
        # Only a child uses mmap, since a process dies if a file that it has mapped is truncated.
        placement = replace(placement, mapped=copy.isolated and placement.offloads)
        where = describe_placement(placement, model.layers) if self._on_gpu else "every layer on the CPU"
        return PlacedModel(
            wanted.spec, copy, placement, model.footprint(wanted.spec, placement, rough=rough), where
        )


def remaining_memory(
    room: AvailableMemory, held: Sequence[PlacedModel], placed: Sequence[PlacedModel]
) -> DeviceHostBytes:
    # Free memory may have shrunk since the held models loaded. Do not refuse a spec that adds nothing.
    before, after = usage(held), usage([*held, *placed])
    in_ram = max(room.ram.size, before.host) - after.host if room.ram else 0
    return DeviceHostBytes(max(room.device.size, before.device) - after.device, in_ram)


@contextmanager
def open_planner(room: AvailableMemory) -> Iterator[Planner]:
    import_llama()
    with ExitStack() as resources:
        yield Planner(resources, on_gpu=room.is_gpu)


def header_of(name: str) -> Path:
    """Return a file that has the model's header, downloading no more than that."""
    if reason := why_missing(name):
        raise ModelError(reason)
    import_llama()
    if path := find(name):
        return path
    from colony.llm.hub.headers import fetch_header

    return fetch_header(name)

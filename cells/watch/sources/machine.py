"""The cell that checks this machine's memory, disks, GPUs and processes."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field

from cells.alerts.keys import DRILL
from cells.watch.sources import gauges
from cells.watch.sources.probe import Level, Name, Notes, Probe, Sensor, threaded
from colony import ColonyError, Context, Message, handler

_DRILL_SECONDS = 600.0
Percent = Annotated[float, Meta(gt=0, le=100)]


class Drill(Message):
    """Also watch a drill's process, and run the checks now."""

    name: str
    over: bool = False


class Rated(Struct, frozen=True, forbid_unknown_fields=True):
    severity: Level


class Disk(Struct, frozen=True, forbid_unknown_fields=True):
    path: Name
    severity: Level | None = None


class Process(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    severity: Level | None = None


class Machine(Probe):
    """Looks at memory, disks, GPUs and processes."""

    memory: bool | Rated = True
    disks: Annotated[list[Name | Disk], Meta(max_length=gauges.MAX_DISKS)] | None = None
    """None means every local filesystem."""
    disk_warning: Percent = 90
    disk_critical: Percent = 98
    gpu: bool | Rated | None = None
    """None means enabled if NVIDIA's driver is loaded."""
    processes: Annotated[list[Name | Process], Meta(max_length=100)] = field(default_factory=list)

    system: ClassVar[gauges.SystemCalls] = gauges.SYSTEM

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disk_warning > self.disk_critical:
            raise ValueError(
                f"disk_warning is {self.disk_warning:g}, above disk_critical at {self.disk_critical:g}"
            )

    def all_disks(self) -> list[Disk]:
        named = gauges.local_disks() if self.disks is None else self.disks
        return [Disk(each) if isinstance(each, str) else each for each in named]

    def all_processes(self) -> list[Process]:
        return [Process(each) if isinstance(each, str) else each for each in self.processes]

    def sensors(self) -> Mapping[str, Sensor]:
        memory = partial(gauges.memory, system=self.system)
        sensors = {"memory": threaded(memory, _severity(self.memory))} if self.memory else {}
        for disk in self.all_disks():
            look = partial(gauges.disk, disk.path, self.disk_warning, self.disk_critical, system=self.system)
            sensors[f"disk:{disk.path}"] = threaded(look, disk.severity)
        if self.gpu or (self.gpu is None and Path("/proc/driver/nvidia/gpus").exists()):
            sensors["gpu"] = threaded(partial(gauges.gpu, system=self.system), _severity(self.gpu))
        for each in self.all_processes():
            sensors[f"process:{each.name}"] = threaded(partial(gauges.process, each.name), each.severity)
        return sensors

    def temporary_sensor(self, source: str) -> Sensor:
        return threaded(partial(gauges.process, source.removeprefix("process:")))

    @handler
    async def drill(self, order: Drill, ctx: Context[Notes]) -> int:
        """Return the id of the process that ran the checks. There is one drill at a time."""
        if ctx.sender is not None or not order.name.startswith(DRILL) or len(order.name) > 100:
            raise ColonyError("only `colony drill` begins a drill")
        ctx.state.guests = {} if order.over else {f"process:{order.name}": ctx.now() + _DRILL_SECONDS}
        await self.look(ctx)
        return os.getpid()


def _severity(param: bool | Rated | None) -> Level | None:
    return param.severity if isinstance(param, Rated) else None

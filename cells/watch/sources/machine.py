"""The cell that checks this machine's memory, disks, GPUs and processes."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta, Struct, field

from cells.alerts.incident_keys import DRILL
from cells.watch.sources import machine_checks
from cells.watch.sources.probe import CheckSeverity, Name, PollingSource, PollingState, Sensor, threaded
from colony import ColonyError, Context, Message, handler

_DRILL_SECONDS = 600.0
Percent = Annotated[float, Meta(gt=0, le=100)]


class Drill(Message):
    """Also watch a drill's process, and run the checks now."""

    name: str
    over: bool = False


class WithSeverity(Struct, frozen=True, forbid_unknown_fields=True):
    severity: CheckSeverity


class DiskCheck(Struct, frozen=True, forbid_unknown_fields=True):
    path: Name
    severity: CheckSeverity | None = None


class Process(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    severity: CheckSeverity | None = None


class Machine(PollingSource):
    """Looks at memory, disks, GPUs and processes."""

    memory: bool | WithSeverity = True
    disks: Annotated[list[Name | DiskCheck], Meta(max_length=machine_checks.MAX_DISKS)] | None = None
    """None means every local filesystem."""
    disk_warning: Percent = 90
    disk_critical: Percent = 98
    gpu: bool | WithSeverity | None = None
    """None means enabled if NVIDIA's driver is loaded."""
    processes: Annotated[list[Name | Process], Meta(max_length=100)] = field(default_factory=list)

    system: ClassVar[machine_checks.SystemCalls] = machine_checks.SYSTEM

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disk_warning > self.disk_critical:
            raise ValueError(
                f"disk_warning is {self.disk_warning:g}, above disk_critical at {self.disk_critical:g}"
            )

    def all_disks(self) -> list[DiskCheck]:
        named = machine_checks.local_disks() if self.disks is None else self.disks
        return [DiskCheck(each) if isinstance(each, str) else each for each in named]

    def all_processes(self) -> list[Process]:
        return [Process(each) if isinstance(each, str) else each for each in self.processes]

    def sensors(self) -> Mapping[str, Sensor]:
        memory = partial(machine_checks.memory, system=self.system)
        sensors = {"memory": threaded(memory, _severity(self.memory))} if self.memory else {}
        for disk in self.all_disks():
            look = partial(
                machine_checks.disk, disk.path, self.disk_warning, self.disk_critical, system=self.system
            )
            sensors[f"disk:{disk.path}"] = threaded(look, disk.severity)
        if self.gpu or (self.gpu is None and Path("/proc/driver/nvidia/gpus").exists()):
            sensors["gpu"] = threaded(partial(machine_checks.gpu, system=self.system), _severity(self.gpu))
        for each in self.all_processes():
            sensors[f"process:{each.name}"] = threaded(
                partial(machine_checks.process, each.name), each.severity
            )
        return sensors

    def temporary_sensor(self, source: str) -> Sensor:
        return threaded(partial(machine_checks.process, source.removeprefix("process:")))

    @handler
    async def drill(self, order: Drill, ctx: Context[PollingState]) -> int:
        """Return the id of the process that ran the checks. There is one drill at a time."""
        if ctx.sender is not None or not order.name.startswith(DRILL) or len(order.name) > 100:
            raise ColonyError("only `colony drill` begins a drill")
        ctx.state.guests = {} if order.over else {f"process:{order.name}": ctx.now() + _DRILL_SECONDS}
        await self.look(ctx)
        return os.getpid()


def _severity(param: bool | WithSeverity | None) -> CheckSeverity | None:
    return param.severity if isinstance(param, WithSeverity) else None

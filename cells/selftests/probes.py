"""Self-tests for a watch's probes. Each runs the probe's real code and configured limits on a failure.

Low memory, a full disk and a lost GPU cannot be caused on demand, so those system calls are faked.
"""

import os
import socket
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from cells.selftests.results import (
    WIRING_HINT,
    SelftestResult,
    SelftestResults,
    selftest_result,
    with_changed_fields,
)
from cells.selftests.simulation import ColonyDesign, open_simulation
from cells.watch.sources.freshness import Freshness
from cells.watch.sources.machine import Machine
from cells.watch.sources.machine_checks import SystemCalls
from cells.watch.sources.nagios_commands import Commands
from cells.watch.sources.pings import Pings
from colony import Cell, seconds


class _FailingSystem(SystemCalls):
    """Reports that memory is low, that every disk is full, and that the GPU is lost after one reading."""

    def __init__(self) -> None:
        gpu_counts = iter([1])
        self._nvml = SimpleNamespace(
            NVMLError=OSError,
            NVMLError_NotSupported=NotImplementedError,
            NVML_TEMPERATURE_GPU=0,
            nvmlInit=lambda: None,
            nvmlShutdown=lambda: None,
            nvmlDeviceGetCount=lambda: next(gpu_counts, 0),
            nvmlDeviceGetHandleByIndex=lambda index: index,
            nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(used=1, total=2),
            nvmlDeviceGetTemperature=lambda *_: 50,
        )

    def virtual_memory(self) -> Any:
        return SimpleNamespace(total=1 << 34, available=1 << 20)

    def statvfs(self, path: Path) -> os.statvfs_result:
        return os.statvfs_result((4096, 4096, 1000, 0, 0, 1000, 500, 500, 0, 255))

    def nvml(self) -> Any:
        return self._nvml


async def simulate_failure(
    design: ColonyDesign, path: str, replacement: Cell, words: str, failure: str, fix: str = WIRING_HINT
) -> SelftestResult:
    async with open_simulation(design, {path: replacement}) as simulation:
        return selftest_result(simulation, await simulation.until_alert(words), failure, fix)


async def freshness(design: ColonyDesign, path: str, cell: Freshness, scratch: Path) -> SelftestResults:
    (file := scratch / "stale").touch()
    for name, fresh in cell.all_files().items():
        os.utime(file, (max(time.time() - seconds(fresh.every), 0),) * 2)
        replacement = with_changed_fields(cell, files={str(file): fresh})
        yield await simulate_failure(
            design, path, replacement, "must change every", f"{name} unchanged for {fresh.every}"
        )


async def machine(design: ColonyDesign, path: str, cell: Machine, scratch: Path) -> SelftestResults:
    class FailingMachine(Machine):
        system = _FailingSystem()

    failing = FailingMachine(**msgspec.structs.asdict(cell))
    bare = with_changed_fields(failing, memory=False, disks=[], gpu=False, processes=[])
    if cell.memory:
        replacement = with_changed_fields(bare, memory=cell.memory)
        yield await simulate_failure(design, path, replacement, "of memory", "memory running out")
    for disk in dict.fromkeys(with_changed_fields(each, path="/") for each in cell.all_disks()):
        yield await simulate_failure(
            design, path, with_changed_fields(bare, disks=[disk]), "100% full", "a full disk"
        )
    if "gpu" in cell.sensors():
        replacement = with_changed_fields(bare, gpu=cell.gpu or True)
        yield await simulate_failure(design, path, replacement, "GPU is lost", "a GPU that stops answering")
    for process in dict.fromkeys(
        with_changed_fields(x, name=f"absent-{scratch.name}") for x in cell.all_processes()
    ):
        replacement = with_changed_fields(bare, processes=[process])
        yield await simulate_failure(design, path, replacement, "is not running", "a process that is gone")


async def commands(design: ColonyDesign, path: str, cell: Commands, scratch: Path) -> SelftestResults:
    for name, plugin in cell.plugins().items():
        failing = with_changed_fields(plugin, command=["sh", "-c", "echo its trial has failed; exit 2"])
        replacement = with_changed_fields(cell, checks={name: failing})
        yield await simulate_failure(
            design, path, replacement, "its trial has failed", f"{name} exiting with status 2"
        )


async def pings(design: ColonyDesign, path: str, cell: Pings, scratch: Path) -> SelftestResults:
    for name, job in cell.all_jobs().items():
        with socket.create_server(("127.0.0.1", 0)) as free:
            replacement = with_changed_fields(
                cell, jobs={name: job}, listen=f"127.0.0.1:{free.getsockname()[1]}"
            )
        async with open_simulation(design, {path: replacement}) as simulation:
            await simulation.colony.wait_idle()
            simulation.began = simulation.clock.now = job.due(simulation.clock.now)
            yield selftest_result(
                simulation, await simulation.until_alert(" late: "), f"a missed ping of {name}"
            )

"""Self-tests for a watch's probes. Each runs the probe's real code and configured limits on a failure.

Low memory, a full disk and a lost GPU cannot be caused on demand, so those system calls are faked.
"""

import os
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from cells.selftests.stage import Design, staged
from cells.selftests.verdicts import WIRING, Verdict, Verdicts, twin_of, verdict
from cells.watch.sources.freshness import Freshness
from cells.watch.sources.machine import Machine
from cells.watch.sources.pings import Pings
from cells.watch.sources.plugins import Commands
from colony import Cell, seconds

_FULL = os.statvfs_result((4096, 4096, 1000, 0, 0, 1000, 500, 500, 0, 255))


async def try_twin(
    design: Design, path: str, replacement: Cell, words: str, failure: str, fix: str = WIRING
) -> Verdict:
    async with staged(design, {path: replacement}) as simulation:
        return verdict(simulation, await simulation.until_alert(words), failure, fix)


async def freshness(design: Design, path: str, cell: Freshness, scratch: Path) -> Verdicts:
    (file := scratch / "stale").touch()
    for name, fresh in cell.all_files().items():
        os.utime(file, (max(time.time() - seconds(fresh.every), 0),) * 2)
        replacement = twin_of(cell, files={str(file): fresh})
        yield await try_twin(
            design, path, replacement, "must change every", f"{name} unchanged for {fresh.every}"
        )


async def machine(design: Design, path: str, cell: Machine, scratch: Path) -> Verdicts:
    sensors, bare = cell.sensors(), twin_of(cell, memory=False, disks=[], gpu=False, processes=[])
    if cell.memory:
        with mock.patch("psutil.virtual_memory", lambda: SimpleNamespace(total=1 << 34, available=1 << 20)):
            yield await try_twin(
                design, path, twin_of(bare, memory=cell.memory), "of memory", "memory running out"
            )
    for disk in dict.fromkeys(twin_of(each, path="/") for each in cell.all_disks()):
        with mock.patch("os.statvfs", lambda _: _FULL):
            yield await try_twin(design, path, twin_of(bare, disks=[disk]), "100% full", "a full disk")
    if "gpu" in sensors:
        driver = mock.Mock(NVMLError=OSError, NVMLError_NotSupported=NotImplementedError)
        driver.nvmlDeviceGetCount = iter([1, *[0] * 10_000]).__next__
        driver.nvmlDeviceGetMemoryInfo.return_value = SimpleNamespace(used=1, total=2)
        driver.nvmlDeviceGetTemperature.return_value = 50
        with mock.patch.dict(sys.modules, pynvml=driver):
            yield await try_twin(
                design, path, twin_of(bare, gpu=cell.gpu or True), "GPU is lost", "a GPU that stops answering"
            )
    for process in dict.fromkeys(twin_of(x, name=f"absent-{scratch.name}") for x in cell.all_processes()):
        replacement = twin_of(bare, processes=[process])
        yield await try_twin(design, path, replacement, "is not running", "a process that is gone")


async def commands(design: Design, path: str, cell: Commands, scratch: Path) -> Verdicts:
    for name, plugin in cell.plugins().items():
        failing = twin_of(plugin, command=["sh", "-c", "echo its trial has failed; exit 2"])
        replacement = twin_of(cell, checks={name: failing})
        yield await try_twin(
            design, path, replacement, "its trial has failed", f"{name} exiting with status 2"
        )


async def pings(design: Design, path: str, cell: Pings, scratch: Path) -> Verdicts:
    for name, job in cell.all_jobs().items():
        with socket.create_server(("127.0.0.1", 0)) as free:
            replacement = twin_of(cell, jobs={name: job}, listen=f"127.0.0.1:{free.getsockname()[1]}")
        async with staged(design, {path: replacement}) as simulation:
            await simulation.colony.wait_idle()
            simulation.began = simulation.clock.now = job.due(simulation.clock.now)
            yield verdict(simulation, await simulation.until_alert(" late: "), f"a missed ping of {name}")

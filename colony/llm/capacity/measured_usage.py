"""Measure the memory in use, with psutil and NVML. This loads neither a model nor llama.cpp."""

import os
import threading
import time
from contextlib import suppress

import anyio.to_thread
from msgspec import Struct

from colony.llm.capacity.device import Device, detect_host

_SECONDS_TO_WAIT = 0.5


class CardUse(Struct, frozen=True):
    name: str
    used_bytes: int
    total_bytes: int
    own_bytes: int | None
    """What this process and its children use. None if the driver does not say, as in most containers."""


class MemoryUse(Struct, frozen=True):
    at: float
    host: Device
    own_bytes: int
    """The resident memory of this process."""
    children_bytes: int
    """The resident memory of its child processes, including the isolated models."""
    cards: list[CardUse]
    why_no_cards: str = ""


class MemoryReader:
    """Reads in one thread, with a short timeout, because a driver that has lost its card may hang."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._latest: MemoryUse | str = "it has not been read yet"

    async def read(self) -> MemoryUse | str:
        """Return the latest reading (stale if the driver is slow), or the reason why there is none."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._read, name="colony memory", daemon=True)
            self._thread.start()
        await anyio.to_thread.run_sync(self._thread.join, _SECONDS_TO_WAIT)
        return self._latest

    def _read(self) -> None:
        try:
            resident = _resident_bytes()
            own, host = resident[os.getpid()], detect_host()
            sizes = own, sum(resident.values()) - own
            if isinstance(self._latest, str):
                self._latest = MemoryUse(time.time(), host, *sizes, [], "the driver has not answered yet")
            self._latest = MemoryUse(time.time(), host, *sizes, *_cards(set(resident)))
        except Exception as error:  # It is shown in place of the figures.
            self._latest = f"{type(error).__name__}: {error}"


def _resident_bytes() -> dict[int, int]:
    import psutil

    own = psutil.Process()
    found = {own.pid: own.memory_info().rss}
    for child in own.children(recursive=True):
        with suppress(psutil.Error):  # It has just ended.
            found[child.pid] = child.memory_info().rss
    return found


def _cards(processes: set[int]) -> tuple[list[CardUse], str]:
    try:
        import pynvml  # type: ignore[import-untyped]
    except ImportError:
        return [], "nvidia-ml-py is not installed: pip install 'colony-cells[gpu]'"

    def read(number: int) -> CardUse:
        card, own = pynvml.nvmlDeviceGetHandleByIndex(number), None
        memory = pynvml.nvmlDeviceGetMemoryInfo(card)
        with suppress(pynvml.NVMLError):
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
            own = sum(x.usedGpuMemory or 0 for x in running if x.pid in processes) or None
        return CardUse(str(pynvml.nvmlDeviceGetName(card)), memory.used, memory.total, own)

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return [], f"no NVIDIA driver answers ({error})"
    try:
        cards = [read(number) for number in range(pynvml.nvmlDeviceGetCount())]
        return cards, "" if cards else "the NVIDIA driver shows no card"
    except pynvml.NVMLError as error:
        return [], f"the NVIDIA driver fails ({error})"
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()

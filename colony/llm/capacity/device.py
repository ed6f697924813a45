"""The free and total memory of the GPU or the host, and the sizes of some known cards."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from colony.llm.errors import InvalidValue
from colony.llm.llama.build import import_llama
from colony.llm.sizes import GIB

# The manufacturers' figures, in GiB.
CARDS = {"rtx3060": 12, "rtx3090": 24, "rtx4070": 12, "rtx4080": 16, "rtx4090": 24, "rtx5090": 32}

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")


class Device(Struct, frozen=True):
    name: str
    is_gpu: bool
    free_bytes: int
    total_bytes: int

    @property
    def reserve_bytes(self) -> int:
        """Memory reserved for what llama.cpp does not count: the driver's pools, a desktop, Python."""
        return min(GIB, self.total_bytes // 10)


def card(name: str) -> Device:
    """Describe a known card that need not be installed here, as if it were empty."""
    if name.lower() not in CARDS:
        raise InvalidValue(
            f"no device is called {name!r:.80}; name one of {', '.join(CARDS)}, or give a budget"
        )
    size = CARDS[name.lower()] * GIB
    return Device(name.lower(), True, size, size)


def detect_device() -> Device:
    import_llama()
    from colony.llm.llama.ggml import gpus

    if found := gpus():
        name = " + ".join(gpu.name for gpu in found)
        return Device(name, True, sum(gpu.free for gpu in found), sum(gpu.total for gpu in found))
    return detect_host()


def detect_host() -> Device:
    import psutil

    # ggml reports all host memory as free, and psutil ignores a container's or service's limit.
    memory = psutil.virtual_memory()
    free, total = zip((memory.available, memory.total), *_cgroup_memory(), strict=True)
    return Device("CPU", False, min(free), min(total))


def _cgroup_memory() -> Iterator[tuple[int, int]]:
    """Yield the free and total bytes under each cgroup limit that applies to this process."""
    try:
        own = Path(_OWN_CGROUP.read_text().rpartition("0::/")[2].strip())
    except OSError:
        return
    for group in own, *own.parents:
        with suppress(OSError, ValueError, KeyError):  # Without a limit, the file holds "max".
            limit, used = (
                int((_CGROUPS / group / f"memory.{part}").read_text()) for part in ("max", "current")
            )
            counts = dict(
                line.split() for line in (_CGROUPS / group / "memory.stat").read_text().splitlines()
            )
            yield limit - used + int(counts["active_file"]) + int(counts["inactive_file"]), limit

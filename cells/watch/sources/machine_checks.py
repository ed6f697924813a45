"""Checks of this machine's memory, disks, processes and GPUs. Each blocks, and raises if it cannot read."""

import os
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import psutil

from cells.alerts.incident_keys import service_name
from cells.alerts.messages import Check, Severity, SourceReading
from cells.watch.sentinel.service_failures import WINDOW
from cells.watch.sources.probe import Kept
from colony.words import show_size

MAX_DISKS = 50
RESTARTS = 3
"""This many restarts in an hour are a crash loop.

One more than for a log, because the process list cannot tell a crash from a planned restart.
"""
_LOW_MEMORY = 5.0
_HOT_CELSIUS = 90
# Hysteresis, so that a level near its limit does not fail and recover over and over.
_HYSTERESIS = 2.0
_ALWAYS_FULL = frozenset(("squashfs", "iso9660", "udf", "erofs"))


class SystemCalls:
    """Where the gauges get their figures. `colony doctor` passes a subclass that reports failures."""

    def virtual_memory(self) -> Any:
        return psutil.virtual_memory()

    def statvfs(self, path: Path) -> os.statvfs_result:
        return os.statvfs(path)

    def nvml(self) -> Any:
        """Return the `pynvml` module, or raise `ImportError`."""
        import pynvml  # type: ignore[import-untyped]

        return pynvml


SYSTEM = SystemCalls()


def _over(kept: Kept, name: str, level: float, limit: float) -> bool:
    over = level >= limit - _HYSTERESIS * kept.get(name, 0)
    kept[name] = float(over)
    return over


def memory(source: str, kept: Kept, now: float, *, system: SystemCalls = SYSTEM) -> SourceReading:
    found = system.virtual_memory()
    used = 100 - 100 * found.available / found.total
    summary = f"{show_size(found.available, 1)} of {show_size(found.total, 1)} of memory is available"
    check = Check("low_memory", "memory", _over(kept, "low", used, 100 - _LOW_MEMORY), summary, patience=3)
    return SourceReading(source, None, [check], {"memory used, in percent,": used})


def local_disks() -> list[str]:
    mounts: dict[str, str] = {}
    for each in sorted(psutil.disk_partitions(), key=lambda each: len(each.mountpoint)):
        if each.fstype not in _ALWAYS_FULL and Path(each.mountpoint).is_dir():
            mounts.setdefault(each.device, each.mountpoint)
    return list(dict.fromkeys(["/", *mounts.values()]))[:MAX_DISKS]


def disk(
    path: str,
    warning: float,
    critical: float,
    source: str,
    kept: Kept,
    now: float,
    *,
    system: SystemCalls = SYSTEM,
) -> SourceReading:
    resolved = Path(path).expanduser().resolve()
    found, mounted = system.statvfs(resolved), resolved.is_mount()
    # An empty mount point would report the figures of its parent filesystem.
    if kept.get("was mounted") and not mounted:
        return SourceReading(source, "nothing is mounted there any more")
    kept["was mounted"] = float(mounted)
    taken = found.f_blocks - found.f_bfree
    if not taken + found.f_bavail:
        return SourceReading(source, "the filesystem reports no size")
    space = 100 * taken / (taken + found.f_bavail)
    inodes = 100 - 100 * found.f_favail / found.f_files if found.f_files else 0.0
    level = max(space, inodes)
    summary = f"{path} is {space:.0f}% full, with {show_size(found.f_bavail * found.f_frsize, 1)} left"
    summary += f", and has used {inodes:.0f}% of its inodes" * (inodes > space)
    severity: Severity = "critical" if level >= critical else "warning"
    writable = not found.f_flag & os.ST_RDONLY
    kept["was writable"] = max(kept.get("was writable", 0.0), float(writable))
    lost = bool(kept["was writable"]) and not writable
    checks = [
        Check("disk_full", path, _over(kept, "full", level, warning), summary, severity),
        Check(
            "read_only", path, lost, f"{path} {'has become read-only' if lost else 'is writable'}", "critical"
        ),
    ]
    return SourceReading(source, None, checks, {f"{path} used, in percent,": space})


def process(name: str, source: str, kept: Kept, now: float) -> SourceReading:
    """The oldest process of that name is the service. Its workers may come and go."""
    running = [each.info for each in psutil.process_iter(("pid", "name", "cmdline", "status", "create_time"))]
    matching = [
        (each["create_time"] or 0, each["pid"])
        for each in running
        if each["status"] != psutil.STATUS_ZOMBIE and name in _names(each["name"], each["cmdline"] or [])
    ]
    pid = min(matching)[1] if matching else 0
    if kept.get("pid") and kept["pid"] != pid:
        kept[f"ended {now} {kept['pid']}"] = now
    kept["pid"] = float(pid)
    ends = sorted((at, key) for key, at in kept.items() if key.startswith("ended"))
    for at, key in ends:
        if abs(now - at) > WINDOW or (at, key) not in ends[-RESTARTS:]:
            del kept[key]
    count = sum(key.startswith("ended") for key in kept)
    # A loop is over only after a whole hour with no exit.
    kept["looping"] = float(count >= RESTARTS or (bool(kept.get("looping")) and count > 0))
    if kept["looping"]:
        summary = f"{name} has ended {RESTARTS} times or more within an hour"
        return SourceReading(
            source, None, [Check("process", service_name(name), True, summary, "critical", service=True)]
        )
    summary = f"{name} is {'running' if pid else 'not running'}"
    return SourceReading(
        source, None, [Check("process", service_name(name), not pid, summary, patience=2, service=True)]
    )


def _names(name: str | None, arguments: list[str]) -> list[str]:
    """Return a process's names. A script matches its own name as well as its interpreter's."""
    interpreted = (name or "").rstrip("0123456789.") in ("python", "node", "ruby", "perl", "bash", "sh")
    return [name or "", *(PurePath(each).name for each in arguments[: 1 + interpreted])]


def gpu(source: str, kept: Kept, now: float, *, system: SystemCalls = SYSTEM) -> SourceReading:
    try:
        pynvml = system.nvml()
    except ImportError:
        return SourceReading(
            source, "nvidia-ml-py is not installed: pip install 'colony-cells[gpu]', or set gpu = false"
        )
    checks, samples, seen, why = [], {}, 0, ""
    try:
        pynvml.nvmlInit()
        for number in range(pynvml.nvmlDeviceGetCount()):
            card, name = pynvml.nvmlDeviceGetHandleByIndex(number), f"GPU {number}"
            with suppress(pynvml.NVMLError_NotSupported):
                found = pynvml.nvmlDeviceGetMemoryInfo(card)
                samples[f"{name} memory used, in percent,"] = 100 * found.used / found.total
            with suppress(pynvml.NVMLError_NotSupported):
                temperature = samples[f"{name} temperature"] = pynvml.nvmlDeviceGetTemperature(
                    card, pynvml.NVML_TEMPERATURE_GPU
                )
                checks.append(
                    Check(
                        "gpu_hot",
                        name,
                        _over(kept, name, temperature, _HOT_CELSIUS),
                        f"{name} is at {temperature} °C",
                        patience=3,
                    )
                )
            seen += 1
    except pynvml.NVMLError as error:
        why = f": {error}"
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
    known = kept["cards"] = max(kept.get("cards", 0.0), float(seen))
    if not known:
        return SourceReading(source, f"the driver shows no GPU{why}")
    summary = f"{'a GPU is lost, and ' * (seen < known)}{seen} of {known:.0f} answer{why}"
    if seen < known:  # A card that was hot and no longer answers still counts as hot.
        hot = [name for number in range(seen, int(known)) if kept.get(name := f"GPU {number}")]
        checks += [
            Check("gpu_hot", x, True, f"{x} was too hot when it last answered", patience=3) for x in hot
        ]
    return SourceReading(
        source, None, [*checks, Check("gpu_lost", "gpu", seen < known, summary, "critical")], samples
    )

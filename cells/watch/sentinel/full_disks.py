"""Matching a "no space left" line to its filesystem, so that one full disk is one incident. No I/O."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from msgspec import Struct

from cells.alerts.incident_keys import service_key
from cells.alerts.messages import Flag, changed

DISK_FULL = "disk_full"
_SAME_INCIDENT_SECONDS = 3600.0
_BEFORE_THE_GAUGE = 300.0
_MAX_HOSTS = 256
# Each folder in one of these is likely a filesystem of its own.
_MOUNT_FOLDERS = frozenset(("mnt", "media", "srv", "run", "Volumes"))


class LastFull(Struct):
    key: str
    at: float
    named: bool
    """Whether the filesystem is known."""


class Filesystems(Struct):
    last: dict[str, LastFull] = {}
    """For each host, the last filesystem that a log reported as full."""

    def place(self, flag: Flag, gauges: Mapping[str, str], full: list[str]) -> Flag:
        """Give a log's flag the key of its filesystem.

        `gauges` has the key of each mount that is measured on the flag's host, and `full` those that fail.
        """
        if flag.kind != DISK_FULL:
            return flag
        host, path = service_key(flag.host, ""), PurePosixPath(flag.subject)
        mount = max((x for x in gauges if path.is_relative_to(x)), key=len, default=None)
        # A path that is under no other mount may be inside a container.
        if mount in (None, "/") and len(full) == 1 and not _is_own_mount(path):
            mount = full[0]
        last = self.last.pop(host, None)
        if mount and (mount != "/" or not _is_own_mount(path)):
            current = LastFull(gauges[mount], flag.at, True)
        elif path.is_absolute():
            top = PurePosixPath(*path.parts[: 2 + _is_own_mount(path)])
            current = LastFull(service_key(flag.host, f"({DISK_FULL} {str(top)[:200]})"), flag.at, True)
        elif last and abs(flag.at - last.at) < _SAME_INCIDENT_SECONDS:
            current = LastFull(last.key, flag.at, last.named)
        else:
            current = LastFull(service_key(flag.host, f"({DISK_FULL})"), flag.at, False)
        self.last = {**dict(list(self.last.items())[-_MAX_HOSTS:]), host: current}
        return changed(flag, key=current.key, fact="")

    def adopt_key(self, host: str, now: float) -> str | None:
        """Return the key for a gauge that starts to fail, if a log has just reported an unnamed full disk."""
        last = self.last.get(service_key(host, ""))
        if last is None or last.named or abs(now - last.at) > _BEFORE_THE_GAUGE:
            return None
        last.named = True
        return last.key


def _is_own_mount(path: PurePosixPath) -> bool:
    return path.is_absolute() and len(path.parts) > 2 and path.parts[1] in _MOUNT_FOLDERS

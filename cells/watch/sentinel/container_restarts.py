"""Detecting container restart loops from the lines of Docker, containerd and Podman in the host's log.

Most of these lines have no exit code, and a container that is stopped on purpose writes the same ones. So the
evidence is that the same container exits many times, and is restarted immediately.
"""

import re
from typing import Literal, NamedTuple

from msgspec import Struct

from cells.alerts.incident_keys import service_key, service_name
from cells.watch.reading.records import LogRecord

MAX_CONTAINERS = 128
_HOUR = 3600.0
_SAME_EXIT_SECONDS = 2.0
# Docker waits a minute at most before a restart.
_MAX_RESTART_DELAY = 90.0
_FAST_ENDS, _FAST_WITHIN = 5, 600.0
_SLOW_ENDS = 8

Change = Literal["ended", "crashed", "started", "stopped"]
_ID = r"(?P<id>[0-9a-f]{12})[0-9a-f]{52}"
_PODMAN = rf"{_ID} \(image=[^,]*, (?:.*?, )??name=(?P<name>[\w.-]+)(?!.*PODMAN_SYSTEMD_UNIT|[\w.-])"
_FORMS: dict[str, list[tuple[Change, str]]] = {
    "dockerd": [
        ("ended", rf'msg="ignoring event" container={_ID} .*TaskDelete'),
        ("stopped", rf'msg="restarting container" container={_ID} .*manualRestart=true'),
        ("crashed", rf'msg="restarting container" container={_ID} exitCode=(?P<code>[1-9]\d*)'),
        ("stopped", rf'msg="ShouldRestart failed.{{0,40}}" container={_ID} .*hasBeenManuallyStopped=true'),
        ("stopped", rf'msg="(?:stopping restart-manager|Container failed to exit within.*)" container={_ID}'),
    ],
    "containerd": [
        ("ended", rf'msg="(?:cleaning up after )?shim (?:disconnected|reaped)" id={_ID}'),
        ("started", rf'msg="(?:connecting to shim |starting signal loop" .*/){_ID}'),
    ],
    "systemd": [
        ("ended", rf"^docker-{_ID}\.scope: (?:Deactivated|Succeeded)"),
        ("started", rf"^Started (?:docker-|libcontainer container ){_ID}"),
    ],
    "podman": [
        ("ended", rf" container died {_PODMAN}"),
        ("started", rf" container start {_PODMAN}"),
        ("stopped", rf" container (?:stop|kill) {_PODMAN}"),
    ],
}
_COMPILED = {name: [(x, re.compile(form).search) for x, form in forms] for name, forms in _FORMS.items()}
_COMPILED["docker.dockerd"] = _COMPILED["dockerd"] + _COMPILED["containerd"]  # Docker's snap.
_COMPILED[""] = _COMPILED["docker.dockerd"]


class ContainerEvent(NamedTuple):
    change: Change
    id: str
    name: str
    code: str


def container_event_in(record: LogRecord) -> ContainerEvent | None:
    if len(record.message) < 64 or not (record.program or 'msg="' in record.message):
        return None
    for change, search in _COMPILED.get(service_name(record.program), ()):
        if found := search(record.message):
            parts = found.groupdict()
            name = parts.get("name") or f"container {parts['id']}"
            return ContainerEvent(change, parts["id"], name[:100], parts.get("code", ""))
    return None


class ContainerHistory(Struct, omit_defaults=True):
    ends: list[float] = []
    crashes: list[float] = []
    """The exits that the engine reported as failures."""
    restarts: int = 0
    """How many of `ends` were seen to be followed by a start."""
    started: float = 0.0


class ContainerTracker(Struct):
    known: dict[str, ContainerHistory] = {}

    def note(self, record: LogRecord, event: ContainerEvent) -> list[float]:
        """Return the container's exit times, if this line adds one and they form a loop."""
        key, at = service_key(record.host, event.id), record.at
        container = self.known.pop(key, None) or ContainerHistory()
        if event.change == "stopped":
            return []
        if event.change == "started":
            if container.ends and at - container.ends[-1] <= _MAX_RESTART_DELAY:
                container.restarts += container.started < container.ends[-1]
                container.started, self.known[key] = at, container
            return []
        self.known[key] = container
        oldest = next(iter(self.known))
        if oldest != key and (len(self.known) > MAX_CONTAINERS or _is_stale(self.known[oldest], at)):
            del self.known[oldest]
        times = container.crashes if event.change == "crashed" else container.ends
        # Three programs report each exit, perhaps in several logs.
        if any(abs(at - each) < _SAME_EXIT_SECONDS for each in times):
            return []
        times[:] = [*(each for each in times[-59:] if abs(at - each) <= _HOUR), at]
        if event.change == "crashed":
            return times if len(times) >= 2 else []
        fast = len(times) >= _FAST_ENDS and at - times[-_FAST_ENDS] <= _FAST_WITHIN
        slow = len(times) >= _SLOW_ENDS and container.restarts >= len(times) - 1
        return times if (fast or slow) and not container.crashes[1:] else []


def _is_stale(container: ContainerHistory, at: float) -> bool:
    return all(abs(at - each) > _HOUR for each in (*container.ends[-1:], *container.crashes[-1:]))

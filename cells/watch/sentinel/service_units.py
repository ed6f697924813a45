"""Tracking each service from its log lines: whether it is a daemon or a job, and was asked to stop."""

import re

from msgspec import Struct

from cells.alerts.incident_keys import service_key
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.service_events import ServiceEvent, ServiceEventKind

MAX_UNITS = 256
_STOP_TIMEOUT = 300.0
_LONGEST_JOB = 6 * 3600.0
_NEXT_LINE = 1.0
_FREQUENT = 2 * 3600.0
_FREQUENT_FAILURES = 3
_CHORE_GRACE = 3 * 86400.0

_TOOL = re.compile(
    r"(?i)restic|borg|kopia|duplic|rsnapshot|s[ay]n[co]+id|btrbk|snapraid|certbot|acme|dehydrated"
)
_BACKUP = re.compile(rf"{_TOOL.pattern}|backup|dump\b")
"""Jobs whose every failure matters: backups, and the renewal of certificates."""
_CHORE = re.compile(
    r"(?:fwupd-refresh|motd-news|apt-daily|apt-news|esm-cache|ua-timer|dnf-makecache|man-db|[mp]locate-updatedb"
    r"|update-notifier-\w+|snapd\.snap-repair|packagekit-offline-update|pve-daily-update|reflector)$"
)
"""System jobs that fail whenever a mirror is unreachable, and catch up on the next run."""
_INCIDENTAL = re.compile(r"run-|app-|dbus-:|[0-9a-f]{64}|.*-wait-online\b|.*@\d+-|xdg-desktop-portal")
"""Units for one command, connection, health check or desktop program, and those that only wait at boot."""

# A line that has only a description is about the unit that the previous line named.
_FOLLOWS: dict[ServiceEventKind, tuple[ServiceEventKind, ...]] = {
    "start_failed": ("exit", "gave_up"),
    "finished": ("deactivated",),
    "stopped": ("exit", "deactivated", "restarting"),
    "starting": ("restarting",),
    "started": ("restarting",),
}


class Unit(Struct, omit_defaults=True):
    name: str
    description: str = ""
    oneshot: bool = False
    """systemd has said that it finished."""
    succeeded: float | None = None
    """When it last exited successfully without being stopped."""
    began: float | None = None
    starting: bool = False
    """It has begun to start, and has not got as far as running."""
    restarted: bool = False
    """Its manager starts it again when it ends."""
    late: bool = False
    """After its last failure it was started by a timer or by hand, and not by its manager."""
    stopping: float | None = None
    failures: int = 0
    """Consecutive failures."""
    failing_since: float = 0.0

    @property
    def is_job(self) -> bool:
        """It is meant to run to completion, so a start does not show that it works."""
        named = _BACKUP.search(self.name) or _CHORE.match(self.name)
        return self.oneshot or self.succeeded is not None or bool(named)

    @property
    def may_be_a_daemon(self) -> bool:
        """True also if only its name suggests a job and it is restarted, as a backup server is."""
        return not self.is_job or (self.restarted and not self.oneshot and self.succeeded is None)

    @property
    def is_incidental(self) -> bool:
        return bool(_INCIDENTAL.match(self.name))

    def was_asked_to_stop(self, at: float) -> bool:
        return self.stopping is not None and abs(at - self.stopping) < _STOP_TIMEOUT

    def is_loop(self, exits: int) -> bool:
        """Whether this many abnormal exits within an hour are a crash loop."""
        if self.oneshot or self.is_incidental:
            return False
        if self.is_job or self.starting or self.late:
            return self.restarted and exits >= 3
        return exits >= 2

    def succeed(self, at: float) -> None:
        """Record a clean exit. After a long run, that does not make the unit a job: daemons exit too."""
        if self.is_job or (self.began is not None and at - self.began <= _LONGEST_JOB):
            self.succeeded = at
        self.failures, self.starting = 0, False

    def fail(self, at: float) -> None:
        self.failing_since = self.failing_since if self.failures else at
        self.failures += 1

    def is_worth_a_push(self, at: float) -> bool:
        """Whether the latest failure needs a push. If not, it waits for the digest."""
        if self.is_incidental:
            return False
        if _CHORE.match(self.name):
            return at - self.failing_since >= _CHORE_GRACE
        runs_often = self.succeeded is not None and self.failing_since - self.succeeded < _FREQUENT
        if runs_often and not _BACKUP.search(self.name):
            return self.failures >= _FREQUENT_FAILURES or at - self.failing_since >= _FREQUENT
        return True


class Units(Struct):
    known: dict[str, Unit] = {}
    last: tuple[str, ServiceEventKind, float] | None = None
    """The key, event and time of the last line that named a unit."""
    stopping: dict[str, float] = {}
    """When each description that belongs to no known unit was asked to stop."""

    def get(self, key: str, name: str) -> Unit:
        unit = self.known.pop(key, Unit(name))
        self.known[key] = unit
        if len(self.known) > MAX_UNITS:
            # Evict incidental units first: their number is unbounded, and they must not push out a nightly
            # job.
            incidental = (each for each, unit in self.known.items() if unit.is_incidental and each != key)
            del self.known[next(incidental, None) or next(iter(self.known))]
        return unit

    def find(self, record: LogRecord, ending: ServiceEvent) -> str | None:
        """Return the name of the line's unit, or None if it cannot be identified."""
        last, self.last = self.last, None
        if not ending.described:
            self.last = service_key(record.host, ending.name), ending.event, record.at
            return ending.name
        host_prefix, description = service_key(record.host, ""), ending.name
        guess = re.sub(r" (?:service|server|daemon)$", "", description.lower()).replace(" ", "-")
        for key, unit in self.known.items():
            if unit.description == description and key.startswith(host_prefix):
                return unit.name
        follows = (
            last and last[1] in _FOLLOWS.get(ending.event, ()) and abs(record.at - last[2]) <= _NEXT_LINE
        )
        found = self.known.get(
            last[0] if last and follows and last[0].startswith(host_prefix) else host_prefix + guess
        )
        if found and not found.description:
            found.description, found.stopping = description, self.stopping.pop(description, found.stopping)
            return found.name
        if ending.event == "stopping":
            self.stopping = {**dict(list(self.stopping.items())[-63:]), description: record.at}
        return None

    def running_backup(self, host: str, program: str) -> str | None:
        """Return the name of the job that a backup program's line most likely comes from."""
        host_prefix = service_key(host, "")
        running = [x.name for key, x in self.known.items() if x.starting and key.startswith(host_prefix)]
        # A job that is named after one tool does not run another.
        others = [
            name
            for name in running
            if _BACKUP.search(name) and not (_TOOL.search(name) and _TOOL.search(program))
        ]
        named = [name for name in running if program in name] or others
        return named[-1] if named else None

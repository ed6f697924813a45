"""Grouping the log lines that belong to one process exit.

One exit writes several lines, perhaps into several logs and under two names: the kernel knows the process,
and systemd the unit. A line joins an exit that has its process id, or else a recent exit of its service that
still lacks that kind of line from that log. Otherwise it is a new exit.
"""

from collections.abc import Sequence

from msgspec import Struct

from cells.alerts.incident_keys import service_key
from cells.alerts.messages import Quote
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import quote
from cells.watch.sentinel.service_events import OOM, SIGNAL, ServiceEvent

_SAME_EXIT_SECONDS = 60.0
_SAME_INSTANT = 2.0
_COMM_LENGTH = 15


class Exit(Struct):
    host: str
    name: str
    managed: bool
    at: float
    cause: str
    abnormal: bool
    pids: list[str] = []
    forms: list[tuple[str, int]] = []
    quotes: list[Quote] = []
    over: bool = False
    """A service manager has reported it, so no more processes will join it."""
    down: bool = False
    """The service itself has ended, and not just one of its processes."""

    @property
    def key(self) -> str:
        return service_key(self.host, self.name)

    def add(self, source: str, record: LogRecord, ending: ServiceEvent) -> None:
        self.forms = [*self.forms[-15:], (source, ending.form)]
        self.over |= ending.managed and not ending.pid
        if ending.pid and ending.pid not in self.pids:
            self.pids = [*self.pids[-15:], ending.pid]
        if len(self.quotes) < 3:
            self.quotes.append(quote(record))


def same_exit(recent: Sequence[Exit], source: str, record: LogRecord, ending: ServiceEvent) -> Exit | None:
    key, host_prefix = service_key(record.host, ending.name), service_key(record.host, "")
    near = [
        x for x in recent if abs(record.at - x.at) <= _SAME_EXIT_SECONDS and x.key.startswith(host_prefix)
    ]
    near.sort(key=lambda each: abs(record.at - each.at))
    lacking = [each for each in near if (source, ending.form) not in each.forms]
    for each in lacking:
        if ending.pid in each.pids or (each.key == key and not (ending.pid and each.pids)):
            return each
    for each in near:
        gap = abs(record.at - each.at)
        # The kernel may kill all of a service's processes at once.
        if each.key == key and ending.pid and not each.over and gap < _SAME_INSTANT / 2:
            return each
    for each in lacking:
        if ending.managed and not each.managed and _may_be_its_process(each, ending, record.at):
            return each
    return None


def _may_be_its_process(process: Exit, unit: ServiceEvent, at: float) -> bool:
    if len(process.name) == _COMM_LENGTH and unit.name.startswith(process.name):
        return True
    killed = unit.cause in (OOM, "signal 9/KILL")
    alike = (
        killed
        if process.cause == OOM
        else process.cause == SIGNAL and unit.cause.startswith("signal") and not killed
    )
    return alike and abs(at - process.at) <= _SAME_INSTANT

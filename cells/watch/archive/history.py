"""Read a time range of the archive: its lines by kind, and its gauges."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cells.alerts.incident_keys import this_host
from cells.alerts.messages import Observation
from cells.watch.archive.line_kinds import short_host
from cells.watch.archive.rows import (
    GAUGE_HOURS,
    HOUR,
    HOURS,
    LOGS,
    MORE,
    TRACKS,
    ArchivedLine,
    KindHistory,
    KindHour,
    hour_key,
    hour_of,
    key_of_hour,
)
from cells.watch.archive.store import ArchiveStore

MAX_LOGS = 1000
_MAX_GAUGE_HOURS = 1000
_MAX_HOURS_APART = 48
_MAX_KINDS_PER_TEMPLATE = 128


@dataclass
class KindWindow:
    """One kind of line over some hours."""

    hours: list[KindHour] = field(default_factory=list)
    lines: list[ArchivedLine] = field(default_factory=list)
    """The lines that were kept. Both lists have the oldest first."""

    @property
    def kind(self) -> str:
        return self.hours[0].kind

    @property
    def level(self) -> int:
        return max(each.level for each in self.hours)

    def minutes(self) -> Iterator[tuple[float, int]]:
        """Yield the start and the count of each minute that had a line."""
        for hour in self.hours:
            start = hour.number * HOUR
            yield from ((start + 60 * minute, count) for minute, count in sorted(hour.minutes.items()))

    def count(self, since: float, until: float) -> int:
        return sum(count for start, count in self.minutes() if since - 60 < start <= until)

    def observe(self, line: ArchivedLine, note: str = "") -> Observation:
        return self.hours[0].observe(line, note)


@dataclass
class GaugeSeries:
    source: str
    name: str
    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


class Hosts(NamedTuple):
    """The names under which one machine's lines are stored."""

    names: frozenset[str]
    others: int
    """How many other names there are."""
    watched: float
    """The time of its first line on record."""

    @property
    def has_gauges(self) -> bool:
        return "" in self.names


async def hosts_like(store: ArchiveStore, host: str | None) -> Hosts:
    """None means all hosts. "" means this machine, which owns the gauges and the lines that name no host.

    A machine's name may differ from the name in its logs. So if no log has its name, it matches all hosts.
    """
    logs = await store.first(LOGS, MAX_LOGS)
    shorts = {each.host: short_host(each.host) for each in logs if each.host}
    here = short_host(this_host())
    wanted, is_named = short_host(host or here), here in shorts.values()
    if host is None or (wanted == here and not is_named):
        names = {"", *shorts}
    else:
        names = {name for name, short in shorts.items() if short == wanted}
        names |= {""} if wanted == here or not is_named else set()
    watched = min((each.first for each in logs if each.host in names), default=0.0)
    return Hosts(frozenset(names), len(shorts.keys() - names), watched)


async def hours_between(
    store: ArchiveStore, since: float, until: float, limit: int, hosts: Hosts
) -> list[KindHour]:
    """Return up to `limit` of the latest."""
    first, last = hour_of(since), hour_of(until)
    if hosts.others < 2 or last - first > _MAX_HOURS_APART:
        rows = await store.between(HOURS, hour_key(first), hour_key(last + 1), limit, reverse=True)
        return [each for each in rows if each.host in hosts.names]
    rows = []
    for low in (key_of_hour(n, host) for n in range(last, first - 1, -1) for host in sorted(hosts.names)):
        rows += await store.between(HOURS, low, f"{low}~", limit - len(rows))
    return rows


def windows_of(hours: list[KindHour]) -> dict[str, KindWindow]:
    windows: dict[str, KindWindow] = {}
    for hour in sorted(hours, key=lambda each: each.key):
        if (window := windows.get(hour.kind)) is None:
            window = windows[hour.kind] = KindWindow()
        window.hours.append(hour)
        window.lines += hour.lines
    return windows


async def lines_of(store: ArchiveStore, hour: KindHour) -> list[ArchivedLine]:
    """Return all stored lines of the hour, in order of arrival."""
    if not (hour.has_more and (more := await store.get(MORE, hour.key))):
        return hour.lines
    return [*hour.lines[:-1], *more.lines, *(hour.lines[-1:] if hour.lines[-1] != more.lines[-1] else ())]


async def tracks_of(store: ArchiveStore, prefix: str) -> list[KindHistory]:
    return await store.between(TRACKS, prefix, f"{prefix}~", _MAX_KINDS_PER_TEMPLATE)


async def series_between(store: ArchiveStore, since: float, until: float) -> list[GaugeSeries]:
    low, high = hour_key(hour_of(since)), hour_key(hour_of(until) + 1)
    found: dict[tuple[str, str], GaugeSeries] = {}
    for row in reversed(await store.between(GAUGE_HOURS, low, high, _MAX_GAUGE_HOURS, reverse=True)):
        for name, (times, values) in row.series.items():
            if (series := found.get((row.source, name))) is None:
                series = found[row.source, name] = GaugeSeries(row.source, name)
            series.times += times
            series.values += values
    return list(found.values())

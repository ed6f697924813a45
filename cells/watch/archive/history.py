"""Reading a stretch of the archive: the kinds of line in it, and the gauges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from cells.alerts.keys import this_host
from cells.alerts.messages import Observation
from cells.watch.archive.kinds import short_host
from cells.watch.archive.rows import (
    GAUGE_HOURS,
    HOUR,
    HOURS,
    LOGS,
    MORE,
    TRACKS,
    Hour,
    Line,
    Log,
    Track,
    hour_key,
    hour_of,
)
from cells.watch.archive.store import Store

MAX_LOGS = 1000
_MAX_GAUGE_HOURS = 1000
_MAX_OF_A_TEMPLATE = 128


@dataclass
class Stretch:
    """One kind of line over some hours."""

    hours: list[Hour] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    """Those that were kept. Both lists have the oldest first."""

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

    def observe(self, line: Line, note: str = "") -> Observation:
        return self.hours[0].observe(line, note)


@dataclass
class Series:
    source: str
    name: str
    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


async def hours_between(store: Store, since: float, until: float, limit: int) -> list[Hour]:
    """The latest come first."""
    low, high = hour_key(hour_of(since)), hour_key(hour_of(until) + 1)
    return await store.between(HOURS, low, high, limit, reverse=True)


def stretches_of(hours: list[Hour]) -> dict[str, Stretch]:
    stretches: dict[str, Stretch] = {}
    for hour in sorted(hours, key=lambda each: each.key):
        if (stretch := stretches.get(hour.kind)) is None:
            stretch = stretches[hour.kind] = Stretch()
        stretch.hours.append(hour)
        stretch.lines += hour.lines
    return stretches


async def lines_of(store: Store, hour: Hour) -> list[Line]:
    """Return all that is kept of the hour, in the order in which it came."""
    if not (hour.has_more and (more := await store.get(MORE, hour.key))):
        return hour.lines
    return [*hour.lines[:-1], *more.lines, *(hour.lines[-1:] if hour.lines[-1] != more.lines[-1] else ())]


async def tracks_of(store: Store, template: str) -> list[Track]:
    return await store.between(TRACKS, template, f"{template}~", _MAX_OF_A_TEMPLATE)


async def all_logs(store: Store) -> dict[tuple[str, str], Log]:
    return {(each.log, each.host): each for each in await store.first(LOGS, MAX_LOGS)}


def on_host(host: str, logs: dict[tuple[str, str], Log]) -> Callable[[str], bool]:
    """Return a test of the hosts that lines name. A line that names none, like a gauge, is this machine's.

    A machine may call itself by another name than its logs do, so a name that no log has stands for all.
    """
    shorts = {name: short_host(name) for _, name in logs}
    wanted, here, named = short_host(host), short_host(this_host()), set(shorts.values())
    if not wanted and here in named:
        wanted = here
    if not wanted or (wanted == here and here not in named):
        return lambda _: True
    is_local = wanted == here or here not in named
    return lambda name: (shorts.get(name) or short_host(name)) == wanted if name else is_local


async def series_between(store: Store, since: float, until: float) -> list[Series]:
    low, high = hour_key(hour_of(since)), hour_key(hour_of(until) + 1)
    found: dict[tuple[str, str], Series] = {}
    for row in reversed(await store.between(GAUGE_HOURS, low, high, _MAX_GAUGE_HOURS, reverse=True)):
        for name, (times, values) in row.series.items():
            if (series := found.get((row.source, name))) is None:
                series = found[row.source, name] = Series(row.source, name)
            series.times += times
            series.values += values
    return list(found.values())

"""When a cron schedule next falls due, also where the clocks change. No I/O.

The rules are Vixie cron's. A fixed-time job, such as `30 2 * * *`, runs once: when a skipped hour has ended,
and in the first pass of a repeated one. A job whose minute or hour begins with `*` runs whenever the clock
shows a time that matches.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice, takewhile

from cronsim import CronSim

_MOST_YEARS = 50


def is_fixed_time(cron: str) -> bool:
    return not any(field.startswith("*") for field in cron.split()[-5:-3])


def next_time(cron: str, zone: tzinfo | None, after: float) -> float | None:
    """Return the first time later than `after`, if there is one. With no zone, the machine's is used."""
    shown = _shown_at(after, zone)
    # In the first pass of a repeated hour, times that the clock has already shown are still to come.
    repeat = max(_times_of(shown, zone), default=after) - after
    starts = [shown, shown - timedelta(seconds=round(repeat))] if repeat >= 1 else [shown]
    later = ((time for time in _times(cron, zone, start) if time > after) for start in starts)
    return min((first for times in later for first in islice(times, 1)), default=None)


def _times(cron: str, zone: tzinfo | None, start: datetime) -> Iterator[float]:
    # CronSim gets no zone: it knows neither the machine's, nor one that changes by half an hour.
    fixed = is_fixed_time(cron)
    for shown in takewhile(lambda x: x.year <= start.year + _MOST_YEARS, CronSim(cron, start)):
        while fixed and not _times_of(shown, zone):
            shown = shown.replace(second=0) + timedelta(minutes=1)
        yield from _times_of(shown, zone)[: 1 if fixed else 2]


def _shown_at(time: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time // 1, zone).replace(tzinfo=None, fold=0)


def _times_of(shown: datetime, zone: tzinfo | None) -> list[float]:
    """Return when the clock shows this: never in a skipped hour, and twice in a repeated one."""
    times = {shown.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(time for time in times if _shown_at(time, zone) == shown)

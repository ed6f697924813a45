"""Compute the next time of a cron schedule, including across daylight saving changes. No I/O.

The rules are Vixie cron's. A fixed-time job, such as `30 2 * * *`, runs once: when a skipped hour has ended,
and in the first pass of a repeated one. A job whose minute or hour begins with `*` runs whenever the clock
shows a time that matches.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import islice, takewhile

from cronsim import CronSim

_MAX_YEARS = 50


def is_fixed_time(cron: str) -> bool:
    return not any(field.startswith("*") for field in cron.split()[-5:-3])


def next_time(cron: str, zone: tzinfo | None, after: float) -> float | None:
    """Return the first time later than `after`, if there is one. With no zone, the machine's is used."""
    local = _local_time(after, zone)
    # In the first pass of a repeated hour, times that the clock has already shown are still to come.
    repeat = max(_timestamps_of(local, zone), default=after) - after
    starts = [local, local - timedelta(seconds=round(repeat))] if repeat >= 1 else [local]
    later = ((time for time in _times(cron, zone, start) if time > after) for start in starts)
    return min((first for times in later for first in islice(times, 1)), default=None)


def _times(cron: str, zone: tzinfo | None, start: datetime) -> Iterator[float]:
    # CronSim gets no zone: it knows neither the machine's, nor one that changes by half an hour.
    fixed = is_fixed_time(cron)
    for local in takewhile(lambda x: x.year <= start.year + _MAX_YEARS, CronSim(cron, start)):
        while fixed and not _timestamps_of(local, zone):
            local = local.replace(second=0) + timedelta(minutes=1)
        yield from _timestamps_of(local, zone)[: 1 if fixed else 2]


def _local_time(time: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(time // 1, zone).replace(tzinfo=None, fold=0)


def _timestamps_of(local: datetime, zone: tzinfo | None) -> list[float]:
    """Return the timestamps of a local time: none in a skipped hour, and two in a repeated one."""
    times = {local.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(time for time in times if _local_time(time, zone) == local)

"""Detect that a line that came on a schedule is overdue. Times are hours since the epoch."""

import time
from bisect import bisect_right
from functools import lru_cache
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from cells.watch.archive.rows import HOUR

_MIN_HISTORY_HOURS, _MIN_SILENT_HOURS = 36, 3
_WEEK = 168


class Uptime(NamedTuple):
    """When a host wrote to any of its logs."""

    hours: list[int]
    """In order, and none later than the patrol."""
    boots: frozenset[int]

    def was_up(self, hour: int) -> bool:
        """A job is not missed if the machine may have been off when it was due."""
        index = bisect_right(self.hours, hour)
        is_up = hour in self.hours[max(index - 1, 0) : index] and hour + 1 in self.hours[index : index + 1]
        return is_up and self.boots.isdisjoint((hour, hour + 1))


class OverdueLine(NamedTuple):
    period: float
    """In seconds."""
    life: int


@lru_cache(maxsize=4096)
def weekday(hour: int) -> int:
    return time.localtime(hour * HOUR).tm_wday


def overdue(counts: dict[int, int], log: range, uptime: Uptime) -> OverdueLine | None:
    """`log` is from the first hour in which the line's own log was ever written to the latest."""
    hours = sorted(counts)
    if len(hours) < 4 or not log or (life := hours[-1] - hours[0]) < _MIN_HISTORY_HOURS:
        return None
    last, now = hours[-1], uptime.hours[-1]
    if now - last <= _MIN_SILENT_HOURS or log[-1] - last <= (now - last) / 2:
        return None
    # A weekend counts only for a line that has been seen on one.
    days = {*range(5), *map(weekday, hours)}
    open_hours = [hour for hour in uptime.hours if weekday(hour) in days]
    indexes = [bisect_right(open_hours, hour) for hour in (*hours, now)]
    *gaps, silence = (b - a for a, b in pairwise(indexes))
    longest = max(gaps)
    # What began lately and ended soon was a task, such as a long copy.
    is_old = life >= _WEEK or hours[0] - log[0] <= max(longest, 24)
    if not is_old or (life < 72 and len({weekday(x) for x in hours} - {5, 6}) < 2):
        return None
    if len(hours) >= 0.95 * (indexes[-2] - indexes[0]) >= 24:
        usual = median(counts.values())
        is_steady = sum(abs(x - usual) <= max(1, usual / 5) for x in counts.values()) >= 0.8 * len(hours)
        is_late = silence > max(_MIN_SILENT_HOURS, 3 * longest)
        return OverdueLine(HOUR * len(hours) / sum(counts.values()), life) if is_steady and is_late else None
    starts = [hours[0], *(b for a, b in pairwise(hours) if b - a > 1)]
    if (period := _period(starts)) is None or silence <= longest + min(period, 24) + 1:
        return None
    if period < 12:
        is_late = silence > 3 * longest
        return OverdueLine(HOUR * life / max(len(hours) - 1, 1), life) if is_late else None
    missed = sum(map(uptime.was_up, range(starts[-1] + period, now, period)))
    return OverdueLine(period * HOUR, life) if missed >= (1 if period >= _WEEK - 1 else 2) else None


def _period(starts: list[int]) -> int | None:
    """The fewer times it has come, the more exactly it must have kept to its schedule."""
    gaps = [b - a for a, b in pairwise(starts)]
    if len(gaps) < 3:
        return None
    period = round(median(gaps))
    exact = sum(abs(gap - period) <= 1 for gap in gaps)
    if exact == len(gaps) and abs(period - 24 * round(period / 24)) <= 1 < period / 12:
        return period
    loose = sum(abs(gap - period) <= max(period / 4, 1) for gap in gaps)
    if period >= 12:
        return period if exact >= max(5, 0.7 * len(gaps)) or loose >= max(9, 0.8 * len(gaps)) else None
    return period if loose >= max(12, 0.9 * len(gaps)) else None

"""Detect slow drift: a daily value that has moved steadily one way, and far enough to matter."""

import math
import re
from enum import Enum
from itertools import pairwise
from statistics import correlation, linear_regression
from typing import NamedTuple

from cells.watch.archive.overdue_lines import weekday

LEAST_DAYS = 5
FULL_WITHIN = 60
_SOON = 14
_CUMULATIVE = re.compile(
    r"(?i)uptime|total|since|cumulative|elapsed|timestamp|time_seconds|power.on|\bage\b"
).search
_SUPPLY = re.compile(r"(?i)free|avail|left|remain|expir").search


class Measure(Enum):
    PERCENT = "percent"
    DEGREES = "degrees"
    COUNT = "count"
    OTHER = "other"


class Drift(NamedTuple):
    first: float
    last: float
    days: int
    days_left: float | None = None
    """Until a percentage reaches 100, or a supply 0."""


def measure_of(name: str, unit: str = "") -> Measure:
    if unit == "%" or "percent" in name or ("%" in name and not unit):
        return Measure.PERCENT
    return (
        Measure.DEGREES if unit.endswith("C") or re.search("(?i)temperature|celsius", name) else Measure.OTHER
    )


def drift_of(by_day: dict[int, float], today: int, measure: Measure, name: str = "") -> Drift | None:
    """Only whole days count. A weekly cycle may hide a drift, so working days are also tried alone."""
    days = sorted(day for day in by_day if day < today)[1:]
    if len(days) < LEAST_DAYS or today - days[-1] > 3 or _CUMULATIVE(name):
        return None
    for chosen in days, [day for day in days if weekday(day * 24 + 12) < 5]:
        for length in sorted({len(chosen), 14, 10, 8, 6, LEAST_DAYS}, reverse=True):
            if not LEAST_DAYS <= length <= len(chosen):
                continue
            recent = chosen[-length:]
            if length < 0.6 * (recent[-1] - recent[0]):  # Few values far apart line up by chance.
                continue
            values, earlier = [by_day[x] for x in recent], [by_day[x] for x in days if x < recent[0]]
            is_drift = _is_large_change(values[0], values[-1], measure) and _is_steady(
                recent, values, earlier
            )
            if is_drift and (drift := _reportable(recent, values, today, measure, bool(_SUPPLY(name)))):
                return drift
    return None


def _reportable(
    days: list[int], values: list[float], today: int, measure: Measure, is_supply: bool
) -> Drift | None:
    slope, drift = (
        linear_regression(days[-7:], values[-7:]).slope,
        Drift(values[0], values[-1], days[-1] - days[0]),
    )
    # For less than a week, a rise that a weekly job will undo looks the same as a drift.
    is_long, is_percentage = drift.days >= 7, measure is Measure.PERCENT and values[-1] <= 100
    if not (is_supply or is_percentage):
        return drift if is_long and (drift.last > drift.first or measure is Measure.COUNT) else None
    if not (slope < 0 and drift.last < drift.first if is_supply else slope > 0 and drift.last > drift.first):
        return None
    left = max(((0 if is_supply else 100) - drift.last) / slope - (today - days[-1]), 0)
    return (
        drift._replace(days_left=left)
        if left <= (FULL_WITHIN if is_long and is_percentage else _SOON)
        else None
    )


def _is_large_change(first: float, last: float, measure: Measure) -> bool:
    low, high = sorted((abs(first), abs(last)))
    match measure:
        case Measure.PERCENT:
            return high - low >= 4
        case Measure.DEGREES:
            return high - low >= 10
        case Measure.COUNT:
            return high - low >= 20 and high >= (2 if last > first else 3) * low
        case Measure.OTHER:
            return high >= 1.5 * low and high > 1e-9


def _is_steady(days: list[int], values: list[float], earlier: list[float]) -> bool:
    change = values[-1] - values[0]
    steps = [(b - a) / change for a, b in pairwise(values)]
    is_gradual = max(steps) <= 0.6 and sum(steps[-max(len(steps) // 3, 2) :]) >= 0.1
    if not is_gradual or any((values[-1] - each) / change < 0.25 for each in earlier):
        return False
    fits = [values, [math.log(each) for each in values]] if min(values) > 0 else [values]
    fit = max(correlation(days, each) ** 2 for each in fits)
    # Student's t, at which chance makes a drift about once in 10,000 series.
    least = {5: 25, 6: 14, 7: 11, 8: 9, 9: 8}.get(len(days), 7)
    return fit * (len(days) - 2) >= least**2 * (1 - fit)

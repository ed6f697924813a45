"""Measure how far a gauge has moved from its earlier values."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cells.alerts.messages import Observation
from cells.text import figure, short_line, span
from cells.watch.archive.history import GaugeSeries
from cells.watch.archive.rows import HOUR, MAX_TEXT

RECENT = 6 * HOUR
_STALE = HOUR


class GaugeChange(NamedTuple):
    start: int
    end: int
    """Indexes into the series."""
    strength: float
    """From 0 to 1: how far the change is beyond the series' noise, its earlier range and its own size."""


def gauge_change_of(times: Sequence[float], values: Sequence[float], until: float) -> GaugeChange | None:
    """Compare the last value at or before `until` with the values at the start of the `RECENT` period."""
    end = bisect_right(times, until) - 1
    if end < 0 or until - times[end] > max(_STALE, 2 * (times[end] - times[max(end - 1, 0)])):
        return None
    start = max(min(bisect_right(times, until - RECENT), end - 3), 0)
    recent, last = values[start : end + 1], values[end]
    early = sorted(recent[: max(len(recent) // 3, 1)])
    base = early[len(early) // 2]
    change = last - base
    if not change or len(recent) < 3:
        return GaugeChange(start, end, 0.0)
    sign = 1 if change > 0 else -1
    steps = sorted(abs(b - a) for a, b in pairwise(recent))
    is_steady = len(recent) >= 4 and all(sign * (b - a) >= 0 for a, b in pairwise(recent))
    noise = 0.0 if is_steady else steps[len(steps) // 2]
    if is_steady:
        base, change = recent[0], last - recent[0]
    size = abs(change) / max(abs(last), abs(base))
    clear = min(max(abs(change) / noise - 4, 0) / 4, 1) if noise else 1.0
    earlier = [*values[:start], *(() if is_steady else early)]
    beyond = (last - (max if sign > 0 else min)(earlier)) / change if earlier else 1.0
    left = next(n for n in range(end, start - 1, -1) if n == start or (values[n] - base) / change <= 0.1)
    return GaugeChange(left, end, clear * min(size / 0.3, 1) * min(max(2 * beyond, 0.1), 1))


def observe_gauge(series: GaugeSeries, move: GaugeChange) -> Observation:
    first, last, at = series.values[move.start], series.values[move.end], series.times[move.end]
    took = span(at - series.times[move.start])
    note = f"{'rose' if last > first else 'fell'} from {figure(first)} to {figure(last)} in {took}"
    text = short_line(f"{series.name} is {figure(last)}", MAX_TEXT)
    return Observation(at, series.source, 0, text, note if move.strength and first != last else "steady")

"""Compute the positions of a chart's marks, in percent of its area from the top left. No I/O."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from colony.page.values import Chart, Period

Point = tuple[float, float]
_MAX_VALUE = 1e100
_MAX_GAP_IN_MEDIANS = 8


@dataclass(frozen=True)
class Plot:
    start: float
    end: float
    lines: list[list[Point]]
    """One for each series."""
    periods: list[tuple[float, float, Period]]
    """Each with its left edge and its width."""
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]


def plot_of(chart: Chart) -> Plot:
    series = [[(at, _bounded(x)) for at, x in each.points if math.isfinite(x)] for each in chart.series]
    levels = [(label, _bounded(x)) for label, x in chart.levels if math.isfinite(x)]
    times = [at for points in series for at, _ in points]
    times += (at for period in chart.periods for at in (period.start, period.end))
    values = [value for points in series for _, value in points] + [value for _, value in levels]
    start, end = min(times, default=0.0), max(times, default=0.0)
    ticks = _ticks(min(values, default=0.0), max(values, default=0.0))

    def x(at: float) -> float:
        return round(100 * (at - start) / (end - start), 2) if end > start else 50.0

    def y(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 2)

    return Plot(
        start,
        end,
        [[(x(at), y(value)) for at, value in points] for points in series],
        [(x(each.start), round(max(x(each.end) - x(each.start), 0.3), 2), each) for each in chart.periods],
        [(y(value), label) for label, value in levels],
        [(y(value), f"{value:,.6g}") for value in ticks],
    )


def runs_of(line: list[Point]) -> list[list[Point]]:
    """Split a line where readings are missing, so that no line is drawn across the gap."""
    gaps = [after[0] - before[0] for before, after in pairwise(line)]
    longest, runs = (
        _MAX_GAP_IN_MEDIANS * median([x for x in gaps if x > 0] or [100]),
        [line[:1]] if line else [],
    )
    for gap, point in zip(gaps, line[1:], strict=True):
        runs.append([point]) if gap > longest else runs[-1].append(point)
    return runs


def _bounded(value: float) -> float:
    return max(-_MAX_VALUE, min(value, _MAX_VALUE))


def _ticks(low: float, high: float) -> list[float]:
    """Return round values that span the range. They include zero, so that changes are not exaggerated."""
    low, high = min(low, 0.0), max(high, 0.0)
    rough = max((high - low) / 4, 1 / _MAX_VALUE) if high > low else 0.25
    power = 10 ** math.floor(math.log10(rough))
    step = next(x * power for x in (1, 2, 2.5, 5, 10) if x * power >= rough)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]

"""The "standard" score of the Numenta Anomaly Benchmark, from a clone of https://github.com/numenta/NAB.

100 is a perfect detector, and 0 is one that never flags. Rows are counted from 0, without the header.
"""

import csv
import json
import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

FALSE_FLAG_COST = 0.11
# The series behind the figures in the docs: half of NAB, sorted by name.
SERIES = tuple(Path(__file__).with_name("nab-series.txt").read_text().split())


@dataclass(frozen=True)
class LabelledSeries:
    path: Path
    rows: int
    windows: Sequence[tuple[int, int]]  # The first and last row of each anomaly, in order.


def read_series(clone: Path, names: Sequence[str] = SERIES) -> list[LabelledSeries]:
    labels = json.loads((clone / "labels/combined_windows.json").read_text())
    series = []
    for name in names:
        path = (clone / "data" / name).resolve()
        with path.open(newline="") as file:
            times = [row["timestamp"] for row in csv.DictReader(file)]
        # The labels' times have microseconds, and the rows' times do not.
        windows = [(times.index(start[:19]), times.index(end[:19])) for start, end in labels[name]]
        series.append(LabelledSeries(path, len(times), windows))
    return series


def standard_score(series: Sequence[LabelledSeries], flagged_rows: Mapping[Path, Set[int]]) -> float:
    total = sum(_raw_score(each, flagged_rows.get(each.path, set())) for each in series)
    windows = sum(len(each.windows) for each in series)
    return 100 * (total + windows) / (2 * windows)


def _raw_score(series: LabelledSeries, flagged_rows: Set[int]) -> float:
    warm_up = min(int(0.15 * series.rows), 750)
    flags = {row for row in flagged_rows if row >= warm_up}
    total = 0.0
    for first, last in series.windows:
        hits = {row for row in flags if first <= row <= last}
        if hits:
            total += _earliness((min(hits) - last - 1) / (last - first + 1)) / _earliness(-1)
        elif last >= warm_up:
            total -= 1
        flags -= hits
    for row in flags:
        past = [(row - last) / (last - first) for first, last in series.windows if last < row]
        total += FALSE_FLAG_COST * (_earliness(past[-1]) if past else -1)
    return total


def _earliness(position: float) -> float:
    """Near 1 at a window's start (-1), 0 at its end (0), and near -1 well after it."""
    return -1.0 if position > 3 else math.tanh(-2.5 * position)

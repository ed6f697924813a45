"""Each goal's metric over time, with its trials, for the page and for `colony receipts --plot`. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from cells.argus.receipts.chain import ArgusReceipt

Point = tuple[float, float]


@dataclass
class TrialReceipts:
    """The receipt of a trial's start, of its end, or both."""

    receipts: list[ArgusReceipt] = field(default_factory=list)

    @property
    def latest(self) -> ArgusReceipt:
        return self.receipts[-1]

    @property
    def outcome(self) -> Literal["kept", "reverted", "running"]:
        outcome = self.latest.outcome
        return "kept" if outcome == "kept" else "reverted" if outcome == "reverted" else "running"

    def period(self, now: float) -> tuple[float, float]:
        began = self.receipts[0].at
        return began, max(now if self.outcome == "running" else self.latest.at, began)


@dataclass
class GoalSeries:
    """One goal's record for one cell."""

    goal: str
    cell: str
    metric: str = ""
    readings: list[Point] = field(default_factory=list)
    """A NaN marks a gap: a tick with no reading."""
    trials: dict[int, TrialReceipts] = field(default_factory=dict)
    """By number."""
    dropped: list[float] = field(default_factory=list)
    """When a rehearsal dropped a change."""


class SeriesBuilder:
    """Takes receipts, oldest first. With `goal`, it keeps that goal's series alone."""

    def __init__(self, goal: str | None = None) -> None:
        self.end = 0.0
        self._goal = goal
        self._series: dict[tuple[str, str, str], GoalSeries] = {}
        self._latest: dict[tuple[str, str], GoalSeries] = {}

    def add(self, receipt: ArgusReceipt) -> None:
        self.end = receipt.at
        for reading in (x for x in receipt.readings if self._goal in (None, x.goal)):
            key = reading.goal, reading.cell, reading.metric  # A goal may have had another metric before.
            series = self._latest[key[:2]] = self._series.setdefault(key, GoalSeries(*key))
            if reading.value is not None:
                series.readings.append((receipt.at, reading.value))
        for points in (x.readings for x in self._latest.values() if receipt.tick and x.readings):
            if points[-1][0] < receipt.at and not math.isnan(points[-1][1]):
                points.append((points[-1][0], math.nan))
        if receipt.change and (found := self._latest.get((receipt.goal or "", receipt.change.cell))):
            if receipt.trial is not None:
                found.trials.setdefault(receipt.trial, TrialReceipts()).receipts.append(receipt)
            elif receipt.reason == "rehearsal":
                found.dropped.append(receipt.at)

    def series(self) -> list[GoalSeries]:
        """Return those that have a reading. Those with trials come first."""
        return sorted((x for x in self._series.values() if x.readings), key=lambda x: not x.trials)


def downsampled(points: Sequence[Point], most: int) -> list[Point]:
    """Downsample to `most` points. Keep both ends and each bucket's minimum and maximum, to lose no peak."""
    if len(points) <= most:
        return list(points)
    inner, kept = points[1:-1], [points[0]]
    step = math.ceil(len(inner) / ((most - 2) // 2))
    for start in range(0, len(inner), step):
        bucket = sorted(inner[start : start + step], key=lambda point: point[1])
        kept += sorted({bucket[0], bucket[-1]})
    return [*kept, points[-1]]

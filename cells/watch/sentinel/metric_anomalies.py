"""Anomaly detection for metrics. It uses only past samples, and does no I/O.

Each sample is compared in seven views: the level over 1, 4 and 16 samples, the shape of the last 6 and 24,
and the level over 4 and 16 at this time of day. In each view its score is the distance to the nearest
neighbour in the past. A sample is flagged when its score is far above the 99th percentile of earlier scores.
So a noisy or spiky series sets its own threshold, and a pattern that has occurred before is not flagged.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cells.alerts.incident_keys import source_key
from cells.alerts.messages import Flag, Quote

PAGE = 128
PAGES = 32
HISTORY = PAGE * PAGES
LEARN_SAMPLES = 150
_COOLDOWN_SAMPLES = 100
_MARGIN = 2.25
_FLOOR = 0.01
"""A fraction of the series' range. A smaller distance is never an anomaly."""
_LARGEST = 1e100
_UNKNOWN = -1.0
_DAY = 86400

_SPANS = 1, 4, 16
_VIEWS = (
    *("its level", "its recent level", "its level over a longer time"),
    *("its course", "its course over a longer time"),
    *("its level for this time of day",) * 2,
)
# The rows of the history. Each sample is a column, and holds all the state needed to resume from it.
_NUMBER, _TIME, _HOUR, _FLAGGED, _TOP_SCORE, _MEANS, _DISTANCES = 0, 1, 2, 3, 4, 5, 8
_THRESHOLDS = _DISTANCES + len(_VIEWS)
_ROWS = _THRESHOLDS + len(_VIEWS)

Floats = NDArray[np.float64]


class SeriesJudge:
    def __init__(self, source: str, name: str, pages: Iterable[bytes] = ()) -> None:
        self._source, self._name = source, name
        self._history = np.zeros((_ROWS, HISTORY))
        columns = sorted(
            (np.frombuffer(page).reshape(_ROWS, -1) for page in pages), key=lambda x: x[_NUMBER, 0]
        )
        self._size = sum(each.shape[1] for each in columns)
        if columns:
            self._history[:, : self._size] = np.hstack(columns)

    def last_page(self) -> tuple[int, bytes]:
        """Return the only page that the latest sample changed, with its index among the `PAGES`."""
        page = self._history[:, (self._size - 1) // PAGE * PAGE : self._size]
        return int(page[_NUMBER, 0]) // PAGE % PAGES, page.tobytes()

    def judge(self, line: int, at: float, value: float) -> Flag | None:
        """`value` is finite."""
        past = self._append(at, max(-_LARGEST, min(value, _LARGEST)))
        now, values = past[:, -1], past[_MEANS]
        number = int(now[_NUMBER])
        now[_DISTANCES:_THRESHOLDS] = _distances(past)
        if number >= 96 and number % 16 == 0:
            # Early samples all score high, so leave the first quarter out of the threshold.
            settled = past[_DISTANCES:_THRESHOLDS, max(number // 4 - int(past[_NUMBER, 0]), 0) : -9]
            low, high = values.min(), values.max()
            floor = _FLOOR * max(high - low, 0.05 * abs(high), 1 / _LARGEST)
            now[_THRESHOLDS:] = [_threshold(row) + floor for row in settled]
        if number < LEARN_SAMPLES:
            return None
        scores = now[_DISTANCES:_THRESHOLDS] / now[_THRESHOLDS:]
        # During the cooldown after a flag, only a much higher score is flagged.
        threshold = _MARGIN * (now[_TOP_SCORE] if number - now[_FLAGGED] <= _COOLDOWN_SAMPLES else 1)
        if (score := scores.max()) <= threshold:
            now[_TOP_SCORE] = max(now[_TOP_SCORE], score)
            return None
        now[_FLAGGED], now[_TOP_SCORE] = number, score
        return self._flag(line, at, values, _VIEWS[int(scores.argmax())])

    def _append(self, at: float, value: float) -> Floats:
        history = self._history
        if self._size == HISTORY:
            history[:, :-PAGE] = history[:, PAGE:]
            self._size -= PAGE
        size = self._size = self._size + 1
        history[:, size - 1] = history[:, size - 2] if size > 1 else 0
        now = history[:, size - 1]
        now[_NUMBER] += size > 1
        now[_TIME], now[_HOUR], now[_MEANS] = at, at % _DAY, value
        for row, length in enumerate(_SPANS[1:], _MEANS + 1):
            recent = history[_MEANS, max(size - length, 0) : size].tolist()
            now[row] = math.fsum(recent) / len(recent)
        return history[:, :size]

    def _flag(self, line: int, at: float, values: Floats, view: str) -> Flag:
        low, middle, high = np.quantile(values[:-1], (0.01, 0.5, 0.99))
        name = self._name[:120]
        summary = f"{name} is {values[-1]:.4g}, and {view} is unusual"
        history = (
            f"Usually from {low:.4g} to {high:.4g}, with a median of {middle:.4g}. "
            f"The latest: {', '.join(f'{each:.4g}' for each in values[-8:])}."
        )
        key, quotes = source_key(self._source, name), [Quote(line, summary)]
        return Flag(self._source, line, at, "anomaly", name, "notice", key, summary, quotes, history=history)


def _distances(past: Floats) -> list[float]:
    """Return the distance in each view. Skip the most recent windows, which overlap the current one."""
    means = past[_MEANS:_DISTANCES]
    gaps = np.abs(means - means[:, -1:])
    levels = [_minimum(gaps[row, : -2 * length - 1]) for row, length in enumerate(_SPANS)]
    shapes = [_shape_distance(means[row], _SPANS[row]) for row in (0, 1)]
    apart = np.abs(past[_HOUR] - past[_HOUR, -1])
    alike = np.flatnonzero(
        ((apart <= 3600) | (apart >= _DAY - 3600)) & (past[_TIME] < past[_TIME, -1] - _DAY / 2)
    )
    return [*levels, *shapes, _minimum(gaps[1, alike]), _minimum(gaps[2, alike])]


def _shape_distance(means: Floats, step: int) -> float:
    if (count := len(means) - 11 * step - 1) <= 0:
        return _UNKNOWN
    total = np.zeros(count)
    for back in range(0, 6 * step, step):
        total += np.abs(means[5 * step - back :][:count] - means[-1 - back])
    return _minimum(total) / 6


def _threshold(distances: Floats) -> float:
    """Return a view's threshold. It is infinite until the view has enough distances."""
    known = distances[distances >= 0]
    return float(np.quantile(known, 0.99)) if len(known) >= 32 else math.inf


def _minimum(distances: Floats) -> float:
    return float(distances.min()) if len(distances) else _UNKNOWN

"""Figures with their 95% intervals."""

import math
from collections.abc import Sequence

import numpy as np

_Z = 1.96
_RESAMPLES = 2000


def interval(right: int, asked: int) -> tuple[float, float]:
    """Return Wilson's 95% interval for a share."""
    if not asked:
        return 0.0, 1.0
    middle = (right + _Z**2 / 2) / (asked + _Z**2)
    reach = _Z * math.sqrt(right * (asked - right) / asked + _Z**2 / 4) / (asked + _Z**2)
    return max(middle - reach, 0.0), min(middle + reach, 1.0)


def share(count: int, total: int) -> str:
    """With Wilson's interval."""
    low, high = interval(count, total)
    return f"{count} of {total} ({low:.0%} to {high:.0%})"


def area(trouble: Sequence[float], harmless: Sequence[float]) -> str:
    """The area under the ROC curve, with a bootstrap interval."""
    wins = (np.sign(np.subtract.outer(trouble, harmless)) + 1) / 2
    rows, columns = wins.shape
    draw = np.random.default_rng(0).integers
    areas = [
        wins[np.ix_(draw(rows, size=rows), draw(columns, size=columns))].mean() for _ in range(_RESAMPLES)
    ]
    low, high = np.percentile(areas, [2.5, 97.5])
    return f"{wins.mean():.2f} ({low:.2f} to {high:.2f})"

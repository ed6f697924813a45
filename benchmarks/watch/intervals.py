"""Figures with their 95% intervals."""

from collections.abc import Sequence

import numpy as np

from cells.council.skill import interval

_RESAMPLES = 2000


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

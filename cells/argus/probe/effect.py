"""The test of a goal's metric: an exact interval for the difference within pairs of blocks. No I/O.

The order within each pair is random. So if the value does nothing, each pair's difference is as likely to
have the other sign, whatever the drift, the noise or the dependence between samples. The shifts that this
sign-flip test does not reject lie between two order statistics of the means of all subsets of the differences
(Hartigan's typical values).
"""

from collections.abc import Sequence
from statistics import fmean

from cells.argus.messages import Effect

CONFIDENCE = 0.99
"""argus runs many trials unattended, so 95% would give too many false positives."""


def interval(differences: Sequence[float]) -> tuple[float, float]:
    """Return the interval of the mean difference. It needs at least eight pairs."""
    subsets = [(0.0, 0)]
    for difference in differences:
        subsets += [(total + difference, size + 1) for total, size in subsets]
    means = sorted(total / size for total, size in subsets[1:])
    beyond = int(len(subsets) * (1 - CONFIDENCE) / 2)
    if not beyond:
        raise ValueError(f"{len(differences)} pairs are too few for a confidence of {CONFIDENCE:.0%}")
    return means[beyond - 1], means[-beyond]


def effect_of(metric: str, old: Sequence[float], new: Sequence[float], samples: int) -> Effect:
    """`old` and `new` are the blocks' values, pair by pair."""
    shift = interval([b - a for a, b in zip(old, new, strict=True)])
    return in_percent(metric, fmean(old), fmean(new), shift, CONFIDENCE, samples)


def in_percent(
    metric: str, old: float, new: float, shift: tuple[float, float], confidence: float, samples: int
) -> Effect:
    whole = abs(old) or abs(new) or 1  # Any move from zero counts as 100%.
    change, low, high = (min(max(x / whole * 100, -1e9), 1e9) for x in (new - old, *shift))
    return Effect(metric, old, new, change, low, high, confidence, samples)

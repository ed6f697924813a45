"""The test of a trial: an exact randomisation interval for the difference within pairs of blocks. No I/O.

A coin chose the order within each pair. So if the value does nothing, each pair's difference is as likely to
have the other sign, whatever the drift, the noise or the dependence between samples. The shifts that this
sign-flip test does not reject lie between two order statistics of the means of all subsets of the differences
(Hartigan's typical values).
"""

from collections.abc import Sequence
from statistics import fmean

from cells.argus.messages import Effect

CONFIDENCE = 0.99
"""argus tries again and again with nobody watching, so at 95% it would keep too many flukes."""


def interval(differences: Sequence[float]) -> tuple[float, float]:
    """Return the interval of the mean difference. It takes eight pairs or more to have one."""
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
    before, after = fmean(old), fmean(new)
    low, high = interval([b - a for a, b in zip(old, new, strict=True)])
    percent = 100 / (abs(before) or abs(after) or 1)  # Any move from zero counts as 100%.
    change = (after - before) * percent
    return Effect(metric, before, after, change, low * percent, high * percent, CONFIDENCE, samples)

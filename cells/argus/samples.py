"""Summaries of measurements, which can be pooled. No I/O."""

import math
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct


class SampleSummary(Struct, frozen=True, omit_defaults=True):
    """A metric's value over `count` samples. With no samples the value is None, not zero."""

    value: float | None = None
    count: int = 0
    variance: float = 0.0
    scale: tuple[float, float] | None = None
    """For a share or a score: the known minimum and maximum of one sample."""
    histogram: dict[float, int] = {}
    """For a percentile: the number of samples in each bucket, by its upper bound."""


def share(part: int, whole: int) -> SampleSummary:
    return (
        SampleSummary(part / whole, whole, part / whole * (1 - part / whole), (0, 1))
        if whole
        else SampleSummary()
    )


def pooled(samples: Iterable[SampleSummary]) -> SampleSummary:
    """Merge summaries. The value is their mean weighted by count; for a percentile, use the histogram."""
    parts = [sample for sample in samples if sample.value is not None]
    if not (count := sum(x.count for x in parts)):
        return SampleSummary()
    mean = math.fsum((x.value or 0) * (x.count / count) for x in parts)
    deviations = [(x.value or 0) - mean for x in parts]
    variance = sum((x.variance + d * d) * (x.count / count) for x, d in zip(parts, deviations, strict=True))
    histogram: Counter[float] = Counter()
    for sample in parts:
        histogram.update(sample.histogram)
    return SampleSummary(mean, count, variance, widest(parts), dict(histogram))


def widest(samples: Iterable[SampleSummary]) -> tuple[float, float] | None:
    scales = [sample.scale for sample in samples if sample.scale]
    return (min(low for low, _ in scales), max(high for _, high in scales)) if scales else None


def percentile(histogram: dict[float, int], below: float) -> float:
    """Return the least value that the share `below` of the samples do not exceed."""
    left = below * sum(histogram.values())
    for value in sorted(histogram):
        if (left := left - histogram[value]) <= 1e-9:
            return value
    return math.inf

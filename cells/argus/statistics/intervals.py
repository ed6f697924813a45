"""Confidence intervals. `alpha` is the chance that the truth lies beyond each end. No I/O."""

import math
from collections.abc import Callable
from functools import lru_cache

from cells.argus.samples import SampleSummary, percentile

Interval = tuple[float, float]
UNKNOWN = -math.inf, math.inf


def incomplete_beta(a: float, b: float, x: float) -> float:
    """Return the regularised incomplete beta function, by its continued fraction (Lentz's method)."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly only below this.
        return 1 - incomplete_beta(b, a, 1 - x)
    log_front = a * math.log(x) + b * math.log1p(-x) + math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    fraction, upper, lower = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        upper, lower = (1 + term / upper) or 1e-300, 1 / ((1 + term * lower) or 1e-300)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-10:
            break
    return math.exp(log_front) / (a * fraction)


def chance_of_at_least(some: float, of: float, each: float) -> float:
    """Return the upper tail of the binomial distribution."""
    return incomplete_beta(some, of - some + 1, each) if some > 0 else 1.0


def _last_below(rising: Callable[[float], float], level: float) -> float:
    """Return where a function on 0 to 1 reaches `level`."""
    low, high = 0.0, 1.0
    for _ in range(34):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < level else (low, middle)
    return low


@lru_cache(maxsize=4096)
def student_t(freedom: int, alpha: float) -> float:
    x = _last_below(lambda x: incomplete_beta(freedom / 2, 0.5, x * x), 2 * alpha) ** 2
    return math.sqrt(freedom * (1 - x) / x) if x else math.inf


def of_mean(sample: SampleSummary, alpha: float) -> Interval:
    """Student's interval."""
    if sample.value is None or sample.count < 2:
        return UNKNOWN
    half = student_t(sample.count - 1, alpha) * math.sqrt(sample.variance / (sample.count - 1))
    return sample.value - half, sample.value + half


def of_score(sample: SampleSummary, scale: Interval, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval, for samples between the ends of `scale`.

    Unlike Student's, it stays wide when there are few samples and all are equal.
    """
    if sample.value is None:
        return UNKNOWN
    (least, most), count = scale, sample.count
    mean = min(max((sample.value - least) / (most - least), 0), 1)
    variance = sample.variance / (most - least) / (most - least)
    low, high = _least_share(mean, variance, count, alpha), 1 - _least_share(1 - mean, variance, count, alpha)
    return least + low * (most - least), least + high * (most - least)


def _least_share(mean: float, variance: float, count: int, alpha: float) -> float:
    if mean < 1e-12:
        return 0.0
    # Graded scores vary less than zeros and ones do, so the effective sample size is larger. The variance is
    # taken as if the sample also held as many zeros as it could have missed by chance.
    seen = count / (count - math.log(alpha))
    effective = count * max(mean * (1 - seen * mean) / (variance + (1 - seen) * mean * mean), 1)
    effective = min(effective, max(count, 1e9))
    return _last_below(lambda each: chance_of_at_least(mean * effective, effective, each), alpha)


def of_percentile(sample: SampleSummary, below: float, alpha: float) -> Interval:
    """The exact interval between two order statistics."""
    if not (count := sample.count):
        return UNKNOWN
    # The number of samples under the true percentile is binomial, and these are its two tails as shares.
    over = _last_below(lambda part: 1 - chance_of_at_least(part * count, count, below), 1 - alpha)
    under = _last_below(lambda part: 1 - chance_of_at_least(part * count, count, below), alpha)
    low, high = math.floor(under * count), math.ceil(over * count)
    is_bounded = chance_of_at_least(count, count, below) <= alpha
    return (
        percentile(sample.histogram, low / count) if low else 0.0,
        percentile(sample.histogram, high / count) if is_bounded else math.inf,
    )

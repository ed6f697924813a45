import itertools
import random

import pytest

from cells.argus.probe.effect import effect_of, interval
from cells.argus.statistics.trial_plan import PAIRS


def test_at_most_half_a_percent_of_all_block_orders_look_like_a_gain():
    drift = [1.5**pair for pair in range(10)]  # The drift between the two blocks of each pair.
    falls = list(itertools.product((1, -1), repeat=len(drift)))
    gains = sum(interval([sign * x for sign, x in zip(signs, drift, strict=True)])[1] < 0 for signs in falls)
    assert gains == 5 == int(len(falls) * 0.005)


def test_the_interval_moves_with_the_effect():
    noise = [random.Random(pair).gauss(0, 1) for pair in range(PAIRS)]
    low, high = interval(noise)
    assert low < 0 < high
    assert interval([x + 10 for x in noise]) == pytest.approx((low + 10, high + 10))


def test_too_few_pairs_have_no_interval():
    with pytest.raises(ValueError, match="too few"):
        interval([-1.0] * 7)


@pytest.mark.parametrize(("old", "new", "pct"), [(4, 3, -25), (-4, -3, 25), (0, 3, 100), (0, 0, 0)])
def test_an_effect_is_in_percent_of_the_old_value(old, new, pct):
    effect = effect_of("score.x", [old] * PAIRS, [new] * PAIRS, 24)
    assert (effect.low_pct, effect.pct, effect.high_pct) == pytest.approx((pct, pct, pct))

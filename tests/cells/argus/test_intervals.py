import math
import random
from collections import Counter

import pytest

from cells.argus.samples import SampleSummary, pooled, share
from cells.argus.statistics.intervals import chance_of_at_least, of_percentile, of_score, student_t


def chance(some, of, each):
    return math.comb(of, some) * each**some * (1 - each) ** (of - some)


@pytest.mark.parametrize(("some", "of", "each"), [(1, 1, 0.3), (3, 10, 0.5), (95, 100, 0.9), (2, 900, 0.001)])
def test_the_binomial_tail_is_the_sum_of_its_terms(some, of, each):
    wanted = sum(chance(more, of, each) for more in range(some, of + 1))
    assert chance_of_at_least(some, of, each) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("freedom", "alpha", "t"),
    [(1, 0.025, 12.706), (11, 0.005, 3.106), (5, 0.0005, 6.869), (10**5, 0.025, 1.96)],
)
def test_students_t_agrees_with_the_tables(freedom, alpha, t):
    assert student_t(freedom, alpha) == pytest.approx(t, abs=1e-3)


@pytest.mark.parametrize(("count", "truth"), [(20, 0.9), (150, 0.99), (150, 0.5)])
def test_a_shares_interval_misses_no_more_often_than_it_says(count, truth):
    intervals = [(chance(n, count, truth), of_score(share(n, count), (0, 1), 0.01)) for n in range(count + 1)]
    assert sum(weight for weight, (low, _) in intervals if low > truth) <= 0.01
    assert sum(weight for weight, (_, high) in intervals if high < truth) <= 0.01


def test_graded_scores_need_fewer_samples_than_zeros_and_ones_and_still_allow_for_rare_zeros():
    graded, binary = (of_score(SampleSummary(0.9, 200, variance), (0, 1), 0.01)[0] for variance in (0, 0.09))
    assert binary < 0.85 < graded <= 0.9 * 0.01 ** (1 / 200)


@pytest.mark.parametrize("zeros", [0.01, 0.05, 0.2])
def test_the_interval_of_graded_scores_with_a_few_zeros_holds_the_truth(zeros):
    noise, misses = random.Random(1), 0
    for _ in range(300):
        scores = [0 if noise.random() < zeros else noise.uniform(4, 5) for _ in range(60)]
        misses += of_score(pooled(SampleSummary(x, 1) for x in scores), (0, 5), 0.05)[0] > 4.5 * (1 - zeros)
    assert misses <= 15


def test_a_percentile_lies_between_the_order_statistics_that_the_tables_give():
    def ranks(count):
        return SampleSummary(0, count, histogram=Counter(range(1, count + 1)))

    assert of_percentile(ranks(100), 0.5, 0.025) == (40, 61)
    assert of_percentile(ranks(58), 0.95, 0.05)[1] == math.inf
    assert of_percentile(ranks(59), 0.95, 0.05)[1] == 59

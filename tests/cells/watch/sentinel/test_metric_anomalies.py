import math
import random

import pytest

from cells.watch.sentinel.metric_anomalies import HISTORY, PAGES, SeriesJudge


def daily(count):
    dice = random.Random(3)
    return [50 + 20 * math.sin(n / 288 * math.tau) + dice.gauss(0, 1) for n in range(count)]


def flagged(values):
    judge = SeriesJudge("table", "load")
    return [n for n, value in enumerate(values) if judge.judge(n, 300.0 * n, value)]


def test_a_steady_rhythm_is_quiet():
    assert flagged(daily(3000)) == []
    assert flagged([7.0] * 500) == []


def test_a_spike_is_flagged_where_it_is_but_not_the_second_time():
    values = daily(3000)
    values[1500] = values[1500 + 3 * 288] = 140
    assert flagged(values) == [1500]


def test_a_usual_value_at_an_unusual_time_of_day_is_flagged():
    values = daily(2500)
    peak = 7 * 288 + 72
    values[peak - 72 : peak + 72] = [100 - each for each in values[peak - 72 : peak + 72]]
    assert peak - 72 < flagged(values)[0] < peak


@pytest.mark.parametrize("wild", [1e308, -1e308, 5e-324])
def test_extreme_values_overflow_nothing(wild):
    assert flagged([1.0] * 300 + [wild] * 30) == [300]


def test_a_judge_restored_from_its_pages_gives_the_same_flags_in_bounded_space():
    values = daily(HISTORY + 700)
    values[HISTORY + 300] = 200
    pages, found, judge = {}, [], SeriesJudge("table", "load")
    for n, value in enumerate(values):
        if n % 64 in (0, 1):
            judge = SeriesJudge("table", "load", pages.values())
        found += [n] if judge.judge(n, 300.0 * n, value) else []
        place, pages[place] = judge.last_page()
    assert found == flagged(values) == [HISTORY + 300]
    assert len(pages) == PAGES

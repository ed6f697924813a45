import math

from hypothesis import given, settings
from hypothesis import strategies as st

from colony.page import Chart, Period, Series
from colony.server.plot import plot_of, runs_of


def test_the_axis_has_round_values_from_zero():
    plot = plot_of(Chart("", [Series("", [(0, 0.5), (10, 0.93)])], [Period(5, 10, "kept")], [("gate", 0.9)]))
    assert [label for _, label in plot.ticks] == ["0", "0.25", "0.5", "0.75", "1"]
    assert (plot.lines, plot.levels) == ([[(0, 50), (100, 7)]], [(10, "gate")])
    assert plot.periods[0][:2] == (50, 50)


def test_a_line_is_broken_where_readings_are_missing():
    line = [(x, 50) for x in (0, 1, 2, 3, 60, 99, 100)]
    assert runs_of(line) == [line[:4], line[4:5], line[5:]]
    assert (runs_of([]), runs_of(line[:1])) == ([], [line[:1]])


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.tuples(st.floats(0, 2e9), st.floats()), max_size=5))
def test_every_point_lies_within_the_chart(points):
    [line] = plot_of(Chart("", [Series("", points)])).lines
    assert len(line) == sum(math.isfinite(value) for _, value in points)
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in line)

import pytest

from cells.argus.charter_schema import Charter, Goal
from cells.argus.messages import Baseline, Case, Cycle, GoalReading
from cells.argus.metrics import Prices
from cells.argus.mutator.rehearsal import RehearsalResult
from colony.views import Rehearsal


def rehearsed(gate, pairs):
    """A pair is the old score and the new. None is a failure."""

    def turn(score):
        return Rehearsal(
            {} if score is None else {"/w": {"ok": score}}, 1, 1, 10, 10, None if score is not None else "x"
        )

    goal = Goal(id="g", metric="latency_mean", direction="lower", quality_gate=gate)
    baseline = Baseline(GoalReading("g", "/w", goal.metric, 1, 100), 0, Prices())
    return RehearsalResult(
        Case(Cycle(1), 0, Charter(goals=[goal]), goal, baseline, {}), [(turn(a), turn(b)) for a, b in pairs]
    )


@pytest.mark.parametrize(
    ("gate", "pairs", "is_dropped"),
    [
        ("score.ok >= 0.95 * baseline", [(1, 0)] * 9 + [(0, 0)] * 3 + [(1, 1)] * 20, True),
        ("score.ok >= 0.95 * baseline", [(1, 0)] * 9 + [(0, 1)] * 3 + [(1, 1)] * 20, False),
        ("score.ok >= 0.95 * baseline", [(1, 0)] * 3 + [(1, 1)] * 29, False),
        ("score.ok >= 0.7 * baseline", [(1, 0)] * 9 + [(1, 1)] * 23, False),
        ("score.ok >= 0.9", [(1, 0)] * 9 + [(1, 1)] * 23, True),
        ("score.ok >= 0.9", [(0, 0)] * 32, False),
        ("", [(1, None)] * 8, True),
        ("", [(None, None)] * 8, False),
    ],
)
def test_it_drops_only_what_is_clearly_worse(gate, pairs, is_dropped):
    assert bool(rehearsed(gate, pairs).why_worse()) == is_dropped

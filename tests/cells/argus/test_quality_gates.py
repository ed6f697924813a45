import pytest

from cells.argus.charter_schema import Charter
from cells.argus.quality_gates import parse_gates


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("0.98 * baseline", 0.49),
        ("98%*Baseline", 0.49),
        ("baseline * 0.98", 0.49),
        ("baseline", 0.5),
        ("baseline - 0.02", 0.48),
        ("baseline-2 %", 0.48),
        ("0.5 * baseline + 1%", 0.26),
        ("0.9", 0.9),
    ],
)
def test_a_limit_may_follow_the_baseline(text, limit):
    [gate] = parse_gates(f"score.correct of grader >= {text}")
    assert (gate.cell, gate.limit(0.5)) == ("grader", pytest.approx(limit))
    assert parse_gates(str(gate)) == [gate]


def test_a_relative_gate_and_a_floor_go_together_and_two_opposite_ones_do_not():
    assert len(parse_gates("score.x >= 0.98 * baseline and score.x <= 0.5")) == 2
    with pytest.raises(ValueError, match="can never both hold"):
        parse_gates("cost >= 2 * baseline and cost <= baseline")


@pytest.mark.parametrize(
    ("metric", "rule", "fault"),
    [
        ("cost", {"draft": True}, "add a goal whose metric is a score"),
        ("score.x", {"draft": True, "choices": ["a"]}, "a draft is free text"),
        ("score.x", {"draft": True, "param": "model"}, "list the models as choices"),
        ("score.x", {"needs_approval": False}, "only drafts need approval"),
    ],
)
def test_a_rule_on_drafts_that_could_do_nothing_is_refused(metric, rule, fault):
    goal = {"id": "g", "metric": metric, "direction": "higher"}
    with pytest.raises(ValueError, match=fault):
        Charter.model_validate({"goals": [goal], "rules": [{"param": "system"} | rule]})

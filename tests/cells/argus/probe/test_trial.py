import pytest

from cells.argus.charter.model import Goal
from cells.argus.messages import Baseline, Change, Reading, Trial
from cells.argus.metrics import Prices, Sample
from cells.argus.probe.trial import PAIRS, Block, conclude, harm


def trial(fault_rate=0.0):
    goal = Goal(id="g", metric="tokens", direction="lower", quality_gate="score.ok >= 0.9")
    baseline = Baseline(Reading("g", "/w", "tokens", 10, 100), fault_rate, Prices())
    return Trial(1, goal, Change("/w", "n", 2, 1), baseline, 0)


def block(new, gate, faults=0.0):
    return Block(new, Sample(5 if new else 10, 100), [gate], Sample(faults, 100))


@pytest.mark.parametrize(
    ("gate", "reason"),
    [(Sample(1, 1), "improved"), (Sample(0.8, 1), "quality_gate"), (Sample(), "gate_unmeasured")],
)
def test_a_gain_is_kept_only_if_the_gate_was_seen_to_hold(gate, reason):
    verdict = conclude(trial(), [block(False, Sample(0, 9)), block(True, gate)] * PAIRS)
    assert (verdict.keep, verdict.finding.reason) == (reason == "improved", reason)


def test_a_few_bad_samples_do_not_blow_a_gate_in_mid_trial():
    assert harm(trial(), [block(True, Sample(0, 19))]) is None
    assert harm(trial(), [block(True, Sample(0, 20))]).reason == "quality_gate"


@pytest.mark.parametrize(
    ("usual", "now", "harmed"), [(0, 0.01, True), (0.05, 0.08, False), (0.05, 0.3, True)]
)
def test_failures_count_as_harm_when_the_cells_record_does_not_explain_them(usual, now, harmed):
    assert bool(harm(trial(usual), [block(True, Sample(1, 9), now)])) == harmed

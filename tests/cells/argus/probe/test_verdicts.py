import pytest
from msgspec.structs import replace

from benchmarks.argus.simulated_traffic import World, by_rules
from cells.argus.charter_schema import Goal
from cells.argus.messages import Baseline, GoalReading, ParamChange, Trial
from cells.argus.metrics import Prices
from cells.argus.probe.trial import TrialProgress
from cells.argus.probe.verdicts import ArmTotals, PeriodMeasurement, conclude, harm
from cells.argus.samples import SampleSummary, share
from cells.argus.statistics.trial_plan import BLOCKS, PAIRS, TrialPlan

PLAN = TrialPlan(4)


def trial(gate="score.ok >= 0.9", fault_rate=0.0, before=()):
    goal = Goal(id="g", metric="tokens", direction="lower", quality_gate=gate)
    baseline = Baseline(GoalReading("g", "/w", "tokens", 10, 1000), fault_rate, Prices(), 1000, list(before))
    return Trial(1, goal, ParamChange("/w", "n", 2, 1), baseline, 4 * goal.window)


def pair(old, new, faults=0):
    return PeriodMeasurement(SampleSummary(10, 100), [old], share(0, 100)), PeriodMeasurement(
        SampleSummary(5, 100), [new], share(faults, 100)
    )


def concluded(gate, pairs):
    return conclude(trial(gate), PLAN, pairs, last=True)


def harm_of(asked, old, new, faults=None):
    empty, faults = ArmTotals.before(asked), faults or share(0, 10)
    arms = (
        empty.plus(PeriodMeasurement(SampleSummary(), [gate], x))
        for gate, x in ((old, SampleSummary()), (new, faults))
    )
    verdict = harm(asked, PLAN, *arms)
    return verdict and verdict.finding.reason


@pytest.mark.parametrize(
    ("gate", "old", "new", "reason"),
    [
        ("score.ok >= 0.9", share(1, 1), share(1, 1), "gate_undecided"),
        ("score.ok >= 0.9", share(95, 100), share(95, 100), "improved"),
        ("score.ok >= 0.9", share(95, 100), share(91, 100), "gate_undecided"),
        ("score.ok >= 0.9", share(95, 100), share(85, 100), "quality_gate"),
        ("score.ok >= 0.9", share(85, 100), share(85, 100), "gate_failing"),
        ("score.ok >= 0.9", share(95, 100), SampleSummary(), "gate_unmeasured"),
        ("score.ok >= 0.98 * baseline", share(99, 100), share(91, 100), "quality_gate"),
        ("score.ok >= 0.98 * baseline", share(600, 1000), share(610, 1000), "improved"),
        ("score.ok >= 0.98 * baseline", SampleSummary(), share(100, 100), "gate_unmeasured"),
        ("error_rate <= 1%", share(0, 40), share(0, 40), "gate_undecided"),
        ("error_rate <= 1%", share(0, 50), share(0, 50), "improved"),
        ("latency_mean <= 1.2 * baseline", SampleSummary(1, 9), SampleSummary(1.1, 9), "improved"),
        ("latency_mean <= 1.2 * baseline", SampleSummary(1, 9), SampleSummary(1.3, 9), "quality_gate"),
    ],
)
def test_a_gain_is_kept_only_on_evidence_that_the_gate_holds(gate, old, new, reason):
    verdict = concluded(gate, [pair(old, new)] * PAIRS)
    assert (verdict.keep, verdict.finding.reason) == (reason == "improved", reason)


def test_a_fall_within_the_gate_is_on_the_receipt():
    verdict = concluded("score.ok >= 0.9", [pair(share(990, 1000), share(920, 1000))] * PAIRS)
    assert verdict.keep
    assert "held: 0.92 (0.913 to 0.927) over 12,000 samples, and 0.99 under the old" in verdict.finding.detail


def test_the_samples_that_it_asks_for_are_enough_and_not_far_more():
    def at(times):
        return concluded("score.ok >= 0.9", [pair(share(1, 1), share(23 * times, 25 * times))] * PAIRS)

    needed = at(1).gates[0].needed
    assert (at(-(-needed // 300)).keep, at(int(0.8 * needed / 300)).keep) == (True, False)


def test_wrong_answers_that_come_in_a_burst_count_as_fewer_samples():
    even = [pair(share(1, 1), share(95, 100))] * PAIRS
    burst = [pair(share(1, 1), share(100, 100))] * (PAIRS - 1) + [pair(share(1, 1), share(40, 100))]
    assert [concluded("score.ok >= 0.9", pairs).keep for pairs in (even, burst)] == [True, False]


def test_a_gate_on_a_percentile_is_judged_on_all_turns_and_not_on_each_blocks_percentile():
    def blocks(slow):
        return (
            [pair(SampleSummary(), SampleSummary(1, 20, histogram={1.0: 20 - slow, 9.0: slow}))] * 4 * PAIRS
        )

    assert [concluded("latency_p95 <= 2", blocks(slow)).keep for slow in (0, 1)] == [True, False]


def test_a_trial_that_may_go_on_gives_no_verdict_while_only_its_gate_is_undecided():
    assert conclude(trial(), PLAN, [pair(share(1, 1), share(1, 1))] * PAIRS, last=False) is None


def test_it_takes_evidence_to_revert_in_mid_trial():
    assert harm_of(trial(), share(20, 20), share(16, 20)) is None
    assert harm_of(trial(), SampleSummary(), share(0, 3)) is None
    assert harm_of(trial(), SampleSummary(), share(0, 4)) == "quality_gate"


def test_one_low_score_is_no_evidence_on_a_scale_that_goes_higher():
    asked = trial("score.ok >= 90", before=[SampleSummary(95, 50, 20, (0, 100))])
    assert harm_of(asked, SampleSummary(), SampleSummary(0, 1, 0, (0, 1))) is None


@pytest.mark.parametrize(
    ("usual", "now", "reason"),
    [
        (0, share(1, 100), None),
        (0, share(1, 10), "target_failed"),
        (0.001, share(1, 10), None),
        (0.05, share(8, 100), None),
        (0.05, share(30, 100), "target_failed"),
    ],
)
def test_failures_count_as_harm_when_the_cells_record_does_not_explain_them(usual, now, reason):
    assert harm_of(trial(fault_rate=usual), SampleSummary(), SampleSummary(), now) == reason


def test_a_value_that_failed_on_a_few_messages_where_the_old_failed_on_none_is_not_kept():
    good = share(100, 100)
    pairs = [pair(good, good)] * (PAIRS - 1) + [pair(good, good, faults=4)]
    assert concluded("score.ok >= 0.9", pairs).finding.reason == "target_failed"


@pytest.mark.parametrize("windows", [1.1, 4, 12, 32, 5000])
def test_the_risk_of_a_wrong_keep_over_all_looks_is_one_percent(windows):
    plan = TrialPlan(windows)
    looks = 1 + sum(plan.decides_after(blocks) for blocks in range(1, int(windows * BLOCKS) + 1))
    assert looks * plan.keep_alpha == pytest.approx(0.01)


def test_every_pair_has_both_values_in_random_order():
    orders = [[*map(TrialProgress.begin(trial(), str(n), 0).is_new, range(BLOCKS))] for n in range(200)]
    assert all(order[n] != order[n + 1] for order in orders for n in range(0, BLOCKS, 2))
    assert all(70 < sum(column) < 130 for column in zip(*orders, strict=True))


@pytest.mark.parametrize(
    ("world", "kept"),
    [
        (World("score.correct >= 0.9", 0.93, 0.87, 0.5, turns=120), 0),
        (World("score.correct >= 0.9", 0.96, 0.96, 0.2), 10),
        (World("score.correct >= 0.98 * baseline", 0.99, 0.91, 0.2), 0),
    ],
)
def test_whole_trials_under_noise_and_drift_reach_the_correct_verdict(world, kept):
    assert sum(by_rules(replace(world, seed=seed)).reason == "improved" for seed in range(10)) == kept

"""Decides from a trial's measurements whether to keep or revert the change. No I/O."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct
from msgspec.structs import replace

from cells.argus.messages import Effect, GateResult, ReceiptFinding, Trial, Verdict
from cells.argus.probe.effect import effect_of, in_percent
from cells.argus.quality_gates import GateCondition
from cells.argus.samples import SampleSummary, pooled, share
from cells.argus.statistics.gates import Arm, Comparison, describe_gate_result
from cells.argus.statistics.intervals import chance_of_at_least
from cells.argus.statistics.trial_plan import BLOCKS, FALSE_ALARM_RATE, PAIRS, TrialPlan
from cells.text import figure
from colony.words import counted

_WORSE_ALPHA = FALSE_ALARM_RATE / 2 / BLOCKS


class PeriodMeasurement(Struct, frozen=True):
    """The measurements of one period under one value."""

    metric: SampleSummary
    gates: list[SampleSummary]
    faults: SampleSummary
    dead_letters: int = 0


class ArmTotals(Struct, frozen=True):
    """All measurements so far under one value."""

    metric: Arm
    gates: list[Arm]
    faults: SampleSummary = SampleSummary()

    @classmethod
    def before(cls, trial: Trial) -> "ArmTotals":
        return cls(Arm(), [Arm() for _ in trial.goal.gates])

    def plus(self, part: PeriodMeasurement) -> "ArmTotals":
        gates = [arm.plus(sample) for arm, sample in zip(self.gates, part.gates, strict=True)]
        return ArmTotals(self.metric.plus(part.metric), gates, pooled([self.faults, part.faults]))

    def plus_faults(self, faults: SampleSummary) -> "ArmTotals":
        return replace(self, faults=pooled([self.faults, faults]))


def harm(trial: Trial, plan: TrialPlan, old: ArmTotals, new: ArmTotals) -> Verdict | None:
    """Return a verdict on significant evidence that the new value causes failures or breaks the gate."""
    finding = _more_faults(trial, old.faults, new.faults, plan.harm_alpha)
    comparisons = [
        Comparison(gate, old_arm.on_the_scale_of(before), new_arm)
        for (gate, before), old_arm, new_arm in zip(_gates(trial), old.gates, new.gates, strict=True)
    ]
    if not finding and not any(
        x.seems_to_fail and x.result(plan.harm_alpha).state == "fails" for x in comparisons
    ):
        return None
    results = [each.result(plan.harm_alpha) for each in comparisons]
    finding = finding or _gate_failure(comparisons, results)
    return (
        Verdict(trial.number, False, finding, _effect_so_far(trial, old, new), results) if finding else None
    )


def is_worse(trial: Trial, old: ArmTotals, new: ArmTotals) -> Verdict | None:
    """Return a verdict if the goal's own metric is clearly worse under the new value."""
    effect = _effect_so_far(trial, old, new)
    if effect and _gains(trial, effect)[1] < 0:
        return Verdict(
            trial.number,
            False,
            ReceiptFinding("worse", f"{_describe_effect(effect)}, so it stopped early"),
            effect,
        )
    return None


def conclude(
    trial: Trial, plan: TrialPlan, pairs: Sequence[tuple[PeriodMeasurement, PeriodMeasurement]], *, last: bool
) -> Verdict | None:
    """Return a verdict, or None if only the gate is undecided and the trial may go on. A pair is (old, new).

    The metric is tested on the first 12 pairs alone, so that a longer trial adds no false positives.
    """
    old, new = ([pair[side].metric.value or 0.0 for pair in pairs[:PAIRS]] for side in (0, 1))
    effect = effect_of(
        trial.goal.metric, old, new, sum(x.metric.count for pair in pairs[:PAIRS] for x in pair)
    )
    comparisons = [
        Comparison.of_pairs(gate, [(a.gates[number], b.gates[number]) for a, b in pairs], before)
        for number, (gate, before) in enumerate(_gates(trial))
    ]
    results = [each.result(plan.keep_alpha) for each in comparisons]
    finding = _gate_failure(comparisons, results) or _why_no_gain(trial, effect)
    if not finding and any(result.state != "holds" for result in results):
        if not last:
            return None
        results = [
            replace(result, needed=each.needed(plan.keep_alpha)) if result.state == "undecided" else result
            for each, result in zip(comparisons, results, strict=True)
        ]
        finding = _undecided(effect, [result for result in results if result.state != "holds"])
    faults = (pooled(pair[side].faults for pair in pairs) for side in (0, 1))
    finding = finding or _more_faults(trial, next(faults), next(faults), FALSE_ALARM_RATE)
    if finding:
        return Verdict(trial.number, False, finding, effect, results)
    improved = ReceiptFinding(
        "improved", "; ".join([_describe_effect(effect), *map(describe_gate_result, results)])
    )
    return Verdict(trial.number, True, improved, effect, results)


def _gates(trial: Trial) -> list[tuple[GateCondition, SampleSummary]]:
    """Return each condition with its samples from before the trial."""
    gates = trial.goal.gates
    return [
        (gate, before or SampleSummary()) for gate, before in zip_longest(gates, trial.baseline.gates) if gate
    ]


def _more_faults(trial: Trial, old: SampleSummary, new: SampleSummary, alpha: float) -> ReceiptFinding | None:
    """A binomial test: if the new value made no difference, its share of faults would match its attempts."""
    attempts = trial.baseline.attempts
    usual = pooled([old, share(round(trial.baseline.fault_rate * attempts), attempts)])
    seen, others = (round((x.value or 0) * x.count) for x in (new, usual))
    if not others:  # Only the first few faults are then looked at, and waiting for more may lose messages.
        alpha = max(alpha, FALSE_ALARM_RATE / 2)
    if not seen or chance_of_at_least(seen, seen + others, new.count / (new.count + usual.count)) > alpha:
        return None
    why = f"{trial.change.cell} failed on {counted(seen, 'message')} of {new.count:,} under the new value"
    return ReceiptFinding("target_failed", f"{why}, and on {others:,} of {usual.count:,} under the old")


def _gate_failure(comparisons: Sequence[Comparison], results: Sequence[GateResult]) -> ReceiptFinding | None:
    failed = [
        (each, result) for each, result in zip(comparisons, results, strict=True) if result.state == "fails"
    ]
    for each, result in failed:
        if (
            each.gate.factor
            or Comparison(each.gate, each.new, each.old).result(FALSE_ALARM_RATE).state != "fails"
        ):
            return ReceiptFinding("quality_gate", describe_gate_result(result))
    return (
        ReceiptFinding("gate_failing", f"{describe_gate_result(failed[0][1])}, which fails it too")
        if failed
        else None
    )


def _undecided(effect: Effect, results: Sequence[GateResult]) -> ReceiptFinding:
    reason = "gate_unmeasured" if any(x.state == "unmeasured" for x in results) else "gate_undecided"
    return ReceiptFinding(
        reason, f"{_describe_effect(effect)}, but {'; '.join(map(describe_gate_result, results))}"
    )


def _why_no_gain(trial: Trial, effect: Effect) -> ReceiptFinding | None:
    """The whole interval must be a gain, and the estimate a large enough one."""
    (least, most), wanted = _gains(trial, effect), trial.goal.min_delta_pct
    if most < 0:
        return ReceiptFinding("worse", _describe_effect(effect))
    if least <= 0:
        return ReceiptFinding("no_effect", f"{_describe_effect(effect)}, which may be chance")
    gain = -effect.pct if trial.goal.direction == "lower" else effect.pct
    if gain < wanted and not math.isclose(gain, wanted):
        return ReceiptFinding("gain_too_small", f"{_describe_effect(effect)}, short of {wanted:g}%")
    return None


def _gains(trial: Trial, effect: Effect) -> tuple[float, float]:
    """Return the least and the most that the goal has gained."""
    return (
        (-effect.high_pct, -effect.low_pct)
        if trial.goal.direction == "lower"
        else (effect.low_pct, effect.high_pct)
    )


def _effect_so_far(trial: Trial, old: ArmTotals, new: ArmTotals) -> Effect | None:
    metric = trial.goal.metric
    found = Comparison(
        GateCondition(trial.goal.metric_name, None, "<=", 0, 1), old.metric, new.metric
    ).result(_WORSE_ALPHA)
    if found.old is None or found.new is None or found.low is None or found.high is None:
        return None
    samples, shift = old.metric.samples.count + found.samples, (found.low - found.old, found.high - found.old)
    return in_percent(metric, found.old, found.new, shift, 1 - 2 * _WORSE_ALPHA, samples)


def _describe_effect(effect: Effect) -> str:
    if not effect.old:  # There is no percentage of nothing.
        return f"{effect.metric} went from 0 to {figure(effect.new)} ({counted(effect.samples, 'sample')})"
    return (
        f"{effect.metric} went from {figure(effect.old)} to {figure(effect.new)}: {effect.pct:+.1f}% "
        f"({100 * effect.confidence:.3g}% interval {effect.low_pct:+.1f}% to {effect.high_pct:+.1f}%, "
        f"{counted(effect.samples, 'sample')})"
    )

"""Which cells a goal is about, and whether each is ready for a trial. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from cells.argus.charter_schema import Charter, Goal
from cells.argus.messages import GoalReading, ReceiptFinding
from cells.argus.quality_gates import GateCondition
from cells.argus.receipts.formatting import metric_label
from cells.argus.samples import SampleSummary
from cells.argus.statistics.gates import fewest_samples
from cells.argus.statistics.trial_plan import MOST_WINDOWS, TrialPlan, samples_needed
from cells.text import figure, hint
from colony.words import counted

MAX_CELLS_PER_GOAL = 32


def subjects(goal: Goal, measurable: Collection[str], wired: Collection[str]) -> list[str] | ReceiptFinding:
    """Return the cells to read for a goal, or why there are none."""
    for path in goal.cells_named:
        if path not in measurable:
            return ReceiptFinding("no_such_cell", f"{goal.id}: there is no cell at {path} outside argus")
    if goal.cell:
        return [goal.cell]
    if goal.direction == "observe" and goal.metric_cell:
        return [goal.metric_cell]
    cells = sorted(measurable if goal.direction == "observe" else wired)
    if len(cells) > MAX_CELLS_PER_GOAL:
        why = f"{len(cells):,} cells fit, and a goal reads at most {MAX_CELLS_PER_GOAL}; name its cell"
        return ReceiptFinding("too_many_cells", f"{goal.id}: {why}")
    if cells:
        return cells
    if goal.direction == "observe":
        return ReceiptFinding("no_such_cell", f"{goal.id}: there is no cell outside argus")
    return ReceiptFinding("no_edge", f"{goal.id}: no edge leads from argus to a cell with tunable params")


def why_too_few(goal: Goal, reading: GoalReading) -> ReceiptFinding | None:
    if reading.samples >= (needed := samples_needed(goal)):
        return None
    has = f"{goal.metric_cell or reading.cell} has {counted(reading.samples, 'sample')} of {goal.metric_name}"
    return ReceiptFinding("too_few_samples", f"{goal.id}: {has}, and needs {needed:,}")


def why_not_ready(
    goal: Goal, reading: GoalReading, gates: Sequence[SampleSummary], wired: Collection[str]
) -> ReceiptFinding | None:
    """Say why no trial should begin. A gate that already fails cannot detect harm from a new value."""
    if reading.cell not in wired:
        why = f"no edge leads from argus to {reading.cell}, or it has no tunable params"
        return ReceiptFinding("no_edge", f"{goal.id}: {why}")
    if too_few := why_too_few(goal, reading):
        return too_few
    for gate, sample in zip(goal.gates, gates, strict=True):
        if finding := why_gate_is_unfit(gate, sample):
            return ReceiptFinding(finding.reason, f"{goal.id}: {finding.detail}")
    return None


def why_gate_is_unfit(gate: GateCondition, present: SampleSummary) -> ReceiptFinding | None:
    if present.value is None:
        return ReceiptFinding("gate_unmeasured", f"nothing in the window measures the gate {gate}")
    if not gate.factor and not gate.holds(present.value):
        return ReceiptFinding(
            "gate_failing", f"the gate {gate} fails before any change, at {figure(present.value)}"
        )
    if gate.factor not in (0, 1) and not gate.offset and present.value <= 0:
        why = f"{gate} leaves no room, since the baseline is {figure(present.value)}"
        fix = f"write 'baseline {'-' if gate.is_floor else '+'} 0.01', with a margin that you can accept"
        return ReceiptFinding("gate_unprovable", f"{why}; {fix}")
    # A relative limit may exceed 1 (twice a rate of 0.6), but a constant of 1 or more is a mistake.
    if present.scale == (0, 1) and abs(gate.offset) >= 1 and gate.holds(not gate.is_floor, present.value):
        why = f"{gate} cannot fail, since every {gate.metric} so far is from 0 to 1"
        return ReceiptFinding("gate_cannot_fail", f"{why}; write a share as 0.02 or 2%")
    return None


def unmatched_rules(charter: Charter, params: Mapping[str, Collection[str]]) -> list[str]:
    """Say which rules name no tunable param. `params` has the tunable params of each wired cell."""
    found = []
    for rule in charter.rules:
        known = sorted(
            {name for cell, names in params.items() if rule.cell in (None, cell) for name in names}
        )
        if known and rule.param not in known:
            why = "names no tunable param, or one that holds the value of a ${VAR}"
            found.append(f"the rule for {rule.param!r} {why}; {hint(rule.param, known)}")
    return found


def why_gate_is_unprovable(
    goal: Goal, gates: Sequence[SampleSummary], seconds: float, trial_seconds: float
) -> ReceiptFinding | None:
    """Say why no trial could show the gate to hold, if traffic stays at `gates` samples per `seconds`."""
    plan = TrialPlan(trial_seconds / goal.window)
    for gate, sample in zip(goal.gates, gates, strict=True):
        needed = fewest_samples(gate, sample, plan.keep_alpha)
        if needed is None:
            why = f"no number of samples could show that {gate} holds, from {figure(sample.value or 0)}"
            fix = "leave it some room, as in 'score.correct >= 0.99' or 'error_rate <= baseline + 0.5%'"
            return ReceiptFinding("gate_unprovable", f"{goal.id}: {why}; {fix}")
        expected = round(sample.count / seconds * min(plan.windows, MOST_WINDOWS) * goal.window / 2)
        if 2 * expected < needed:  # The traffic may well double.
            why = f"to show that {gate} holds would take {needed:,} samples of the new value or more"
            fix = "raise trial_minutes or window_minutes, or loosen the gate"
            return ReceiptFinding(
                "too_few_samples", f"{goal.id}: {why}, and a trial would get about {expected:,}; {fix}"
            )
    return None


def describe_reading(reading: GoalReading) -> str:
    value = "unmeasured" if reading.value is None else figure(reading.value)
    return (
        f"{metric_label(reading.metric, reading.cell)} is {value} over {counted(reading.samples, 'sample')}"
    )


def join_sentences(sentences: list[str], most: int = 4) -> str:
    rest = len(sentences) - most
    return "; ".join(sentences[:most]) + (f"; and {rest:,} more" if rest > 0 else "")

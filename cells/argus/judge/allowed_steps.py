"""The values that a param may move to, and the steps that a model may choose among. No I/O."""

import math
from collections.abc import Iterable, Sequence

from cells.argus.charter_schema import Rule, Value
from cells.argus.judge.past_trials import (
    HARMFUL_REASONS,
    PastTrial,
    direction_of,
    goes_as_far,
    settings_of,
    trials_of,
)
from cells.argus.messages import Case, ParamChange
from cells.argus.mutator.change_validation import is_number, largest_step, same, why_outside
from cells.argus.receipts.chain import ArgusReceipt

MAX_STEPS = 32


def steps_for(case: Case, earlier: Sequence[ArgusReceipt]) -> list[ParamChange]:
    """Return the full and the half step each way for every param, except those that `earlier` rules out."""
    cell, trials, steps = case.baseline.reading.cell, trials_of(case, earlier), []
    for param, present in settings_of(case).items():
        if rule := case.charter.rule(cell, param):
            values = rule.choices
            if is_number(present) and not values:
                values = [moved(rule, present, share) for share in (-1, -0.5, 0.5, 1)]
            steps += [ParamChange(cell, param, present, value) for value in allowed(rule, present, values)]
    return [step for step in steps if not any(_rules_out(trial, step) for trial in trials)][:MAX_STEPS]


def moved(rule: Rule, present: float, share: float) -> float:
    """Return the value after a share of the largest step, or the bound if that comes first."""
    value = present + share * largest_step(rule, present)
    value = value if rule.min is None else max(value, rule.min)
    value = value if rule.max is None else min(value, rule.max)
    if isinstance(present, int) and math.isfinite(value):
        return present + int(value - present)  # Towards the present value, to stay within the step.
    return float(f"{value:.12g}")


def allowed(rule: Rule, present: Value, values: Iterable[Value]) -> list[Value]:
    """Return the values that the mutator would accept, without duplicates."""
    distinct = {(value, isinstance(value, bool)): value for value in values}.values()
    return [value for value in distinct if not (same(value, present) or why_outside(rule, present, value))]


def _rules_out(trial: PastTrial, step: ParamChange) -> bool:
    receipt = trial.receipt
    tried = trial.change_of(step.param)
    # A failed joint step does not show which of its params was the cause.
    if tried is None or (receipt.also and not trial.kept):
        return False
    onward = direction_of(step.old, step.new) * direction_of(tried.old, tried.new)
    if trial.kept:  # Going back would undo a proven gain.
        return same(step.old, tried.new) and (same(step.new, tried.old) or onward < 0)
    if receipt.reason in HARMFUL_REASONS:
        # A gate may well hold at half the step, but a worse metric is unlikely to become better.
        worse = receipt.reason == "worse" and direction_of(tried.old, step.new) == direction_of(
            tried.old, tried.new
        )
        return same(step.new, tried.new) or (onward > 0 and (worse or goes_as_far(step.new, tried)))
    return same(tried.old, step.old) and same(tried.new, step.new)

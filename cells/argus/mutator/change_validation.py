"""Checks a change against the charter's goals and rules. No I/O."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from cells.argus.charter_schema import DEFAULT_STEP_PCT, Charter, Goal, Rule, Value
from cells.argus.messages import ParamChange, PromptDraft, ReceiptFinding
from cells.text import hint, literal


def is_number(value: object) -> TypeGuard[int | float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def same(one: object, other: object) -> bool:
    """As `==`, except that true is not 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def largest_step(rule: Rule, present: float) -> float:
    if rule.max_step is not None and rule.max_step_pct is None:
        return rule.max_step
    return min(rule.max_step or math.inf, abs(present) * (rule.max_step_pct or DEFAULT_STEP_PCT) / 100)


def why_outside(rule: Rule, present: Value | None, new: Value) -> ReceiptFinding | None:
    if rule.draft:
        if isinstance(present, str) and isinstance(new, str) and len(new) <= rule.max_length:
            return None
        return ReceiptFinding(
            "out_of_bounds", f"{rule.param} may only be text of up to {rule.max_length:,} characters"
        )
    if rule.choices:
        if any(same(new, choice) for choice in rule.choices):
            return None
        return ReceiptFinding("out_of_bounds", f"{rule.param} may only be one of {literal(rule.choices)}")
    if not (is_number(present) and is_number(new)):
        return ReceiptFinding("out_of_bounds", f"{rule.param} needs choices to move to a non-numeric value")
    if rule.min is not None and new < rule.min:
        return ReceiptFinding("out_of_bounds", f"{rule.param} may not go below {rule.min:g}")
    if rule.max is not None and new > rule.max:
        return ReceiptFinding("out_of_bounds", f"{rule.param} may not go above {rule.max:g}")
    step, most = abs(new - present), largest_step(rule, present)
    if step > most and not math.isclose(step, most):
        return ReceiptFinding("step_too_large", f"{rule.param} may move by {most:g} at most, not {step:g}")
    return None


def why_refused(
    charter: Charter, goal: Goal, change: ParamChange, params: Mapping[str, Mapping[str, Any]]
) -> ReceiptFinding | None:
    """`params` has the present values of every cell that the mutator has an edge to."""
    cell, param = change.cell, change.param
    if change.old is None:
        return ReceiptFinding("no_revert_plan", "the decision does not say which value to go back to")
    if cell not in params:
        return ReceiptFinding(
            "no_edge", f"no edge leads from argus to {literal(cell)}, or it has no tunable params"
        )
    if param not in params[cell]:
        return ReceiptFinding(
            "not_tunable", f"{literal(param)} is not a tunable param; {hint(param, params[cell])}"
        )
    if not same(change.old, present := params[cell][param]):
        why = f"the plan goes back to {literal(change.old)}, and {param} is {literal(present)}"
        return ReceiptFinding("revert_plan_mismatch", why)
    if same(change.new, present):
        return ReceiptFinding("no_change", f"{param} is {literal(present)} already")
    return why_withdrawn(charter, goal, change)


def why_withdrawn(charter: Charter, goal: Goal, change: ParamChange) -> ReceiptFinding | None:
    """Say why the current charter does not allow a change that was made for `goal`."""
    now = charter.goal(goal.id)
    if now is None or not now.enabled:
        return ReceiptFinding(
            "goal_disabled", f"the operator has {'disabled' if now else 'removed'} {goal.id}"
        )
    if now.model_dump(exclude={"note"}) != goal.model_dump(exclude={"note"}):
        return ReceiptFinding("goal_changed", f"the operator has changed {goal.id}")
    if (rule := charter.rule(change.cell, change.param)) is None:
        return ReceiptFinding("out_of_bounds", f"no rule lets {change.param} of {change.cell} move")
    return why_outside(rule, change.old, change.new)


def needs_approval(charter: Charter, change: ParamChange) -> bool:
    rule = charter.rule(change.cell, change.param)
    return bool(rule and rule.draft and rule.needs_approval)


def draft_of(change: ParamChange, drafts: Iterable[PromptDraft]) -> PromptDraft | None:
    return next((draft for draft in drafts if draft.change == change), None)

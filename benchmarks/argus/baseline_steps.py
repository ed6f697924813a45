"""The baseline of the search benchmark: `steps_for` as of commit d5c2868. Do not improve it."""

from collections.abc import Iterator, Sequence

from cells.argus.charter_schema import Rule, Value
from cells.argus.messages import Case, ParamChange
from cells.argus.mutator.change_validation import is_number, largest_step, same, why_outside
from cells.argus.receipts.chain import ArgusReceipt

MAX_STEPS = 32

# Receipt reasons that are evidence about the tried value. A restart or an operator's edit is not.
_FRUITLESS = {"no_effect", "gain_too_small", "out_of_time", "gate_unmeasured", "target_refused"}
_HARMFUL = {"worse", "quality_gate", "target_failed"}


def steps_for(case: Case, earlier: Sequence[ArgusReceipt]) -> list[ParamChange]:
    """Return the full and the half step each way for every param, except those that `earlier` rules out."""
    cell, steps = case.baseline.reading.cell, []
    for param, present in case.params.items():
        if (rule := case.charter.rule(cell, param)) and isinstance(present, Value):
            for value in dict.fromkeys(_values(rule, present)):
                step = ParamChange(cell, param, present, value)
                if not (same(value, present) or why_outside(rule, present, value)):
                    steps += [] if any(_rules_out(receipt, step) for receipt in earlier) else [step]
    return steps[:MAX_STEPS]


def _values(rule: Rule, present: Value) -> Iterator[Value]:
    if rule.choices or not is_number(present):
        yield from rule.choices
        return
    for share in -1, -0.5, 0.5, 1:
        value = present + share * largest_step(rule, present)
        value = value if rule.min is None else max(value, rule.min)
        value = value if rule.max is None else min(value, rule.max)
        if isinstance(present, int):
            yield present + int(value - present)  # Towards the present value, to stay within the step.
        else:
            yield float(f"{value:.12g}")


def _rules_out(receipt: ArgusReceipt, step: ParamChange) -> bool:
    tried = receipt.change
    if tried is None or (tried.cell, tried.param) != (step.cell, step.param):
        return False
    if receipt.outcome == "kept":  # Going back would undo a proven gain.
        undoes = same(step.new, tried.old) or _way(step.old, step.new) * _way(tried.old, tried.new) < 0
        return same(step.old, tried.new) and undoes
    if receipt.reason in _HARMFUL:  # Further the same way is no safer.
        way = _way(tried.old, tried.new)
        # A gate may well hold at half the step, but a worse metric is unlikely to become better.
        limit = tried.old if receipt.reason == "worse" else tried.new
        further = _way(limit, step.new) * way > 0 and _way(step.old, step.new) * way > 0
        return same(step.new, tried.new) or further
    return receipt.reason in _FRUITLESS and same(tried.old, step.old) and same(tried.new, step.new)


def _way(start: object, end: object) -> int:
    return (end > start) - (end < start) if is_number(start) and is_number(end) else 0

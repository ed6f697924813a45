"""The candidate values that the search considers for one param. No I/O."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from cells.argus.charter_schema import Rule, Value
from cells.argus.judge.allowed_steps import allowed, moved
from cells.argus.judge.past_trials import HARMFUL_REASONS, PastTrial
from cells.argus.mutator.change_validation import is_number

SHARES = (1, 0.5, 0.25)
"""The lengths of a number's moves, as shares of the longest that its rule allows in that direction."""
SHORTEST_SHARE = 0.06


def values_for(rule: Rule, present: Value, trials: Sequence[PastTrial]) -> list[Value]:
    if rule.choices or not is_number(present):
        return allowed(rule, present, rule.choices)
    harmful = [
        tried.new
        for trial in trials
        if trial.receipt.reason in HARMFUL_REASONS - {"worse"} and (tried := trial.change_of(rule.param))
    ]
    values = []
    for sign in -1, 1:
        if not is_number(end := moved(rule, present, sign)) or not (distance := end - present):
            continue
        # Halfway to the nearest value that did harm, to find the threshold by bisection.
        halves = [(value - present) / distance / 2 for value in harmful if is_number(value)]
        nearest = min((share for share in halves if share > 0), default=0)
        for share in [*SHARES, nearest] if SHORTEST_SHARE <= nearest < 1 else SHARES:
            at_bound = share == 1 and end in (rule.min, rule.max)
            values.append(end if at_bound else _rounded(present, share * distance))
    return allowed(rule, present, values)


def _rounded(present: float, move: float) -> float:
    """Return the value after a move, rounded towards `present` so that it has few digits."""
    if isinstance(present, int):
        return present + int(move)
    digit = Decimal(1).scaleb(Decimal(move).adjusted() - 1)
    digits = Decimal(f"{present + move:.12g}") / digit
    return float(digits.to_integral(ROUND_FLOOR if move > 0 else ROUND_CEILING) * digit)

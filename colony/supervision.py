"""What happens after a handler raises. No I/O.

A failure may be the message's fault or the cell's. A message gets a few attempts and is then set aside, so
that it cannot block the mail behind it. A cell that fails many times with no success in between is at fault
itself, and rests with its mail, so that it does not turn a whole queue into dead letters.
"""

from msgspec import Struct


class Supervision(Struct, frozen=True, kw_only=True):
    """A cell's restart budget. Times are in seconds."""

    attempts: int = 3
    """The turns that one message gets before it is a dead letter."""
    backoff: float = 0.05
    """The first wait before a retry. It doubles with each one, up to `rest`."""
    restarts: int = 30
    """The failures in a row after which the cell rests."""
    rest: float = 60.0


class Ruling(Struct, frozen=True):
    give_up: bool
    """The message becomes a dead letter."""
    wait: float
    rest: bool
    """The wait is a rest: the cell's mail is not due, and asks fail at once."""


def backoff(budget: Supervision, failures: int) -> float:
    return min(budget.rest, budget.backoff * 2.0 ** min(failures - 1, 32))


def rule(budget: Supervision, *, attempts: int, failures_in_a_row: int) -> Ruling:
    """Decide on a failure. Both counts include it."""
    give_up = attempts >= budget.attempts
    if failures_in_a_row >= budget.restarts:
        return Ruling(give_up, budget.rest, rest=True)
    return Ruling(give_up, 0.0 if give_up else backoff(budget, attempts), rest=False)

"""Detects that a mind repeats the same action or message. No I/O."""

from msgspec import Struct

from cells.agent.memory.terms import term_overlap, terms
from cells.agent.mind.provenance import digest

MAX_PAST_ACTIONS = 48
_WINDOW = 2 * 86400.0
_SAME_ARGUMENTS_OVERLAP = 0.8
_TOO_OFTEN = 3


class PastAction(Struct, frozen=True, array_like=True):
    at: float
    tool: str
    asked: frozenset[str]
    got: frozenset[str]
    """The digest of the whole result, if there was one. A different result makes it a different action."""


def past_action(now: float, tool: str, arguments: str, result: str) -> PastAction:
    return PastAction(now, tool, terms(arguments[:600]), frozenset([digest(result)] if result else []))


def times_done(done: PastAction, earlier: list[PastAction]) -> int:
    """Reworded arguments count as the same action, but a different result does not."""
    return sum(
        other.tool == done.tool
        and abs(done.at - other.at) < _WINDOW
        and term_overlap(other.asked, done.asked) >= _SAME_ARGUMENTS_OVERLAP
        and other.got == done.got
        for other in earlier
    )


def is_repetition(done: PastAction, earlier: list[PastAction]) -> bool:
    return times_done(done, earlier) + 1 >= _TOO_OFTEN

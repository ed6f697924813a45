"""Noticing that a mind does or says the same thing again and again. No I/O."""

from msgspec import Struct

from cells.agent.memory.terms import likeness, terms

MAX_DEEDS = 48
_WINDOW = 2 * 86400.0
_ALIKE = 0.8
_TOO_OFTEN = 3


class Deed(Struct, frozen=True, array_like=True):
    at: float
    tool: str
    asked: frozenset[str]
    got: frozenset[str]


def deed_of(now: float, tool: str, arguments: str, result: str) -> Deed:
    return Deed(now, tool, terms(arguments[:600]), terms(result[:600]))


def times_done(deed: Deed, earlier: list[Deed]) -> int:
    """Other words for the same request are the same deed. The same request with news in its result is not."""
    return sum(
        other.tool == deed.tool
        and abs(deed.at - other.at) < _WINDOW
        and likeness(other.asked, deed.asked) >= _ALIKE
        and other.got == deed.got
        for other in earlier
    )


def is_a_rut(deed: Deed, earlier: list[Deed]) -> bool:
    return times_done(deed, earlier) + 1 >= _TOO_OFTEN

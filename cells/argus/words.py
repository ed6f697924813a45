"""Values as an operator reads them."""

import difflib
import json
from collections.abc import Iterable


def hint(name: str, known: Iterable[str]) -> str:
    """Return the way out of an unknown name: the likeliest spelling, or else all the names."""
    known = list(known)
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of {', '.join(known)}" if known else "there is none yet"


def figure(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.3g}"


def literal(value: object) -> str:
    """Return a param's value as it is written in a document, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"

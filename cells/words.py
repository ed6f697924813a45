"""Values as an operator reads them."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

from colony.words import closest, counted, printable


def short_line(text: str, limit: int = 400) -> str:
    """Cut text to a length, and make one printable line of it."""
    return printable(text if len(text) <= limit else text[: limit - 3] + "...")


def is_text(name: str) -> bool:
    """A file's name may be bytes that are no UTF-8, which no message can carry."""
    return name.encode(errors="replace").decode() == name


def span(seconds: float) -> str:
    for unit, length in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(round(seconds), "second")


def moment(at: float, zone: tzinfo | None = None) -> str:
    return datetime.fromtimestamp(at, UTC).astimezone(zone).strftime("%Y-%m-%d %H:%M")


def hint(name: str, known: Iterable[str]) -> str:
    """Return the way out of an unknown name: the likeliest spelling, or else all the names."""
    known = list(known)
    if guess := closest(name, known):
        return f"did you mean {guess!r}?"
    return f"use one of {', '.join(known)}" if known else "there is none yet"


def figure(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.3g}"


def literal(value: object) -> str:
    """Return a param's value as it is written in a document, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."

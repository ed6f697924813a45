"""Formatting of values for people, and shortening of text to a limit. No I/O."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

from colony.words import closest, counted, printable

_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def uncoloured(text: str) -> str:
    return _TERMINAL_CODE.sub("", text)


def weigh(text: str) -> int:
    return len(text.encode(errors="replace"))


def clip(text: str, limit: int) -> str:
    """Return at most `limit` bytes of UTF-8, ending in dots if any are missing."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return data.decode()
    return data[: max(limit - 3, 0)].decode(errors="ignore") + "..."[:limit]


def one_line(text: str, limit: int) -> str:
    return clip(short_line(" ".join(uncoloured(text[: 8 * limit]).split()), 8 * limit), limit)


def ago(then: float, now: float) -> str:
    return f"{span(max(now - then, 0))} ago"


def cause(error: BaseException) -> str:
    """Say in a line what went wrong."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OSError) and error.strerror:
        return one_line(f"{error.filename}: {error.strerror}" if error.filename else error.strerror, 300)
    return one_line(str(error) or type(error).__name__, 300)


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
    """Suggest the closest known name, or else list them all."""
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

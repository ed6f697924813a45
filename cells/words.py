"""Values as an operator reads them."""

import difflib
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

# Control characters, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, limit: int = 400) -> str:
    """Return one line that a terminal shows and does not obey."""
    cut = text if len(text) <= limit else text[: limit - 3] + "..."
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], cut)


def is_text(name: str) -> bool:
    """A file's name may be bytes that are no UTF-8, which no message can carry."""
    return name.encode(errors="replace").decode() == name


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float) -> str:
    for unit, length in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(round(seconds), "second")


def moment(at: float, zone: tzinfo | None = None) -> str:
    return datetime.fromtimestamp(at, UTC).astimezone(zone).strftime("%Y-%m-%d %H:%M")


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def hint(name: str, known: Iterable[str]) -> str:
    """Return the way out of an unknown name: the likeliest spelling, or else all the names."""
    known = list(known)
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of {', '.join(known)}" if known else "there is none yet"


def figure(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.3g}"


def literal(value: object) -> str:
    """Return a param's value as it is written in a document, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:77]}..."

"""Formatting for messages, which colony and its shipped cells share. No I/O."""

import difflib
import unicodedata
from collections.abc import Iterable
from itertools import islice

# Each comparison takes tens of microseconds, on the event loop.
_MOST_TO_COMPARE = 256
_LONGEST_NAME = 256
_ORDINARY = "\t\u200c\u200d"
"""A tab, and the joiners that some scripts and emoji need."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_size(size: float, decimals: int = 2) -> str:
    """Write a number of bytes. `decimals` is for GiB."""
    return f"{size / 2**30:,.{decimals}f} GiB" if abs(size) >= 2**30 else f"{size / 2**20:,.1f} MiB"


def printable(text: str) -> str:
    """Escape control codes and invisible marks, so that untrusted text cannot drive a terminal."""
    return text if text.isprintable() else "".join(x if _is_harmless(x) else ascii(x)[1:-1] for x in text)


def _is_harmless(character: str) -> bool:
    # Python's tables may be older than an emoji, which is then unassigned.
    is_unknown_symbol = "\U0001f000" <= character <= "\U0001faff"
    is_space = unicodedata.category(character) == "Zs"
    return character.isprintable() or character in _ORDINARY or is_space or is_unknown_symbol


def closest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that `name` most likely misspells. Among very many there is no guess."""
    folded = {each.casefold(): each for each in islice(known, _MOST_TO_COMPARE + 1)}
    if len(folded) > _MOST_TO_COMPARE or len(name) > _LONGEST_NAME:
        return None
    return next((folded[x] for x in difflib.get_close_matches(name.casefold(), folded, n=1)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return the tail of an error message, or nothing when no known name is close."""
    guess = closest(name, known)
    return "" if guess is None else f"; did you mean {guess!r}?"

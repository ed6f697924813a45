"""Splits a long text into parts that each fit in one message. No I/O."""

from bisect import bisect_left
from collections.abc import Callable


def split(text: str, fits: Callable[[str], bool], most: int, note: Callable[[str], str]) -> list[str]:
    """Return up to `most` parts. If they cannot hold it all, the last ends in a `note` on what is missing."""
    parts: list[str] = []
    while text.strip():
        if len(parts) == most - 1 and not fits(text):
            longest_note = note(text)
            head = _head(text, lambda x: fits(x + longest_note))  # noqa: B023
            return [*parts, head.rstrip() + note(text[len(head) :])]
        head = _head(text, fits) or text[0]
        parts += [head.rstrip()] if head.strip() else []
        text = text[len(head) :]
    return parts


def _head(text: str, fits: Callable[[str], bool]) -> str:
    """Cut at a line's end where there is one in the second half, or else at a space."""
    length = bisect_left(range(1, len(text) + 1), True, key=lambda end: not fits(text[:end]))
    if length == len(text):
        return text
    cuts = (text.rfind(mark, length // 2, length) + 1 for mark in "\n ")
    return text[: next(filter(None, cuts), length)]

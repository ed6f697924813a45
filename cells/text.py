"""Text that has to fit somewhere."""

import re

from cells.words import short_line, span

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

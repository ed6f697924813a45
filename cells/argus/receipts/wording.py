"""Changes and metrics as a person reads them."""

import difflib
import re
from collections.abc import Sequence

from cells.argus.messages import Change
from cells.words import literal


def is_prose(change: Change) -> bool:
    texts = [value for value in (change.old, change.new) if isinstance(value, str)]
    return any(len(text.split()) > 3 or "\n" in text for text in texts)


def moves(changes: Sequence[Change], arrow: str = "->") -> str:
    """Return one line, such as `/worker max_tokens 16 -> 8, think 0 -> 64`."""
    steps = (
        f"{x.param} rewritten" if is_prose(x) else f"{x.param} {literal(x.old)} {arrow} {literal(x.new)}"
        for x in changes
    )
    return f"{changes[0].cell} {', '.join(steps)}" if changes else ""


def difference(change: Change) -> list[str]:
    """Return all of both texts, a sentence to a line, marked as in a diff. Nothing is cut or left out."""
    old, new = (re.split(r"\n|(?<=[.!?]) ", str(text)) if text else [] for text in (change.old, change.new))
    return [line for line in difflib.ndiff(old, new) if not line.startswith("?")]


def whose(metric: str, cell: str | None) -> str:
    return metric if cell is None or " " in metric else f"{metric} of {cell}"

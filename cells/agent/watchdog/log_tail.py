"""Reads the tail of an external agent's log."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cells.text import uncoloured

TAIL_BYTES = 64 << 10


class LogPosition(Struct, frozen=True):
    inode: int
    size: int


class Tail(NamedTuple):
    text: str
    mark: LogPosition
    changed: float


def read_tail(log: str, after: LogPosition | None = None) -> Tail:
    """Return the end of what was written after a mark. In a rotated log that is all of it."""
    path = Path(log).expanduser()
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{log} is no regular file")
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        mark = LogPosition(status.st_ino, status.st_size)
        start = after.size if after and after.inode == mark.inode and after.size <= mark.size else 0
        start = file.seek(max(start, mark.size - TAIL_BYTES))
        text = file.read(mark.size - start).decode("utf-8-sig", "replace")
    return Tail(uncoloured(text), mark, status.st_mtime)

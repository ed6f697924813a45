"""Buffers for `ctx.stream`: pieces of a reply that a caller reads while the turn runs. Never stored."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from colony.ledger.records import OVERHEAD

MAX_PIECE_BYTES = 1 << 20
BUFFER_BYTES = 4 << 20
"""For one message. A reader that falls further behind misses the oldest pieces."""


class Piece(Struct, frozen=True):
    value: Any
    attempt: int
    """When this changes, the turn has begun again, and the pieces before it are void."""
    index: int
    """Its place among the pieces of its attempt, from 0. A gap means that the reader fell behind."""


@dataclass(eq=False, slots=True)
class PieceBuffer:
    """The buffered pieces of one message. Positions count every piece ever added, across attempts."""

    users: int = 0
    """A reference count: its readers, and the turn that writes."""
    attempt: int = 0
    start: int = 0
    """The position at which the latest attempt begins."""
    end: int = 0
    _kept: deque[tuple[Piece, int]] = field(default_factory=deque)
    _bytes: int = 0

    def begin_attempt(self, number: int) -> None:
        """A turn that is replayed after a wait has the same number, and still sends its pieces again."""
        self.attempt, self.start = max(number, self.attempt + 1), self.end

    def add(self, value: Any, size: int) -> None:
        self._kept.append((Piece(value, self.attempt, self.end - self.start), size + OVERHEAD))
        self.end += 1
        self._bytes += size + OVERHEAD
        while self._bytes > BUFFER_BYTES:
            self._bytes -= self._kept.popleft()[1]

    def at(self, position: int) -> tuple[Piece, int]:
        """Return the first piece that is kept from a position before `end`, and the position after it."""
        position = max(position, self.end - len(self._kept))
        return self._kept[position - self.end][0], position + 1


class Streams:
    def __init__(self) -> None:
        self.by_message: dict[int, PieceBuffer] = {}

    @contextmanager
    def using(self, message: int) -> Iterator[PieceBuffer]:
        pieces = self.by_message.setdefault(message, PieceBuffer())
        pieces.users += 1
        try:
            yield pieces
        finally:
            pieces.users -= 1
            if not pieces.users:
                del self.by_message[message]

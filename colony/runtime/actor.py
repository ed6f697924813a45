"""A cell at run time. An idle one is this object and nothing more: no task, no stream."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio

from colony.cell import Cell
from colony.codec import decoder, encode
from colony.kinds import Kind, kind_of
from colony.ledger.records import Letter

if TYPE_CHECKING:
    from colony.runtime.asks import Ask
    from colony.runtime.resources import Held

MAILBOX_WEIGHT = 1 << 20
"""The mail that one cell keeps in memory. The rest waits in the ledger."""

_ABSENT = Kind({}, frozenset(), frozenset(), frozenset(), None, decoder(None), ())


@dataclass(slots=True, eq=False)
class Actor:
    id: int
    path: str
    cell: Cell | None = None
    """None while the cell is removed, or this process cannot build it. Its mail waits."""
    declared: Cell | None = None
    """The cell as its node's params make it, without the overlay."""
    overlay: dict[str, Any] | None = None
    kind: Kind = _ABSENT
    why_dormant: str | None = None
    removed: bool = False

    state: Any = None
    stored_state: bytes | None = None
    """The state after the last whole turn."""

    unread: dict[str, Any] | None = None
    """Stored fields that the state's class does not have. They are kept for a version that does."""

    mailbox: deque[Letter] = field(default_factory=deque)
    """A letter stays at the head until its turn is recorded."""
    mailbox_weight: int = 0
    overflow: int = 0
    """The weight of the mail that is in the ledger alone. While there is any, new mail goes behind it."""

    busy: bool = False
    """In the ready queue or in a turn, so that it is never in either twice."""
    holds: int = 1
    """The reasons for which no turn may start: it has no `cell`, or it rests."""
    paused: bool = False
    """The door is waiting to change it."""
    resting: bool = False
    turn: anyio.CancelScope | None = None
    tasks: tuple[anyio.CancelScope, ...] = ()
    resources: dict[object, Held] | None = None

    # About the letter at the head of the mailbox.
    attempts: int = 0
    unclean_exits: int = 0
    """The times that the process died while that letter was with a model."""
    asks: dict[str, Ask] | None = None

    failures_in_a_row: int = 0

    def become(self, cell: Cell | None) -> None:
        """Take on a cell's behaviour, or none, between turns. The stored state must decode."""
        self.holds += (cell is None) - (self.cell is None)
        self.cell = cell
        self.kind = _ABSENT if cell is None else kind_of(type(cell))
        self.attempts = self.failures_in_a_row = 0
        if self.kind.state and self.stored_state is None:
            self.stored_state = encode(self.kind.state())
        self.roll_back()
        self.unread = None
        if self.kind.state and isinstance(stored := decoder(Any)(self.stored_state or b""), dict):
            known = self.kind.state.__struct_encode_fields__
            self.unread = {name: value for name, value in stored.items() if name not in known} or None

    def roll_back(self) -> None:
        self.state = self.kind.decode_state(self.stored_state or b"") if self.kind.state else None

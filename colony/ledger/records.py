"""What a segment holds. The order of these fields is part of the file format: only ever append to it."""

from enum import StrEnum

from msgspec import Struct

from colony.messages import Envelope, HeaderValue

NOBODY = 0
"""The `cell` of a letter that had nowhere to go."""

OVERHEAD = 256
"""About what a letter or a turn takes in memory besides a body, in bytes."""


class Letter(Struct, array_like=True, gc=False):
    """An envelope with its encoded body."""

    id: int
    trace: int
    parent: int | None
    at: float
    sender: str | None
    target: str
    cell: int
    ttl: int
    route: str
    body: bytes
    context: dict[str, HeaderValue] | None = None
    hop: dict[str, HeaderValue] | None = None
    after_commit: bool = False
    """Its turn may not start before the letter itself is on disk."""

    def envelope(self) -> Envelope:
        context, hop = dict(self.context or {}), {**(self.hop or {}), "route": self.route}
        return Envelope(self.id, self.trace, self.parent, self.sender, self.target, self.ttl, context, hop)


class Turn(Struct, array_like=True, gc=False):
    """A letter handled."""

    letter: int
    trace: int
    cell: int
    at: float
    seconds: float
    upkeep: bool = False


class Dead(StrEnum):
    """Why a letter was not handled. The list only ever grows."""

    NO_ROUTE = "no_route"
    NO_SUCH_CELL = "no_such_cell"
    NO_HANDLER = "no_handler"
    TTL_EXPIRED = "ttl_expired"
    CONDITION_FAILED = "condition_failed"
    UNDECODABLE = "undecodable"
    HANDLER_FAILED = "handler_failed"
    PROCESS_DIED = "process_died"
    CELL_REMOVED = "cell_removed"
    CELL_RESTING = "cell_resting"
    ASK_CYCLE = "ask_cycle"
    NOT_CARRIED = "not_carried"

"""What the bridge, its connection and the `remote` cells tell each other.

Those cells handle every message type. So the names of their internal messages begin with an underscore, and
no such type crosses a bridge.
"""

from typing import Any

from msgspec import Struct, field

from cells.liveness.bridge.wire import EmittedPayload, Frame, MessageTicket, ReplyPayload, SendPayload
from colony import Message


class LateReply(Message):
    """The reply to an ask that had timed out."""

    route: str
    """The type of the message that was asked."""
    trace: int
    """The trace in which it was asked."""
    value: Any


class PeerStatus(Struct, frozen=True):
    peer: str
    connected_since: float | None
    """When this bridge connected to its server."""
    heard_at: float | None
    """When a frame last came. A frame is made in a turn, and leaves once that is on disk."""
    staged: int
    retries: int
    trouble: str | None


class AskPeers(Message):
    """The bridge replies with a `PeerStatus` for each peer."""


class _Stage(Message):
    peer: str
    send: SendPayload


class _Back(Message):
    payload: ReplyPayload | EmittedPayload = field(name="cargo")


class _Overdue(Message):
    ticket: MessageTicket
    count: int = 1


class _Collect(Message):
    troubles: dict[str, str | None]
    """Why each of the last frames could not be published, by peer."""


class _Arrived(Message):
    peer: str
    frame: Frame


class _ReceiptDue(Message):
    peer: str


class _Connection(Message):
    trouble: str | None


class _Retry(Message):
    peer: str
    confirmed: int


class _Beat(Message):
    pass


class _CheckHealth(Message):
    pass

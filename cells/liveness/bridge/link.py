"""Exactly-once, in-order delivery to one peer: ids, receipts, the send window and retries. No I/O.

The sender keeps an item until the *peer* confirms that it is on the peer's disk. So the server may lose or
repeat any frame, and its store only means that the two need not be up at the same time. Items are accepted in
order, so the last id is enough to detect every duplicate.
"""

from msgspec import Struct, field

from cells.alerts.alarms import AlarmState
from cells.liveness.bridge.wire import MAX_FRAME_BYTES, FrameHeader, FrameItem
from colony import backoff

MAX_STAGED = 100_000
MAX_STAGED_BYTES = 256 << 20
FIRST_WAIT, LONGEST_WAIT = 2.0, 60.0
RECEIPT_WAIT = 0.05
"""How long a receipt is delayed, so that it can share a frame with a reply."""
_MAX_ITEMS_PER_FRAME = 512
_FRAMES_IN_FLIGHT = 4
_ITEM_OVERHEAD = 32
_MAX_EPOCHS = 4


class PeerLink(Struct):
    # Outward, confirmed <= sent <= last.
    confirmed: int = 0
    sent: int = 0
    last: int = 0
    staged: int = 0
    staged_bytes: int = 0
    largest: int = 0
    """The size of the largest payload since the outbox was last empty."""
    in_flight: int = field(default=0, name="flying")
    """Items sent and not confirmed."""
    retries: int = 0
    """The number of retries since the last receipt."""
    trouble: str | None = None
    # Inward.
    taken: dict[str, int] = {}
    """The last id, by the peer's epoch."""
    heard_at: float | None = None
    owes_receipt: bool = False
    owes_frame: bool = False
    """Whether to send a frame even if there is no item."""
    missed: bool = False

    def has_room(self, payload: bytes) -> bool:
        return self.staged < MAX_STAGED and self.staged_bytes + len(payload) <= MAX_STAGED_BYTES

    def stage(self, payload: bytes, now: float) -> FrameItem:
        # Ids follow the clock, so that a colony restored from a backup does not use any a second time.
        item = FrameItem(max(self.last + 1, int(now * 1e6)), self.last, payload)
        self.last = item.id
        self.staged += 1
        self.staged_bytes += len(payload)
        self.largest = max(self.largest, len(payload))
        return item

    @property
    def items_per_frame(self) -> int:
        return max(1, min(_MAX_ITEMS_PER_FRAME, MAX_FRAME_BYTES // (self.largest + _ITEM_OVERHEAD)))

    @property
    def may_send(self) -> bool:
        """A peer that does not answer gets one frame per retry, and no more."""
        window = 1 if self.retries else _FRAMES_IN_FLIGHT * self.items_per_frame
        return self.sent < self.last and self.in_flight < window

    @property
    def retry_wait(self) -> float:
        return backoff(self.retries + 1, FIRST_WAIT, LONGEST_WAIT)

    def mark_sent(self, epoch: str, items: list[FrameItem]) -> FrameHeader:
        if items:
            self.sent = items[-1].id
            self.in_flight += len(items)
        head = FrameHeader(1, epoch, self.confirmed, dict(self.taken), self.missed)
        self.owes_receipt = self.owes_frame = self.missed = False
        return head

    def confirm(self, item: FrameItem) -> None:
        """Forget the oldest item."""
        self.in_flight -= item.id <= self.sent
        self.confirmed, self.sent = item.id, max(self.sent, item.id)
        self.staged -= 1
        self.staged_bytes -= len(item.payload)
        self.retries = 0
        if not self.staged:
            self.largest = 0

    def rewind(self, *, retry: bool) -> None:
        self.sent, self.in_flight = self.confirmed, 0
        self.retries = self.retries + 1 if retry else 0

    def is_next(self, epoch: str, confirmed: int, item: FrameItem) -> bool:
        """Whether the item is neither a duplicate nor behind a gap."""
        # A colony that has lost its own record resumes from the oldest item that the peer still has.
        return item.after <= max(self.taken.get(epoch, 0), confirmed) < item.id

    def take(self, epoch: str, item: FrameItem) -> None:
        self.taken.pop(epoch, None)
        self.taken[epoch] = item.id
        if len(self.taken) > _MAX_EPOCHS:
            del self.taken[next(iter(self.taken))]


class BridgeState(AlarmState):
    epoch: str = ""
    links: dict[str, PeerLink] = {}
    """A peer that is taken off the list keeps its link, and its items wait for its return."""
    origins: dict[str, str] = {}
    """The `remote` cells that have sent, each with its peer. That peer alone may write back to it."""
    collector: int | None = None
    """The id of the connection's pending ask for frames."""
    connected_since: float | None = None
    trouble: str | None = None

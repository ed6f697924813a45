"""The records that the ledger stores. An array-like Struct's field order is file format: only append."""

from enum import StrEnum, auto

from msgspec import Struct

from colony.messages import Envelope, HeaderValue

NO_CELL = 0
"""The `cell` of a message that has no target."""

OVERHEAD = 256
"""The approximate memory of a message or a turn without a body, in bytes."""

Address = tuple[int, str]
"""An instance: its node's id, and its key, which is empty unless the cell is keyed."""

# The first character of a timer's name says what it is for.
CELL_TIMERS = "=#"
"""The name of a timer that a cell has scheduled begins with one of these."""
WAIT_TIMER = "!"
"""A message's id follows. That message waits for as long as the timer is there."""
EXPIRY_TIMER = "?"
"""An awaited message's id follows."""
LATE_TIMER = "%"
"""A message type follows. A wait for it has timed out, in the turn of the message `last_sent`."""
RETRY_TIMER = "~"
"""Reloads a key that was evicted from memory while it waited for a retry."""


class StoredMessage(Struct, array_like=True, gc=False):
    """An envelope with its encoded body."""

    id: int
    trace: int
    parent: int | None
    at: float
    sender: str | None
    target: str
    cell: int
    """The node that it was sent to. This does not change when the mail moves to a replacement cell."""
    ttl: int
    route: str
    body: bytes
    context: dict[str, HeaderValue] | None = None
    hop: dict[str, HeaderValue] | None = None
    after_commit: bool = False
    """Its turn may not start before the message itself is on disk."""
    type_id: int = 0
    key: str = ""
    keeps_reply: bool = False
    """It has an idempotency key."""

    @property
    def size(self) -> int:
        return OVERHEAD + len(self.body)

    def envelope(self) -> Envelope:
        context, hop = dict(self.context or {}), {**(self.hop or {}), "route": self.route}
        head = self.id, self.trace, self.parent, self.sender, self.target, self.ttl
        return Envelope(*head, context, hop, self.key)


class TurnRecord(Struct, array_like=True, gc=False):
    """The record of one handled message."""

    message: int
    trace: int
    cell: int
    at: float
    seconds: float
    upkeep: bool = False
    """The turn was housekeeping, and is left out of the cell's stats."""
    dropped: bool = False
    """No handler ran: the operator dropped the dead letter."""
    sent: float | None = None
    """When the message was sent. Older files do not have it."""


TurnRow = (
    tuple[int, int, int, float, float, bool]
    | tuple[int, int, int, float, float, bool, bool]
    | tuple[int, int, int, float, float, bool, bool, float]
)
"""A `TurnRecord` as it is written. It has the same encoding, and costs less to make."""


class Attempts(Struct):
    """The retry state of a waiting message. The fields are columns of `mail`."""

    attempts: int = 0
    bugs: int = 0
    """The attempts that failed on a bug."""
    seconds: float = 0.0
    """The time spent on failed attempts, and on the waits between them that are over."""
    not_before: float = 0.0
    wait: float = 0.0
    """The length of its latest wait, which bounds `not_before` if the clock was wrong."""
    cause: str = ""
    stuck_since: float = 0.0
    """Zero until it is reported as stuck."""
    boots: int = 0
    """The number of crashes at which it was next in its mailbox."""
    deaths: int = 0
    """The number of crashes while its turn was the only one running."""


class StepKind(StrEnum):
    STEP = auto()
    MODEL = auto()
    ASK = auto()
    DETACHED_ASK = auto()
    """No turn waits for it, so its `message` is 0. The caller gets the result as an `Answered`."""
    DEFERRED = auto()
    """An ask with an idempotency key that a later turn of its cell will answer. Its `message` is 0."""
    WAIT = auto()
    SETBACK = auto()
    """A call that failed or was cancelled, after which the handler went on. Its result is the error."""
    TIMES = auto()
    """Its result is what `ctx.now` gave before the turn began to wait."""
    SENT = auto()
    """Its result has a hash of each message that the turn sent when it began to wait."""


class StepStatus(StrEnum):
    STARTED = auto()
    """It may or may not have taken effect."""
    FAILED = auto()
    DONE = auto()


class StepRecord(Struct, frozen=True):
    """Something that a message's turn did, kept for its next attempt. The fields are columns of `steps`."""

    message: int
    number: int
    node: int
    kind: str
    name: str
    """A step's name, a model's name, or the type of an ask's message."""
    input: bytes | None
    """A hash of the request. An ask has its whole `StoredMessage`, or None if that is no longer known."""
    status: str = StepStatus.STARTED
    result: bytes | None = None
    callee: int | None = None
    awaits: int | None = None
    """The id of an ask's message, or 0 while a wait has an open question for a person."""


class TimerRecord(Struct, frozen=True):
    """A message that a cell scheduled for itself. The fields are columns of `timers`."""

    due: float
    route: str
    type_id: int
    body: bytes
    after: float | None = None
    """The delay that it was set with, unless set for a time of day. Its remaining time never exceeds this."""
    every: float | None = None
    last_sent: int = 0
    """The id of a series' latest message."""


class IdempotencyRecord(Struct, frozen=True):
    """A message that was sent with an idempotency key. The fields are columns of `idempotency`."""

    message: int
    node: int
    path: str
    key: str
    name: str
    digest: bytes
    told: bool
    """Its first sender did not wait for the reply."""
    expires: float
    reply: bytes | None = None
    """Empty if the handler's reply could not be stored."""


class DeadLetterCode(StrEnum):
    """Why a message was not handled. Codes may be added, but never removed or renamed."""

    NO_ROUTE = auto()
    NO_SUCH_CELL = auto()
    NO_HANDLER = auto()
    TTL_EXPIRED = auto()
    CONDITION_FAILED = auto()
    UNDECODABLE = auto()
    HANDLER_FAILED = auto()
    PROCESS_DIED = auto()
    CELL_REMOVED = auto()
    CELL_RESTING = auto()
    ASK_CYCLE = auto()
    NOT_CARRIED = auto()
    STEP_MISMATCH = auto()
    HANDLER_TIMED_OUT = auto()
    TRACE_BUDGET_SPENT = auto()
    GIVEN_UP = auto()
    MISSING_KEY = auto()
    NOT_AWAITED = auto()


class DeadLetterRecord(Struct, frozen=True):
    message: StoredMessage
    node: int
    at: float
    code: str
    detail: str

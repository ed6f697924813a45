"""The base classes of messages and state, the runtime's own messages, and the envelope."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from msgspec import Struct, field

MAX_MESSAGE_BYTES = 4 << 20
MAX_STATE_BYTES = 4 << 20
MAX_HEADER_BYTES = 16 << 10

HeaderValue = str | int | float | bool
Headers = Mapping[str, HeaderValue]
Migration = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes the fields of a stored value of one version, and returns those of the next."""

if TYPE_CHECKING:
    # Type checkers do not see that subclasses of a frozen Struct are frozen too.
    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    class Frozen(Struct, frozen=True): ...

else:

    class Frozen(Struct, frozen=True):
        pass


class Message(Frozen):
    """The base of every message: a frozen msgspec Struct, known on the wire by its class name."""

    renamed_from: ClassVar[tuple[str, ...]] = ()
    """The names that the class had before. Messages stored or sent under them are read as this type."""


class State(Struct):
    """The base of a cell's state: a mutable msgspec Struct in which every field has a default."""

    migrations: ClassVar[tuple[Migration, ...]] = ()
    """A pure function for each change that a default cannot cover, oldest first. Only ever append."""


class Started(Message):
    """Sent to a cell that handles it whenever the cell starts: at birth, at boot, and with new params."""


class DiskAlarm(Message):
    """Sent to a cell that handles it when the colony's disk fills, and again when there is room."""

    full: bool
    path: str


class StuckAlarm(Message):
    """Sent to a cell that handles it when any cell is stuck on a message, and again when it has moved on."""

    stuck: bool
    path: str
    envelope: int
    """The id of the message, for `Colony.retry` and `Colony.give_up`."""
    cause: str
    dead_letter: bool = False
    """Whether the cell moved on because the message became a dead letter."""


class Answered(Message):
    """Sent to a cell, as from itself, when an ask that it made with `Proxy.tell` has ended."""

    ask: str
    reply: bytes | None
    """As MessagePack."""
    failure: tuple[str, str] | None
    """The dead letter's code and detail."""


class ForgetKey(Message):
    """What `Ref.forget` sends. The runtime handles it for the key."""


class Tune(Message):
    """An update of tunable params. A cell that has any handles it, and one that calls `ctx.tune` emits it."""

    values: dict[str, Any]
    expect: dict[str, Any] = {}
    """Refuse unless these params have these values."""
    provisional: bool = False
    """Undo this if the sending cell is removed before a later update or edit of the same params."""


class Envelope(Struct, frozen=True):
    """The headers that came with a message. Only the runtime writes them."""

    id: int
    trace: int
    """The id of the envelope that began this trace."""
    parent: int | None
    sender: str | None
    """The sending cell's path, or None for a sender outside the colony."""
    target: str
    ttl: int
    """The hops left."""
    context: Headers
    """Headers kept along the trace."""
    hop: Headers
    """Headers of this hop alone. `route` is the message's type name."""
    key: str = ""
    """Which instance of a keyed cell it is for."""

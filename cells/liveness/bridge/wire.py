"""The wire format between bridges, in MessagePack. A frame holds numbered items, each with one payload."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

MAX_BODY_BYTES = 900 << 10
"""With its headers a message fits a NATS server's default `max_payload` of 1 MiB in one piece."""
MAX_FRAME_BYTES = 1000 << 10
MAX_CROSSINGS = 64
NONE = msgspec.msgpack.encode(None)

Name = Annotated[
    str, Meta(pattern=r"\A[a-z0-9][a-z0-9-]{0,31}\Z", description="a name of up to 32 of a-z, 0-9 and -")
]
"""It becomes part of a NATS subject, where dots, spaces and wildcards would have a meaning."""
Path = Annotated[str, Meta(pattern=r"\A[^\n]{1,4200}\Z")]
Route = Annotated[str, Meta(max_length=128)]
Headers = dict[str, str | int | float | bool]
Number = Annotated[int, Meta(ge=0, le=1 << 62)]
Epoch = Annotated[str, Meta(max_length=32)]


class MessageTicket(Struct, frozen=True, array_like=True):
    """Identifies a message in the sending colony."""

    origin: Path
    """The `remote` cell that it went through."""
    envelope: Number
    trace: Number
    route: Route
    deadline: float | None
    """Until when its sender waits for a reply, by the sender's clock. None for a tell."""


class SendPayload(Struct, frozen=True, array_like=True, tag=1):
    export: Name
    ticket: MessageTicket
    body: bytes
    context: Headers


class ReplyPayload(Struct, frozen=True, array_like=True, tag=2):
    ticket: MessageTicket
    epoch: Epoch
    """The epoch of the bridge that sent the ask."""
    value: bytes | None
    failure: tuple[str, str] | None = None


class EmittedPayload(Struct, frozen=True, array_like=True, tag=3):
    """What an exported cell emitted, on its way back."""

    origin: Path
    route: Route
    body: bytes
    context: Headers


Payload = SendPayload | ReplyPayload | EmittedPayload


class FrameItem(Struct, frozen=True, array_like=True):
    id: Number
    after: Number
    """The id of the item before it."""
    payload: bytes


class FrameHeader(Struct, frozen=True):
    version: Literal[1]
    epoch: Epoch
    """Random, chosen at the sender's first start, so that a new colony.db under an old name starts anew."""
    confirmed: Number
    """The sender keeps no item up to this id."""
    receipts: Annotated[dict[Epoch, Number], Meta(max_length=16)]
    """The last of the receiver's own items that the sender has on disk."""
    again: bool = False
    """The sender has just connected, and may have missed frames."""


class Frame(Struct, frozen=True):
    head: FrameHeader
    items: Annotated[list[FrameItem], Meta(max_length=4096)] = []


encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode
_decode_payload = msgspec.msgpack.Decoder[Payload](Payload).decode


def read_frame(data: bytes) -> Frame:
    """Raises `ValueError`."""
    if len(data) > 2 * MAX_FRAME_BYTES:
        raise ValueError(f"it takes {len(data):,} bytes, more than any bridge sends")
    try:
        return _decode_frame(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_payload(data: bytes) -> Payload:
    """Raises `ValueError`, also for a body that no reader of the ledger could decode."""
    try:
        payload = _decode_payload(data)
        msgspec.msgpack.decode((payload.value or NONE) if isinstance(payload, ReplyPayload) else payload.body)
    except (RecursionError, TypeError) as error:
        raise ValueError(str(error)) from None
    return payload

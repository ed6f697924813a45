"""The socket's protocol: one request and one response, each a 4-byte length and then MessagePack.

A command may talk to a colony of another version, so the tags and the field names must not change.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec import Struct

from colony.codec import encode
from colony.errors import ColonyError
from colony.ledger.private_files import sidecar_path
from colony.ledger.views import DeadLetterFilter

MAX_FRAME_BYTES = 32 << 20
_MAX_ADDRESS_BYTES = 100


class ApplyMutation(Struct, frozen=True, tag="Apply"):
    source: bytes
    toml: bool
    dry_run: bool


class RevertMutation(Struct, frozen=True, tag="Revert"):
    mutation: int
    dry_run: bool


class SendToCell(Struct, frozen=True, tag="Send"):
    path: str
    route: str
    body: bytes
    wants_reply: bool
    type_id: int = 0
    timeout: float | None = None
    idempotency_key: str | None = None


class Forget(Struct, frozen=True, tag=True):
    path: str
    key: str
    timeout: float | None


class RetryMessages(Struct, frozen=True, tag=True):
    which: int | Literal["all"]
    only: DeadLetterFilter
    forget: str | None


class DropMessages(Struct, frozen=True, tag=True):
    which: int | Literal["all"]
    only: DeadLetterFilter


class GiveUpMessage(Struct, frozen=True, tag="GiveUp"):
    message: int


class ListCatalog(Struct, frozen=True, tag=True):
    pass


class GetHealth(Struct, frozen=True, tag=True):
    pass


Request = (
    ApplyMutation
    | RevertMutation
    | SendToCell
    | Forget
    | ListCatalog
    | GetHealth
    | RetryMessages
    | DropMessages
    | GiveUpMessage
)


class SocketResponse(Struct, frozen=True):
    value: bytes = b""
    error: str | None = None
    code: str | None = None
    """With an error, the dead letter's code if it is one."""
    transient: bool = False
    timed_out: bool = False


async def write_frame(stream: ByteStream, content: Request | SocketResponse) -> None:
    data = encode(content)
    await stream.send(len(data).to_bytes(4) + data)


async def read_frame(stream: ByteStream) -> bytes:
    buffered = BufferedByteReceiveStream(stream)
    length = int.from_bytes(await buffered.receive_exactly(4))
    if length > MAX_FRAME_BYTES:
        raise ColonyError(f"a request or a reply may take at most {MAX_FRAME_BYTES:,} bytes")
    return await buffered.receive_exactly(length)


@contextmanager
def address_of(database: Path) -> Iterator[str]:
    """Yield the socket's address. The limit is about 100 bytes, so a long path goes through a descriptor."""
    path = sidecar_path(database, ".sock")
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)

"""Encoding messages so that a large body is stored once, however many messages carry it. No I/O."""

import hashlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from colony.codec import decoder, encode
from colony.ledger.records import StoredMessage

LARGE_BODY = 1024

_MESSAGES_PER_SEGMENT = 16_384
_BYTES_PER_SEGMENT = 32 << 20
_SAME_AS = b"\xc1"
"""MessagePack never uses this byte. The index of an earlier message of the segment follows it."""

_decode_message = decoder(StoredMessage)
_decode_messages = decoder(list[StoredMessage])


class LargeBodies:
    """The large bodies of one commit's mail and dead letters."""

    def __init__(self) -> None:
        self.hashes: dict[bytes, bytes] = {}

    def split(self, message: StoredMessage) -> tuple[bytes | None, bytes]:
        """Return the hash of the body if it is stored separately, and the encoded message."""
        if len(body := message.body) < LARGE_BODY:
            return None, encode(message)
        if body not in self.hashes:
            self.hashes[body] = hashlib.sha256(body).digest()
        return self.hashes[body], encode(replace(message, body=b""))


def decode_stored_message(data: bytes, body: bytes | None) -> StoredMessage:
    """Decode a message, and put back its body if that was stored separately."""
    message: StoredMessage = _decode_message(data)
    if body is not None:
        message.body = body
    return message


def encode_segments(
    messages: Sequence[StoredMessage], has_large_body: bool
) -> Iterator[tuple[Sequence[StoredMessage], bytes]]:
    """Yield a commit's messages in parts that each fit in one row, with their encoding."""
    if len(messages) <= _MESSAGES_PER_SEGMENT and not has_large_body:
        yield messages, encode(messages)
        return
    part: list[StoredMessage] = []
    first: dict[bytes, int] = {}
    size = 0
    for message in messages:
        if len(part) >= _MESSAGES_PER_SEGMENT or size >= _BYTES_PER_SEGMENT:
            yield part, encode(part)
            part, first, size = [], {}, 0
        if len(message.body) >= LARGE_BODY and (index := first.setdefault(message.body, len(part))) < len(
            part
        ):
            message = replace(message, body=_SAME_AS + index.to_bytes(4))
        part.append(message)
        size += len(message.body)
    yield part, encode(part)


def decode_segment(data: bytes) -> list[StoredMessage]:
    messages: list[StoredMessage] = _decode_messages(data)
    for message in messages:
        if len(message.body) == 5 and message.body[:1] == _SAME_AS:
            message.body = messages[int.from_bytes(message.body[1:])].body
    return messages

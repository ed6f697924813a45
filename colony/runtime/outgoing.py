"""A message on its way out, checked and encoded. No I/O."""

from typing import Any

from colony.codec import encode
from colony.message_types import UNTYPED, MessageType, message_type
from colony.messages import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, Headers, HeaderValue, Message
from colony.values import codec_of

HeaderDict = dict[str, HeaderValue] | None

Outgoing = tuple[str, int, bytes, HeaderDict, HeaderDict]
"""A route, a type id, a body, and the `context` and `hop` headers. A tuple, since every hop makes one."""


def outgoing(message: Message, context: HeaderDict = None, as_type: MessageType | None = None) -> Outgoing:
    if not isinstance(message, Message):
        raise TypeError(f"a message is an instance of a subclass of colony.Message, not {message!r:.80}")
    own = message_type(type(message))
    kind = as_type or own
    try:
        body = own.encode(message)
    except Exception:
        body = codec_of(type(message)).store(message)  # Slower, and its error names the field.
    return kind.route, kind.id, checked_body(kind.route, body), context, None


def plain_outgoing(route: str, fields: dict[str, Any]) -> Outgoing:
    if not isinstance(fields, dict):
        raise TypeError(f"the fields of a {route} are a dict, not {fields!r:.80}")
    return checked_route(route), UNTYPED, checked_body(route, encode(fields)), None, None


def checked_route(route: str) -> str:
    if not (isinstance(route, str) and route.isidentifier() and len(route) <= 128):
        raise ValueError(f"a message's type is a name such as Tick, not {route!r:.80}")
    return str.__str__(route)  # A subclass of str would fail the commit, which cannot encode it.


def checked_body(name: str, body: bytes) -> bytes:
    if len(body) > MAX_MESSAGE_BYTES:
        limit = f"the limit is {MAX_MESSAGE_BYTES:,}; keep large data in a table or a file"
        raise ValueError(f"this {name} takes {len(body):,} bytes and {limit}")
    return body


def header_bytes(payload: Outgoing) -> int:
    return len(encode(payload[3:])) if payload[3] or payload[4] else 0


def checked_headers(headers: Headers | None) -> HeaderDict:
    if not headers:
        return None
    for name, value in headers.items():
        if not isinstance(name, str) or not isinstance(value, str | int | float):
            raise TypeError(f"a header is a str with a str, int, float or bool, not {name!r}: {value!r:.80}")
    if len(data := encode(dict(headers))) > MAX_HEADER_BYTES:
        raise ValueError(f"headers may take at most {MAX_HEADER_BYTES:,} bytes")
    # As a later boot would read them: an enum's member becomes its value.
    checked: HeaderDict = codec_of(dict[str, HeaderValue]).decode(data)
    return checked

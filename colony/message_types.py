"""Telling message classes apart. On the wire a message has its class's name, which need not be unique."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache

from msgspec import Struct

from colony.messages import Message
from colony.renames import all_names, old_names
from colony.values import codec_of

UNTYPED = 0
"""The type id of a message made without its class, as from JSON. It is known by its name alone."""


class MessageType(Struct, frozen=True):
    route: str
    id: int
    """A hash of the class's module and name. It is the same in every process."""
    encode: Callable[[Message], bytes]


known_classes: dict[int, type[Message]] = {}
"""By type id, the classes that this process has sent or has a handler for."""

renamed_classes: dict[str, type[Message]] = {}
"""The known classes that were renamed, by each of their names. For messages with an unknown type id."""


def _message_type(cls: type[Message]) -> MessageType:
    digest = hashlib.sha256(full_name(cls).encode()).digest()
    number = int.from_bytes(digest[:7]) + 1
    if old_names(cls):
        renamed_classes.update(dict.fromkeys(all_names(cls), cls))
    known_classes[number] = cls
    return MessageType(cls.__name__, number, codec_of(cls).encode)


message_type: Callable[[type[Message]], MessageType] = cache(_message_type)


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def are_related(sent: type[Message], handled: type[Message]) -> bool:
    """Whether a handler of `handled` may take a `sent` of the same name."""
    if issubclass(sent, handled) or issubclass(handled, sent):
        return True
    if sent.__name__ in old_names(handled) and not is_shipped(sent):
        return True
    # A script that is also imported as a module defines its classes twice.
    if sent.__qualname__ == handled.__qualname__ and _source_of(sent) == _source_of(handled):
        return True
    # `colony catalog` publishes the shipped cells' messages by name and fields, for others to declare.
    shipped = [is_shipped(sent), is_shipped(handled)]
    fewer, more = sorted((set(cls.__struct_encode_fields__) for cls in (sent, handled)), key=len)
    return any(shipped) and fewer <= more and (bool(fewer) or not all(shipped))


def is_shipped(cls: type) -> bool:
    return cls.__module__.startswith("cells.")


def _source_of(cls: type) -> str:
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__

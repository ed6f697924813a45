"""How messages, state, replies and rows become bytes: MessagePack, with paths and pydantic models allowed."""

from collections.abc import Callable
from functools import cache
from pathlib import PurePath
from typing import Any

import msgspec


def to_plain(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} cannot be stored; use a type that msgspec or pydantic encodes")


def from_plain(wanted: Any, value: Any) -> Any:
    if isinstance(wanted, type) and issubclass(wanted, PurePath):
        return wanted(value)
    if hasattr(wanted, "model_validate"):
        return wanted.model_validate(value)
    raise TypeError(f"a {wanted!r} cannot be stored; use a type that msgspec or pydantic decodes")


encode = msgspec.msgpack.Encoder(enc_hook=to_plain).encode


def _decoder(wanted: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(wanted, dec_hook=from_plain).decode


decoder: Callable[[Any], Callable[[bytes], Any]] = cache(_decoder)

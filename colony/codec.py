"""How values become bytes: MessagePack, with paths and pydantic models allowed.

Nothing here checks that a value survives the trip. `colony.values` does that.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from pathlib import PosixPath, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

import msgspec
from msgspec.msgpack import Ext

TAGGED = 67
"""The extension code of a value whose type no annotation gives. It holds `[tag, content, *arguments]`."""

DEFAULT_FACTORIES = {each.__name__: each for each in (int, float, str, bool, list, set, dict, Counter)}

TEXT_TYPES = date, datetime, time, timedelta, Decimal, UUID
PATH_TYPES = PosixPath, PurePosixPath, PureWindowsPath

# A tag never names a class to import: bytes may come from a peer.
_BY_TAG: dict[str, Callable[..., Any]] = {
    **{each.__name__: partial(msgspec.convert, type=each) for each in TEXT_TYPES},
    **{each.__name__: each for each in (*PATH_TYPES, tuple, set, frozenset, deque, Counter, OrderedDict)},
    "bytearray": lambda content: bytearray(memoryview(content)),
    "defaultdict": lambda content, factory: defaultdict(DEFAULT_FACTORIES[factory], content),
}


def to_plain(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        # pydantic's warnings quote the value, which may be a secret.
        return value.model_dump(mode="json", by_alias=True, warnings=False)
    raise TypeError(f"a {type(value).__name__} cannot be stored; use a type that msgspec or pydantic encodes")


def from_plain(wanted: Any, value: Any) -> Any:
    if isinstance(wanted, type) and issubclass(wanted, PurePath):
        return wanted(value)
    if hasattr(wanted, "model_validate"):
        return wanted.model_validate(value)
    raise TypeError(f"a {wanted!r} cannot be stored; use a type that msgspec or pydantic decodes")


def _from_stored(wanted: Any, value: Any) -> Any:
    if wanted is object:
        return value
    if not hasattr(wanted, "model_validate"):
        return from_plain(wanted, value)
    try:
        # A model is stored under its aliases or its names, and its dates as text, whatever it asks of input.
        return wanted.model_validate(value, strict=False, by_alias=True, by_name=True)
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        first = error.errors()[0]  # The error's own text quotes the input.
        raise ValueError(f"{'.'.join(map(str, (wanted.__name__, *first['loc'])))}: {first['msg']}") from None


def _from_extension(code: int, data: memoryview) -> Any:
    if code != TAGGED:
        return Ext(code, bytes(data))
    try:
        tag, *arguments = _decode_tagged(data)
        return _BY_TAG[tag](*arguments)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise msgspec.ValidationError(f"a tagged value is malformed: {error!r}") from None


_decode_tagged = msgspec.msgpack.Decoder(list, ext_hook=_from_extension).decode

encode = msgspec.msgpack.Encoder(enc_hook=to_plain).encode
encode_sorted = msgspec.msgpack.Encoder(enc_hook=to_plain, order="deterministic").encode


def _decoder(wanted: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(wanted, dec_hook=_from_stored, ext_hook=_from_extension).decode


decoder: Callable[[Any], Callable[[bytes], Any]] = cache(_decoder)

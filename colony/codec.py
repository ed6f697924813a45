"""How values become bytes: MessagePack, with paths and pydantic models allowed.

Nothing here checks that a value decodes back unchanged. `colony.values` does that.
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

from colony.model_unions import CLASS_KEY, ModelUnion, read_model, to_json, unmarked
from colony.union_annotations import with_model_unions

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
        return to_json(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored; use a type that msgspec or pydantic encodes")


def from_plain(wanted: Any, value: Any) -> Any:
    if isinstance(wanted, type) and issubclass(wanted, PurePath):
        return wanted(value)
    if hasattr(wanted, "model_validate"):
        return wanted.model_validate(value)
    if isinstance(wanted, ModelUnion):
        return wanted.choice.from_input(value)
    raise TypeError(f"a {wanted!r} cannot be stored; use a type that msgspec or pydantic decodes")


def _from_stored(wanted: Any, value: Any) -> Any:
    if wanted is object:
        return value
    if not hasattr(wanted, "model_validate"):
        return wanted.choice.from_stored(value) if type(wanted) is ModelUnion else from_plain(wanted, value)
    if type(value) is dict and CLASS_KEY in value:  # The field was a union when this was stored.
        return read_model(*unmarked(value, [wanted]))
    return read_model(wanted, value)


def from_extension(code: int, data: memoryview) -> Any:
    if code != TAGGED:
        return Ext(code, bytes(data))
    try:
        tag, *arguments = _decode_tagged(data)
        return _BY_TAG[tag](*arguments)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise msgspec.ValidationError(f"a tagged value is malformed: {error!r}") from None


_decode_tagged = msgspec.msgpack.Decoder(list, ext_hook=from_extension).decode

encode = msgspec.msgpack.Encoder(enc_hook=to_plain).encode
encode_sorted = msgspec.msgpack.Encoder(enc_hook=to_plain, order="deterministic").encode


def _decoder(wanted: Any) -> Callable[[bytes], Any]:
    build = partial(msgspec.msgpack.Decoder, dec_hook=_from_stored, ext_hook=from_extension)
    return with_model_unions(wanted, build).decode


decoder: Callable[[Any], Callable[[bytes], Any]] = cache(_decoder)


def is_same(one: object, other: object) -> bool:
    """Compare plain values. Unlike with `==`, True is not 1, and a tuple equals the list that stores it."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(x, other[key]) for key, x in one.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and one == other

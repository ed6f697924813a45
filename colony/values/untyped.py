"""Read stored bytes without their class."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from colony.codec import TAGGED
from colony.values.packing import is_array, is_map, split_array, split_map, split_version
from colony.values.parts import MAX_DEPTH


class _Key(dict[Any, Any]):
    """The fields of a Struct that is a dict's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def plain(data: bytes) -> Any:
    """Decode into dicts, lists and scalars, for conditions and scripts.

    In a dict's key, a list becomes a tuple and a Struct becomes a hashable dict.
    """
    return decode_untyped(data, _decode)


def decode_untyped(data: bytes, decode: Callable[[bytes], Any]) -> Any:
    """Decode, splitting maps and arrays by hand where `decode` fails on an unhashable key."""
    try:
        return decode(data)
    except (msgspec.DecodeError, TypeError):
        if data and is_map(data):
            pairs = split_map(data)
            return {_hashable(decode_untyped(key, decode)): decode_untyped(x, decode) for key, x in pairs}
        if data and is_array(data):
            return [decode_untyped(item, decode) for item in split_array(data)]
        raise


def _without_tag(code: int, data: memoryview) -> Any:
    if code == TAGGED:
        with suppress(msgspec.DecodeError, IndexError):
            return plain(split_array(bytes(data))[1])
    return Ext(code, bytes(data))


_decode = msgspec.msgpack.Decoder(ext_hook=_without_tag).decode


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return _Key({key: _hashable(each) for key, each in value.items()})
    if isinstance(value, Ext):
        return value.code, value.data
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def displayable(data: bytes) -> Any:
    """Decode into what `msgspec.json` can always encode. A key that is no string becomes its JSON text."""
    try:
        return _for_json(plain(split_version(data)[1]), 0)
    except (ValueError, RecursionError):
        return f"<{len(data):,} bytes that cannot be shown>"


def _for_json(value: Any, depth: int) -> Any:
    if isinstance(value, Ext):
        return f"<extension {value.code}: {bytes(value.data).hex()}>"
    if not isinstance(value, dict | list | tuple):
        return value
    if depth > MAX_DEPTH:
        return "<nested too deeply>"
    if not isinstance(value, dict):
        return [_for_json(each, depth + 1) for each in value]
    shown: dict[str, Any] = {}
    for key, each in value.items():
        name = key
        if not isinstance(key, str):
            name = msgspec.json.encode(_for_json(key, depth + 1)).decode().strip('"')
            while name in value or name in shown:  # 1 must not hide "1".
                name += " "
        shown[name] = _for_json(each, depth + 1)
    return shown

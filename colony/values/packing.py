"""Splitting and joining MessagePack arrays and maps without decoding their items, and the version header."""

from collections.abc import Sequence

import msgspec

_ARRAY_32, _MAP_16, _MAP_32 = 0xDD, 0xDE, 0xDF

EXTENSION_32 = 0xC9
MAX_VERSION = 10_000
_VERSIONED = 68
"""The extension code of a state or row that has a version. It holds that in two bytes, and then the value."""

_decode_items = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def is_array(data: bytes) -> bool:
    return data[0] >> 4 == 0x9 or data[0] in (0xDC, _ARRAY_32)


def is_map(data: bytes) -> bool:
    return data[0] >> 4 == 0x8 or data[0] in (_MAP_16, _MAP_32)


def split_array(data: bytes) -> list[bytes]:
    return [bytes(item) for item in _decode_items(data)]


def split_map(data: bytes) -> list[tuple[bytes, bytes]]:
    # Read as an array of twice the length, since a key need not be hashable.
    start = {_MAP_16: 3, _MAP_32: 5}.get(data[0], 1)
    length = int.from_bytes(data[1:start]) if start > 1 else data[0] & 0xF
    items = split_array(_header(0x90, 0xDC, 2 * length) + data[start:])
    return list(zip(items[::2], items[1::2], strict=True))


def join_array(items: Sequence[bytes]) -> bytes:
    return _header(0x90, 0xDC, len(items)) + b"".join(items)


def join_map(pairs: Sequence[tuple[bytes, bytes]]) -> bytes:
    return _header(0x80, _MAP_16, len(pairs)) + b"".join(key + value for key, value in pairs)


def with_version(version: int, data: bytes) -> bytes:
    if not version:
        return data
    return b"%c%b%c%b%b" % (EXTENSION_32, (len(data) + 2).to_bytes(4), _VERSIONED, version.to_bytes(2), data)


def split_version(stored: bytes) -> tuple[int, bytes]:
    if len(stored) > 8 and stored[0] == EXTENSION_32 and stored[5] == _VERSIONED:
        return int.from_bytes(stored[6:8]), stored[8:]
    return 0, stored


def _header(short: int, long: int, length: int) -> bytes:
    if length < 16:
        return bytes([short | length])
    return bytes([long]) + length.to_bytes(2) if length < 1 << 16 else bytes([long + 1]) + length.to_bytes(4)

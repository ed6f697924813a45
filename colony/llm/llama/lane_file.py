"""The format of a saved lane: a header, the tokens, and llama.cpp's state.

With checkpoints there are several states, each after its length in tokens and its size.

llama.cpp does not detect a corrupt state, so the header has a checksum. That also makes fsync unnecessary.
Reading raises ValueError if the file is corrupt, or belongs to another lane.
"""

import struct
import zlib
from array import array
from typing import IO

from colony.llm.llama.lanes import LaneSnapshot

_ONE_STATE, _WITH_CHECKPOINTS = b"colony-lane-1", b"colony-lane-2"
_HEADER = struct.Struct(f"<{len(_ONE_STATE)}s32sII")  # Magic, key, number of tokens, checksum.
_STATE = struct.Struct("<IQ")  # The tokens that a state stands for, and its bytes.


def size_of(lane: LaneSnapshot) -> int:
    return _HEADER.size + sum(map(len, _parts(lane)))


def write(file: IO[bytes], key: bytes, lane: LaneSnapshot) -> None:
    parts, checksum = _parts(lane), 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    magic = _WITH_CHECKPOINTS if lane.checkpoints else _ONE_STATE
    file.write(_HEADER.pack(magic, key, len(lane.tokens), checksum))
    file.writelines(parts)
    file.flush()


def read_tokens(file: IO[bytes], key: bytes, longest: int) -> list[int]:
    """Read only the tokens, without verifying the checksum."""
    return _read_start(file, key, longest)[1].tolist()


def read(file: IO[bytes], key: bytes, longest: int) -> LaneSnapshot:
    magic, tokens, checksum = _read_start(file, key, longest)
    rest = memoryview(file.read())
    if not rest or zlib.crc32(rest, zlib.crc32(tokens)) != checksum:
        raise ValueError("the checksum is wrong")
    if magic == _ONE_STATE:
        return LaneSnapshot(tokens.tolist(), rest, {})
    states = []
    while rest:
        length, size = _STATE.unpack(bytes(rest[: _STATE.size]).ljust(_STATE.size))
        state, rest = rest[_STATE.size : _STATE.size + size], rest[_STATE.size + size :]
        states.append((length, state))
    # Copy them, or one checkpoint would keep the whole file in memory.
    checkpoints = {length: memoryview(bytes(state)) for length, state in states[1:]}
    return LaneSnapshot(tokens.tolist(), states[0][1], checkpoints)


def _read_start(file: IO[bytes], key: bytes, longest: int) -> tuple[bytes, "array[int]", int]:
    magic, its_key, count, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    if magic not in (_ONE_STATE, _WITH_CHECKPOINTS) or its_key != key or count > longest:
        raise ValueError("the file is not this lane's, or is longer than a lane now is")
    return magic, array("i", file.read(4 * count)), checksum


def _parts(lane: LaneSnapshot) -> list[bytes | memoryview]:
    parts: list[bytes | memoryview] = [array("i", lane.tokens).tobytes()]
    if not lane.checkpoints:
        return [*parts, lane.state]
    for length, state in (len(lane.tokens), lane.state), *lane.checkpoints.items():
        parts += _STATE.pack(length, len(state)), state
    return parts

"""A frame that is too large for a server or a stream travels in fragments. No I/O.

A frame that loses a fragment is lost, and its sender tries again as for any other lost frame.
"""

import secrets
import struct

from cells.liveness.bridge.wire import MAX_FRAME_BYTES

SMALLEST = 128
_MARK = b"\xc1"
"""MessagePack never uses this byte, so no frame begins with it."""
_HEADER = struct.Struct("!c8sII")
"""The mark, an id of the frame, the frame's size, and where in it this fragment begins."""


def split(frame: bytes, limit: int) -> list[bytes]:
    if len(frame) <= limit:
        return [frame]
    frame_id, payload_size = secrets.token_bytes(8), max(limit, SMALLEST) - _HEADER.size
    starts = range(0, len(frame), payload_size)
    return [
        _HEADER.pack(_MARK, frame_id, len(frame), start) + frame[start : start + payload_size]
        for start in starts
    ]


class Assembler:
    """Joins the fragments that come from one peer."""

    def __init__(self) -> None:
        self._frame_id, self._data = b"", bytearray()

    def add(self, message: bytes) -> bytes | None:
        """Return the frame once it is whole. Raises `ValueError`."""
        if not message.startswith(_MARK):
            return message
        if len(message) < _HEADER.size:
            raise ValueError("a fragment is cut short")
        _, frame_id, size, start = _HEADER.unpack_from(message)
        if size > 2 * MAX_FRAME_BYTES:
            raise ValueError(f"it takes {size:,} bytes, more than any bridge sends")
        if start == 0:
            self._frame_id, self._data = frame_id, bytearray()
        if (frame_id, start) != (self._frame_id, len(self._data)):
            return None
        self._data += message[_HEADER.size :]
        if len(self._data) < size:
            return None
        frame, self._frame_id, self._data = bytes(self._data), b"", bytearray()
        return frame

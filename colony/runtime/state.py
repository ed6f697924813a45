"""A cell's state: the live object that handlers change, and the bytes that it is rolled back to. No I/O."""

from collections.abc import Callable
from typing import Any

from colony.messages import MAX_STATE_BYTES, State
from colony.values import codec_of, unknown_fields

_STATELESS = codec_of(None)


class CellState:
    __slots__ = "_cls", "_codec", "_keep_unknown", "stored", "value"

    def __init__(self, stored: bytes | None) -> None:
        self.value: Any = None
        """None if the cell has no state, or is not running."""
        self.stored = stored
        """The state after the last whole turn."""
        self._cls: type[State] | None = None
        self._codec = _STATELESS
        self._keep_unknown: Callable[[bytes], bytes] | None = None
        """Stored fields that the class does not have are kept for a version that does."""

    def read_as(self, cls: type[State] | None) -> None:
        """The stored state must decode."""
        self._cls, self._codec, self._keep_unknown = cls, codec_of(cls), None
        if cls and self.stored is None:
            self.stored = self._codec.encode(cls())
        elif cls and self.stored:
            self._keep_unknown = unknown_fields(cls, self.stored)
        self.roll_back()

    def roll_back(self) -> None:
        self.value = self._codec.decode(self.stored) if self._cls and self.stored else None

    def keep(self, value: Any) -> bytes | None:
        """Take a turn's state, and return its bytes if they are new. If this raises, nothing has changed."""
        encode, decode = self._codec.encode, self._codec.decode
        if type(value) is not self._cls:
            wanted = self._cls and self._cls.__name__
            raise TypeError(f"ctx.state must stay a {wanted}, and is now a {type(value).__name__}")
        try:
            data = encode(value)
        except Exception:
            data = self._codec.store(value)  # Slower, and its error names the field.
        if self._keep_unknown is not None:
            data = self._keep_unknown(data)
        if data == self.stored:
            if value is not self.value:  # The handler may have changed the old object before it replaced it.
                self.roll_back()
            return None
        if len(data) > MAX_STATE_BYTES:
            raise ValueError(
                f"the state takes {len(data):,} bytes and the limit is {MAX_STATE_BYTES:,}; use a table"
            )
        # Reading it back fails this turn over an ill-typed field, and not some boot months from now.
        self.value = decode(data)
        self.stored = data
        if self._keep_unknown is not None:
            self._keep_unknown = unknown_fields(self._cls, data)
        return data

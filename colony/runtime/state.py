"""A cell's state: the live object that handlers change, and the bytes that it is rolled back to. No I/O."""

from collections.abc import Callable
from typing import Any

from colony.messages import MAX_STATE_BYTES, State
from colony.values import codec_of, unknown_fields
from colony.values.packing import with_version
from colony.values.state_migrations import migrated, migrations_of

_STATELESS = codec_of(None)


class CellState:
    __slots__ = "_cls", "_codec", "_current", "_keep_unknown", "_version", "stored", "value"

    def __init__(self, stored: bytes | None) -> None:
        self.value: Any = None
        """None if the cell has no state, or is not running."""
        self.stored = stored
        """The state after the last whole turn.

        An older version is not migrated on disk until the next turn.
        """
        self._cls: type[State] | None = None
        self._codec = _STATELESS
        self._version = 0
        self._current: bytes | None = None
        """`stored` as the class reads it. None if the two are the same, and no field is unknown."""
        self._keep_unknown: Callable[[bytes], bytes] | None = None
        """Stored fields that the class does not have are kept for a version that does."""

    def read_as(self, cls: type[State] | None) -> None:
        """The stored state must migrate and decode."""
        self._cls, self._codec, self._current, self._keep_unknown = cls, codec_of(cls), None, None
        if cls:
            self._version = len(migrations := migrations_of(cls))
            if self.stored is None:
                self.stored = with_version(self._version, current := self._codec.encode(cls()))
            else:
                self._keep_unknown = unknown_fields(cls, current := migrated(self.stored, migrations))
            if migrations or self._keep_unknown:
                self._current = current
        self.roll_back()

    def roll_back(self) -> None:
        self.value = self._codec.decode(self._current or self.stored) if self._cls and self.stored else None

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
        if self._current is not None:
            return self._keep_amended(value, data)
        if data == self.stored:
            if value is not self.value:  # The handler may have changed the old object before it replaced it.
                self.roll_back()
            return None
        if len(data) > MAX_STATE_BYTES:
            raise _too_large(data)
        # Decode it now, so that a field of the wrong type fails this turn and not a boot months later.
        self.value = decode(data)
        self.stored = data
        return data

    def _keep_amended(self, value: Any, current: bytes) -> bytes | None:
        """The slow path of `keep`, for a state that is stored with a version or with unknown fields."""
        if self._keep_unknown is not None:
            current = self._keep_unknown(current)
        if (data := with_version(self._version, current)) == self.stored:
            if value is not self.value:
                self.roll_back()
            return None
        if len(current) > MAX_STATE_BYTES:
            raise _too_large(current)
        self.value = self._codec.decode(current)
        self.stored, self._current = data, current
        if self._keep_unknown is not None:
            self._keep_unknown = unknown_fields(self._cls, current)
        return data


def _too_large(data: bytes) -> ValueError:
    return ValueError(
        f"the state takes {len(data):,} bytes and the limit is {MAX_STATE_BYTES:,}; use a table"
    )

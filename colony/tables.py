"""Tables: rows that belong to one cell and commit with its turns."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from colony.codec import decoder, from_plain, to_plain

RowT = TypeVar("RowT")
Key = int | str
Changes = dict[tuple[str, Key], bytes | None]
"""Rows by table and key, encoded. None is a deletion."""
Unwritten = Mapping[tuple[str, Key], bytes | None]

MAX_ROW_BYTES = 4 << 20
MAX_KEY_CHARACTERS = 1024
MAX_SCAN_ROWS = 10_000
_ROWS_A_PAGE = 256


@dataclass(frozen=True)
class Table(Generic[RowT]):
    """Declares a table. `row` is a msgspec Struct or a pydantic model.

    `key` names the field, an int or a str, that identifies and orders rows. With no key a row is
    identified by its content, so that putting it twice stores it once.
    """

    name: str
    row: type[RowT]
    key: str | None = None


def parse_row(table: Table[RowT], fields: object) -> RowT:
    """Check plain data against the table's row type, or raise `ValueError`."""
    return msgspec.convert(fields, table.row, dec_hook=from_plain)


def encode_row(table: Table[RowT], row: RowT) -> tuple[Key, bytes]:
    data = msgspec.msgpack.encode(row, enc_hook=to_plain, order="deterministic")
    if len(data) > MAX_ROW_BYTES:
        raise ValueError(f"a row of {table.name!r} takes {len(data):,} bytes; the limit is {MAX_ROW_BYTES:,}")
    decode_row(table, data)  # Refuse now what could never be read back.
    if table.key is None:
        return hashlib.sha256(data).hexdigest(), data
    return _checked(getattr(row, table.key)), data


def decode_row(table: Table[RowT], data: bytes) -> RowT:
    row: RowT = decoder(table.row)(data)
    return row


def _checked(key: Any) -> Key:
    if isinstance(key, str) and len(key) <= MAX_KEY_CHARACTERS:
        return key
    if isinstance(key, int) and key.bit_length() < 64:
        return key
    raise ValueError(
        f"a key is a 64-bit int or a str of at most {MAX_KEY_CHARACTERS} characters: {key!r:.80}"
    )


class Span(msgspec.Struct, frozen=True):
    """Which rows to read: one key, or a page that follows one."""

    table: str
    limit: int
    only: Key | None = None
    after: Key | None = None
    reverse: bool = False


def _order(key: Key) -> tuple[bool, Key]:
    return isinstance(key, str), key  # As SQLite sorts: numbers before text.


class RowReader(Generic[RowT]):
    """Reads a table: what is stored, with the changes that are not yet written on top."""

    def __init__(
        self,
        table: Table[RowT],
        unwritten: Callable[[], Unwritten],
        read: Callable[[Span], Awaitable[dict[Key, bytes]]],
    ) -> None:
        self._table = table
        self._unwritten = unwritten
        self._read = read

    async def get(self, key: Key) -> RowT | None:
        name, changes = self._table.name, self._unwritten()
        if (name, _checked(key)) in changes:
            data = changes[name, key]
        else:
            data = (await self._read(Span(name, 1, only=key))).get(key)
        return None if data is None else decode_row(self._table, data)

    async def scan(self, *, after: Key | None = None, limit: int = 1000, reverse: bool = False) -> list[RowT]:
        """Return up to `limit` rows in key order. Pass the last key as `after` for the next page."""
        if not 0 < limit <= MAX_SCAN_ROWS:
            raise ValueError(f"a scan takes 1 to {MAX_SCAN_ROWS:,} rows, not {limit:,}; page with after=")
        return [decode_row(self._table, data) for _, data in await self._page(after, limit, reverse)]

    def __aiter__(self) -> AsyncIterator[RowT]:
        """Go through every row in key order, reading a page at a time."""
        return _Cursor(self)

    async def _page(self, after: Key | None, limit: int, reverse: bool) -> list[tuple[Key, bytes]]:
        def follows(key: Key) -> bool:
            return after is None or (_order(key) < _order(after) if reverse else _order(key) > _order(after))

        name = self._table.name
        changes = {key: data for (of, key), data in self._unwritten().items() if of == name and follows(key)}
        # Each change may hide one stored row.
        stored = await self._read(Span(name, limit + len(changes), after=after, reverse=reverse))
        rows = {key: data for key, data in {**stored, **changes}.items() if data is not None}
        return [(key, rows[key]) for key in sorted(rows, key=_order, reverse=reverse)[:limit]]


class _Cursor(AsyncIterator[RowT]):
    """No generator, which would need closing after a `break`."""

    def __init__(self, rows: RowReader[RowT]) -> None:
        self._rows = rows
        self._ahead: list[tuple[Key, bytes]] = []
        self._last: Key | None = None

    async def __anext__(self) -> RowT:
        if not self._ahead:
            self._ahead = (await self._rows._page(self._last, _ROWS_A_PAGE, reverse=False))[::-1]
        if not self._ahead:
            raise StopAsyncIteration
        self._last, data = self._ahead.pop()
        return decode_row(self._rows._table, data)


class Rows(RowReader[RowT]):
    """One table as a turn sees it. Reads see the turn's own writes, which commit with it or not at all."""

    def __init__(
        self,
        table: Table[RowT],
        unwritten: Callable[[], Unwritten],
        read: Callable[[Span], Awaitable[dict[Key, bytes]]],
        own: Callable[[], Changes],
    ) -> None:
        super().__init__(table, unwritten, read)
        self._own = own

    def put(self, row: RowT) -> None:
        """Insert the row, or replace the one with its key."""
        key, data = encode_row(self._table, row)
        self._own()[self._table.name, key] = data

    def delete(self, key: Key) -> None:
        self._own()[self._table.name, _checked(key)] = None

"""Tables: rows that belong to one cell and commit with its turns."""

from __future__ import annotations

import hashlib
from bisect import bisect_left, bisect_right, insort
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import anyio.lowlevel
import msgspec

from colony.codec import from_plain
from colony.messages import Migration
from colony.values import codec_of, unknown_fields
from colony.values.packing import EXTENSION_32, split_version, with_version
from colony.values.state_migrations import check_migrations, migrated

RowT = TypeVar("RowT")
Key = int | str
Changes = dict[tuple[str, Key], bytes | None]
"""Rows by table and key, encoded. None is a deletion."""

MAX_ROW_BYTES = 4 << 20
MAX_KEY_CHARACTERS = 1024
MAX_SCAN_ROWS = 10_000
_ROWS_A_PAGE = 256
_GETS_BETWEEN_CHECKPOINTS = 256


@dataclass(frozen=True)
class Table(Generic[RowT]):
    """Declares a table. `row` is a msgspec Struct or a pydantic model.

    `key` names the field, an int or a str, that identifies and orders rows. With no key a row is
    identified by its content, so that putting it twice stores it once.

    `migrations` are as for a `State`. An older row goes through them whenever it is read, until it is put.
    """

    name: str
    row: type[RowT]
    key: str | None = None
    migrations: tuple[Migration, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _is_unicode(self.name)):
            raise ValueError(f"a table's name is Unicode text, not {self.name!r:.80}")
        if self.migrations != ():
            check_migrations(f"the table {self.name!r}", self.migrations, self.row)


def parse_row(table: Table[RowT], fields: object) -> RowT:
    """Check plain data against the table's row type, or raise `ValueError`."""
    return msgspec.convert(fields, table.row, dec_hook=from_plain)


def encode_row(table: Table[RowT], row: RowT) -> tuple[Key, bytes]:
    codec = codec_of(table.row)
    data = codec.store_sorted(row) if table.key is None else codec.store(row)
    if len(data) > MAX_ROW_BYTES:
        raise _too_large(table, data)
    if table.migrations:
        data = with_version(len(table.migrations), data)
    if table.key is None:
        return hashlib.sha256(data).hexdigest(), data
    return checked_key(getattr(row, table.key)), data


def _too_large(table: Table[Any], data: bytes) -> ValueError:
    return ValueError(f"a row of {table.name!r} takes {len(data):,} bytes; the limit is {MAX_ROW_BYTES:,}")


def decode_row(table: Table[RowT], data: bytes, key: Key | None = None) -> RowT:
    if not (table.migrations or data[0] == EXTENSION_32):
        row: RowT = codec_of(table.row).decode(data)
        return row
    try:
        row = codec_of(table.row).decode(migrated(data, table.migrations))
        check_key_kept(table, row, key)
    except ValueError as error:
        which = "a row" if key is None else f"the row {key!r:.80}"
        raise ValueError(f"{which} of {table.name!r} cannot be read: {error}") from error
    return row


def check_key_kept(table: Table[RowT], row: RowT, key: Key | None) -> None:
    """A row that a migration gave another key would be stored a second time when it is put."""
    if table.migrations and table.key and key is not None and getattr(row, table.key) != key:
        raise ValueError(f"a migration may not change the value of its key, {table.key!r}")


def _with_unknown_fields(table: Table[Any], old: bytes, new: bytes) -> bytes:
    """Copy into a new row the old row's fields that only another version of its class knows."""
    try:
        codec = codec_of(table.row)
        if not table.migrations and codec.encode(codec.decode(old)) == old:
            return new
        keep = unknown_fields(table.row, migrated(old, table.migrations))
    except Exception:  # The turn cannot have read an undecodable row, so just replace it.
        return new
    if keep is None:
        return new
    if len(data := keep(split_version(new)[1])) > MAX_ROW_BYTES:
        raise _too_large(table, data)
    return with_version(len(table.migrations), data)


def _is_unicode(text: str) -> bool:
    """A file name that is not UTF-8 comes as a str with lone surrogates, which SQLite cannot store."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def checked_key(key: Any) -> Key:
    if isinstance(key, int) and key.bit_length() < 64:
        return key
    if isinstance(key, str) and len(key) <= MAX_KEY_CHARACTERS and _is_unicode(key):
        return key
    raise ValueError(
        f"a key is a 64-bit int or Unicode text of at most {MAX_KEY_CHARACTERS} characters: {key!r:.80}"
    )


def _order(key: Key) -> tuple[bool, Key]:
    return isinstance(key, str), key  # As SQLite sorts: numbers before text.


class RowRange(msgspec.Struct, frozen=True):
    """A page of rows: up to `limit` that follow the key `after`."""

    table: str
    limit: int
    after: Key | None = None
    reverse: bool = False

    def includes(self, key: Key) -> bool:
        if self.after is None:
            return True
        return _order(key) < _order(self.after) if self.reverse else _order(key) > _order(self.after)


def scan_span(table: Table[Any], after: Key | None, limit: int, reverse: bool) -> RowRange:
    if not 0 < limit <= MAX_SCAN_ROWS:
        raise ValueError(f"a scan takes 1 to {MAX_SCAN_ROWS:,} rows, not {limit:,}; page with after=")
    return RowRange(table.name, limit, None if after is None else checked_key(after), reverse)


def in_order(rows: Mapping[Key, bytes | None], span: RowRange) -> list[tuple[Key, bytes]]:
    """Return the first of these rows, without the deleted ones."""
    keys = sorted(rows, key=_order, reverse=span.reverse)
    return [(key, data) for key in keys if (data := rows[key]) is not None][: span.limit]


class RowSource(Protocol):
    """The rows of all cells, as their finished turns left them."""

    def row(self, address: tuple[int, str], key: tuple[str, Key]) -> bytes | None: ...

    async def rows(self, address: tuple[int, str], span: RowRange) -> list[tuple[Key, bytes]]: ...


class TurnRows:
    """One cell's tables with one turn's changes on top. A page costs the same however many there are."""

    __slots__ = (
        "_address",
        "_check_write",
        "_hidden",
        "_is_open",
        "_put",
        "_read_only",
        "_source",
        "changes",
        "gets",
        "read",
        "scans",
    )

    def __init__(
        self,
        source: RowSource,
        address: tuple[int, str],
        check_write: Callable[[], None],
        *,
        read_only: bool = False,
    ) -> None:
        self._check_write = check_write
        self.changes: Changes = {}
        self._is_open = True
        self._source = source
        self._address = address
        self._read_only = read_only
        self.gets = 0
        self.scans = 0
        """How many scans are in progress."""
        self.read: set[str] = set()
        """The tables of which the turn has read a row. A put into any other need not look at the old one."""
        self._put: dict[str, list[Key]] = {}
        """For each table that has been scanned, the keys of the turn's own rows in order."""
        self._hidden: dict[tuple[str, Key | None, bool], Key] = {}
        """For the start of a scan, a key up to which the changes hide every stored row."""

    def close(self) -> Changes:
        self._is_open = False
        return self.changes

    def set(self, table: str, key: Key, data: bytes | None) -> None:
        if not self._is_open:
            raise turn_is_over()
        self._check_write()
        if self._read_only:
            raise TypeError(
                f"turns that run at once would overwrite each other's rows of {table!r}; "
                "a cell with `concurrency` may only read its tables, unless it has `keyed_by`"
            )
        if (put := self._put.get(table)) is not None:
            was_put = self.changes.get((table, key)) is not None
            if data is not None and not was_put:
                insort(put, key, key=_order)
            elif data is None and was_put:
                del put[bisect_left(put, _order(key), key=_order)]
        self.changes[table, key] = data

    def get(self, key: tuple[str, Key]) -> bytes | None:
        if not self._is_open:
            raise turn_is_over()
        self.gets += 1
        if (
            data := self.changes[key] if key in self.changes else self._source.row(self._address, key)
        ) is not None:
            self.read.add(key[0])
        return data

    def replaced(self, key: tuple[str, Key]) -> bytes | None:
        if not self._is_open:
            raise turn_is_over()
        return self.changes[key] if key in self.changes else self._source.row(self._address, key)

    async def page(self, span: RowRange) -> list[tuple[Key, bytes]]:
        if not self._is_open:
            raise turn_is_over()
        start, rows = (span.table, span.after, span.reverse), dict[Key, bytes | None]()
        after, limit = self._hidden.get(start, span.after), span.limit
        while True:
            self.scans += 1
            try:
                stored = await self._source.rows(
                    self._address, RowRange(span.table, limit, after, span.reverse)
                )
            finally:
                self.scans -= 1
            for after, data in stored:
                if (span.table, after) not in self.changes:
                    rows[after] = data
                elif not rows:
                    self._hidden[start] = after
            if stored:
                self.read.add(span.table)
            if len(stored) < limit or len(rows) >= span.limit:
                break
            limit = min(2 * limit, MAX_SCAN_ROWS)
        return in_order(rows | {key: self.changes[span.table, key] for key in self._own_keys(span)}, span)

    def _own_keys(self, span: RowRange) -> list[Key]:
        if (put := self._put.get(span.table)) is None:
            keys = (key for (of, key), data in self.changes.items() if of == span.table and data is not None)
            put = self._put[span.table] = sorted(keys, key=_order)
        if span.reverse:
            end = len(put) if span.after is None else bisect_left(put, _order(span.after), key=_order)
            return put[max(end - span.limit, 0) : end]
        first = 0 if span.after is None else bisect_right(put, _order(span.after), key=_order)
        return put[first : first + span.limit]


def turn_is_over() -> RuntimeError:
    return RuntimeError("this Context's turn is over; use it only until its handler returns")


class Rows(Generic[RowT]):
    """One table as a turn sees it. Reads see the turn's own writes, which commit with it or not at all."""

    __slots__ = "_rows", "_table"

    def __init__(self, table: Table[RowT], rows: TurnRows) -> None:
        self._table = table
        self._rows = rows

    async def get(self, key: Key) -> RowT | None:
        if self._rows.gets % _GETS_BETWEEN_CHECKPOINTS == _GETS_BETWEEN_CHECKPOINTS - 1:
            await anyio.lowlevel.checkpoint()
        data = self._rows.get((self._table.name, checked_key(key)))
        return None if data is None else decode_row(self._table, data, key)

    async def scan(self, *, after: Key | None = None, limit: int = 1000, reverse: bool = False) -> list[RowT]:
        """Return up to `limit` rows in key order. Pass the last key as `after` for the next page."""
        page = await self._rows.page(scan_span(self._table, after, limit, reverse))
        return [decode_row(self._table, data, key) for key, data in page]

    def __aiter__(self) -> AsyncIterator[RowT]:
        """Go through every row in key order, reading a page at a time."""
        return _RowCursor(self._table, self._rows)

    def put(self, row: RowT) -> None:
        """Insert the row, or replace the one with its key.

        Once the turn has read from this table, the old row's fields that the class does not have are kept.
        """
        table, rows = self._table, self._rows
        key, data = encode_row(table, row)
        if (
            table.name in rows.read
            and table.key
            and (old := rows.replaced((table.name, key)))
            and old != data
        ):
            data = _with_unknown_fields(table, old, data)
        rows.set(table.name, key, data)

    def delete(self, key: Key) -> None:
        self._rows.set(self._table.name, checked_key(key), None)


class _RowCursor(AsyncIterator[RowT]):
    """Not a generator, because that would need closing after a `break`."""

    def __init__(self, table: Table[RowT], rows: TurnRows) -> None:
        self._table = table
        self._rows = rows
        self._ahead: list[tuple[Key, bytes]] = []
        self._last: Key | None = None

    async def __anext__(self) -> RowT:
        if not self._ahead:
            self._ahead = (await self._rows.page(RowRange(self._table.name, _ROWS_A_PAGE, self._last)))[::-1]
        if not self._ahead:
            raise StopAsyncIteration
        self._last, data = self._ahead.pop()
        return decode_row(self._table, data, self._last)

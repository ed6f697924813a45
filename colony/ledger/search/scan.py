"""Scanning a table from its newest row backwards, in pieces, until a deadline."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, Generic, TypeVar

import anyio.lowlevel
import msgspec
from msgspec import Struct

from colony.errors import ColonyError
from colony.ledger.database import Database
from colony.ledger.search.prefilter import Prefilter

T = TypeVar("T")

SEARCH_SECONDS = 0.8
"""The time limit for one page of a search. The rest of a second is for reading and rendering the results."""

_BYTES_PER_PIECE = 1 << 20
_FIRST_ROWS = 128
_SECONDS_BETWEEN_PAUSES = 0.005
_CURSOR = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})*")


class Criteria(Struct, frozen=True, kw_only=True):
    """What to find. An empty field matches all."""

    cell: str = ""
    """The full path of a cell, or of a hive that contains it."""
    type: str = ""
    key: str = ""
    text: str = ""
    since: float = -math.inf
    until: float = math.inf
    after: str = ""
    """The `Matches.cursor` of the page before."""
    limit: int = 50


class Matches(Struct, Generic[T], frozen=True):
    """One page, with the newest first."""

    items: list[T]
    cursor: str | None = None
    """None if the search has come to the end."""
    stopped_at: float | None = None
    """If the search ran out of time, the timestamp of the oldest record that it reached."""
    may_repeat: bool = False
    """The search ran out of time to exclude the results of earlier pages."""


def cursor_numbers(cursor: str, count: int) -> list[int]:
    if not _CURSOR.fullmatch(cursor) or cursor.count("-") != count - 1:
        raise ColonyError("this address names no page of this search; press Find to begin at the newest")
    return [int(x) for x in cursor.split("-")]


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._paused = time.monotonic()
        self._end = self._paused + seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._end

    async def pause_if_due(self) -> None:
        """Let the event loop's other tasks run."""
        if time.monotonic() - self._paused >= _SECONDS_BETWEEN_PAUSES:
            await anyio.lowlevel.checkpoint()
            self._paused = time.monotonic()


class ScannedTable(Struct, frozen=True):
    """The SQL fragments with which to scan one table."""

    name: str
    data: str
    """The bytes of a row that the prefilter sees."""
    size: str
    """Their approximate length, computed without reading them."""
    most_rows: int
    where: str = "1"
    values: Sequence[object] = ()


class Scan:
    """Goes through the rows from `newest` to `oldest`. Rows that are added meanwhile come after `newest`.

    SQLite returns a piece as one value. Separate rows would each wait for the GIL, which a busy colony holds.
    """

    def __init__(
        self, database: Database, table: ScannedTable, prefilter: Prefilter, newest: int, oldest: int
    ) -> None:
        self.next = newest
        """The newest row that is still to be read."""
        self._database = database
        self._table = table
        self._prefilter = prefilter
        self._oldest = oldest
        self._rows = min(_FIRST_ROWS, table.most_rows)
        self._last_passed = True
        self._keeps_zeros: bool | None = None

    @property
    def done(self) -> bool:
        return self.next < self._oldest

    async def piece(self) -> Iterator[tuple[int, bytes]]:
        """Read the next piece. Return the id and data of the rows that pass the prefilter, newest first."""
        first, last = await self._next_range()
        self.next = first - 1
        # Listing the rows costs as much as reading them, so first check that the piece has a match.
        if not self._last_passed and not self._prefilter.passes((await self._read(first, last))[0]):
            return iter(())
        sizes = f"json_group_array(length(CAST({self._table.data} AS BLOB)))"
        data, lists = await self._read(first, last, "json_group_array(rowid)", sizes)
        ids, lengths = (msgspec.json.decode(x, type=list[int]) for x in lists)
        ends = list(accumulate(lengths))
        rows = self._prefilter.passing(data, ends)
        self._last_passed = bool(rows)
        return ((ids[x], data[ends[x] - lengths[x] : ends[x]]) for x in reversed(rows))

    async def _next_range(self) -> tuple[int, int]:
        while True:
            first = max(self.next - self._rows + 1, self._oldest)
            [size] = await self._select(first, self.next, f"total({self._table.size})")
            rows = self.next - first + 1
            fitting = max(int(rows * 0.7 * _BYTES_PER_PIECE / (float(size) + 1)), 1)
            self._rows = min(fitting, 8 * rows, self._table.most_rows)
            if float(size) <= _BYTES_PER_PIECE or rows == 1:
                return first, self.next

    async def _read(self, first: int, last: int, *columns: str) -> tuple[bytes, Sequence[Any]]:
        if self._keeps_zeros is None:  # In an old SQLite, `group_concat` ends at the first zero byte.
            probe = await self._database.read_bulk("SELECT CAST(group_concat(x'410041', '') AS BLOB)")
            self._keeps_zeros = probe == [(b"A\0A",)]
        if self._keeps_zeros:
            joined = f"CAST(group_concat({self._table.data}, '') AS BLOB)"
            data, *others = await self._select(first, last, joined, *columns)
            return data or b"", others
        data, *others = await self._select(
            first, last, f"group_concat(hex({self._table.data}), '')", *columns
        )
        return bytes.fromhex(data or ""), others

    async def _select(self, first: int, last: int, *columns: str) -> Sequence[Any]:
        table = self._table
        sql = f"""SELECT {", ".join(columns)} FROM {table.name} NOT INDEXED
                  WHERE rowid BETWEEN ? AND ? AND {table.where}"""
        return (await self._database.read_bulk(sql, first, last, *table.values))[0]

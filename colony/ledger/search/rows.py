"""Searching a table that has one row for each result, and an `at` column."""

from collections.abc import Callable
from itertools import islice

from colony.ledger.database import Database
from colony.ledger.search.prefilter import Prefilter
from colony.ledger.search.scan import Criteria, Deadline, Matches, Scan, ScannedTable, cursor_numbers
from colony.ledger.sql import IN_LIST, as_list

_ROWS_PER_READ = 64
_BYTES_PER_PAGE = 1 << 20
"""A page ends early once what it shows is this large."""


async def find_rows(
    database: Database,
    table: ScannedTable,
    prefilter: Prefilter,
    wanted: Criteria,
    deadline: Deadline,
    *,
    shown_bytes: str,
    columns: str,
    accepts: Callable[..., bool],
) -> Matches[int]:
    """Return rowids. `accepts` is given the `columns` of each row that passes the prefilter."""
    [(newest, oldest)] = await database.read_bulk(
        f"SELECT (SELECT max(rowid) FROM {table.name}), (SELECT min(rowid) FROM {table.name})"
    )
    start = min([newest or 0, *(cursor_numbers(wanted.after, 1) if wanted.after else ())])
    scan, found, size = Scan(database, table, prefilter, start, oldest or 1), list[int](), 0
    sql = f"""SELECT rowid, at, {shown_bytes}, {columns} FROM {table.name}
              WHERE rowid {IN_LIST} ORDER BY rowid DESC"""
    while not scan.done:
        candidates = (number for number, _ in await scan.piece())
        while some := list(islice(candidates, _ROWS_PER_READ)):
            for number, at, its_size, *values in await database.read_bulk(sql, as_list(some)):
                if accepts(*values):
                    if len(found) >= wanted.limit or size >= _BYTES_PER_PAGE:
                        return Matches(found, str(number))
                    found.append(number)
                    size += its_size
                if deadline.passed and number > oldest:
                    return Matches(found, str(number - 1), at)
                await deadline.pause_if_due()
        if deadline.passed:
            last = f"SELECT at FROM {table.name} WHERE rowid <= ? ORDER BY rowid DESC LIMIT 1"
            rows = await database.read_bulk(last, scan.next)
            return Matches(found, str(scan.next), rows[0][0]) if rows else Matches(found)
    return Matches(found)

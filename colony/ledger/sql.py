"""Statements that change many rows at once. `executemany` would compete for the GIL once a row."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain

from msgspec.json import encode as to_json

from colony.ledger.drivers import Row, Statement

_ROWS_PER_STATEMENT = 1000

IN_LIST = "IN (SELECT value FROM json_each(?))"
"""Takes `as_list` of some ids."""


def as_list(ids: Collection[int]) -> str:
    return to_json(list(ids)).decode()


def insert(table: str, rows: Sequence[Row], conflict: str = "REPLACE") -> Iterator[Statement]:
    for values, flat in _chunks(rows):
        yield f"INSERT OR {conflict} INTO {table} VALUES {values}", flat


def upsert(table: str, key_columns: str, columns: str, rows: Sequence[Row]) -> Iterator[Statement]:
    """Like `insert`, but a row that is there has `columns` changed, which leaves its key's index alone."""
    new_values = "excluded." + columns.replace(", ", ", excluded.")
    change = f"ON CONFLICT ({key_columns}) DO UPDATE SET ({columns}) = ({new_values})"
    for values, flat in _chunks(rows):
        yield f"INSERT INTO {table} VALUES {values} {change}", flat


def update(table: str, columns: Sequence[str], rows: Sequence[Row], by: str = "id") -> Iterator[Statement]:
    """Each row is the value of `by`, and then the values of `columns`."""
    changes = ", ".join(f"{name} = v.column{n}" for n, name in enumerate(columns, 2))
    for values, flat in _chunks(rows):
        yield f"UPDATE {table} SET {changes} FROM (VALUES {values}) AS v WHERE {by} = v.column1", flat


def delete(table: str, columns: str, keys: Sequence[Row]) -> Iterator[Statement]:
    # A join, because SQLite answers `(a, b) IN (VALUES ...)` with a scan, at best of the rows that share `a`.
    same = " AND ".join(f"t.{name} = v.column{n}" for n, name in enumerate(columns.split(", "), 1))
    for values, flat in _chunks(keys):
        found = f"SELECT t.rowid FROM (VALUES {values}) AS v CROSS JOIN {table} AS t ON {same}"
        yield f"DELETE FROM {table} WHERE rowid IN ({found})", flat


def delete_ids(table: str, column: str, ids: Collection[int]) -> Iterator[Statement]:
    if ids:
        yield f"DELETE FROM {table} WHERE {column} {IN_LIST}", [as_list(ids)]


def replace(table: str, key_columns: str, changed: Mapping[Row, Row | None]) -> Iterator[Statement]:
    """Replace the row of each key, or with None delete it."""
    yield from delete(table, key_columns, [key for key, values in changed.items() if values is None])
    yield from insert(table, [key + values for key, values in changed.items() if values is not None])


def _chunks(rows: Sequence[Row]) -> Iterator[Statement]:
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk = rows[start : start + _ROWS_PER_STATEMENT]
        one = f"({','.join('?' * len(chunk[0]))})"
        yield ",".join([one] * len(chunk)), list(chain.from_iterable(chunk))

"""A cell that stores rows in tables, and selects them by column values."""

from functools import lru_cache
from typing import Any, Literal

import msgspec

from colony import Cell, Context, Message, Table, handler

Column = Literal["text", "integer", "real", "boolean", "json"]
_TYPES: dict[Column, Any] = {"text": str, "integer": int, "real": float, "boolean": bool, "json": Any}

MAX_TABLES = MAX_COLUMNS = 256
MAX_ROWS = 10_000


class Insert(Message):
    """Add rows to a store's table. A row that is there already is skipped."""

    table: str
    rows: list[dict[str, Any]]


class Select(Message):
    """Ask a store for the rows whose columns have the values in `where`. They come in no useful order."""

    table: str
    where: dict[str, Any] = {}
    limit: int | None = None
    """Without it, the reply has every matching row, or the ask fails because there are too many."""


class Store(Cell):
    """Keeps rows in tables with typed columns. A column that a row leaves out is null."""

    tables: dict[str, dict[str, Column]] = {}

    def __post_init__(self) -> None:
        if len(self.tables) > MAX_TABLES or any(len(each) > MAX_COLUMNS for each in self.tables.values()):
            raise ValueError(f"a store may have {MAX_TABLES} tables of {MAX_COLUMNS} columns")
        self.seedable()

    def seedable(self) -> list[Table[Any]]:
        return [self._table(name) for name in self.tables]

    def _table(self, name: str) -> Table[Any]:
        if name not in self.tables:
            raise ValueError(f"there is no table {name!r}, only {', '.join(self.tables) or 'none'}")
        return Table(name, _row_type(tuple(self.tables[name].items())))

    def _check_columns(self, table: str, row: dict[str, Any]) -> None:
        if unknown := row.keys() - self.tables[table].keys():
            raise ValueError(f"{table} has no column {min(unknown)!r}, only {', '.join(self.tables[table])}")

    @handler
    async def insert(self, insert: Insert, ctx: Context[None]) -> None:
        table = self._table(insert.table)
        for row in insert.rows:
            self._check_columns(table.name, row)
            ctx.table(table).put(msgspec.convert(row, table.row))

    @handler
    async def select(self, select: Select, ctx: Context[None]) -> list[dict[str, Any]]:
        table, found = self._table(select.table), []
        self._check_columns(table.name, select.where)
        if select.limit is not None and not 0 < select.limit <= MAX_ROWS:
            raise ValueError(f"limit is from 1 to {MAX_ROWS:,}")
        # Untyped, so that rows stored before a column changed its type still come out.
        async for stored in ctx.table(Table(table.name, dict[str, Any])):
            row = dict.fromkeys(self.tables[table.name]) | stored
            if all(row[column] == value for column, value in select.where.items()):
                found.append(row)
                if len(found) == select.limit:
                    break
                if len(found) > MAX_ROWS:
                    raise ValueError(
                        f"more than {MAX_ROWS:,} rows of {table.name} match; narrow `where` or give a `limit`"
                    )
        return found


@lru_cache(maxsize=1024)
def _row_type(columns: tuple[tuple[str, Column], ...]) -> type[msgspec.Struct]:
    # A column's name need not be an identifier. Nulls are left out, so a row is the same after a new column.
    fields = [(f"c{n}", _TYPES[kind] | None, None) for n, (_, kind) in enumerate(columns)]
    names = {f"c{n}": name for n, (name, _) in enumerate(columns)}
    return msgspec.defstruct("Row", fields, rename=names, omit_defaults=True)

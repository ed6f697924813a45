"""Iterating over all the values that cells have stored, a page at a time.

Each page is a read of its own, so a colony that runs on the file is not held up, and its log does not grow.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from colony.graph import Graph, Node
from colony.ledger.backup import read_migrated
from colony.ledger.boot_snapshot import decode_edge
from colony.ledger.database import Database, damaged
from colony.ledger.drivers import Row
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import CELL_TIMERS, Address, StepRecord, StoredMessage
from colony.ledger.runtime_reader import KEYED_TABLES, decode_node
from colony.tables import Key
from colony.values import plain

_ROWS_PER_PAGE = 2048
_BYTES_PER_PAGE = 8 << 20


class StoredShape(Struct):
    graph: Graph
    removed: list[Node]
    """In the order of removal."""
    removed_states: dict[int, bytes]
    with_data: set[int]
    last_node: int
    root: bytes | None
    overlays: dict[int, dict[str, Any]] = {}


class StoredValues:
    """Each `visit` method calls its function with one value after another."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def shape(self) -> StoredShape:
        has_data = " OR ".join(f"EXISTS (SELECT 1 FROM {x} WHERE {x}.node = nodes.id)" for x in KEYED_TABLES)
        # One statement, so that no mutation can commit between reading the nodes and reading the edges.
        rows = await self._database.read(
            f"""SELECT 0, coalesce(removed_in, 0), node, {has_data}, (
                    SELECT state FROM instances WHERE removed_in AND node = nodes.id AND key = '') FROM nodes
                UNION ALL SELECT 1, rowid, edge, 0, NULL FROM edges
                UNION ALL SELECT 2, key, value, 0, NULL FROM meta WHERE key IN ('root', 'last_node')
                UNION ALL SELECT 3, cell, overlay, 0, NULL FROM overlays
                ORDER BY 1, 2"""
        )
        meta = {name: value for part, name, value, *_ in rows if part == 2}
        shape = StoredShape(Graph(), [], {}, set(), meta.get("last_node", 0), meta.get("root"))
        shape.overlays = {cell: plain(value) for part, cell, value, *_ in rows if part == 3}
        for part, removed_in, data, has_any, state in rows:
            if part == 1:
                shape.graph.link(decode_edge(data))
            elif part == 0:
                (shape.removed.append if removed_in else shape.graph.put)(node := decode_node(data))
                shape.last_node = max(shape.last_node, node.id)
                if has_any:
                    shape.with_data.add(node.id)
                if state:
                    shape.removed_states[node.id] = state
        return shape

    async def visit_states(self, visit: Callable[[Address, bytes], None]) -> None:
        await self._visit("instances", "node, key", "state", "length(state)", lambda *x: visit(x[:2], x[2]))

    async def visit_rows(self, visit: Callable[[Address, str, Key, bytes], None]) -> None:
        """`visit` gets the address, the table's name, the row's key and the row."""
        order = "node, key, name, row_key"
        await self._visit("cell_rows", order, "row", "length(row)", lambda *x: visit(x[:2], *x[2:]))

    async def visit_timers(self, visit: Callable[[Address, str, bytes], None]) -> None:
        """`visit` gets the address, type and body of each message that a cell has scheduled."""

        def each(node: int, key: str, name: str, route: str, body: bytes) -> None:
            if name[0] in CELL_TIMERS:
                visit((node, key), route, body)

        await self._visit("timers", "node, key, name", "route, body", "length(body)", each)

    async def visit_mail(self, visit: Callable[[Address, StoredMessage], None]) -> None:
        source, columns = "mail LEFT JOIN bodies ON hash = mail.body", "node, key, message, bodies.body"
        await self._visit(
            source, "id", columns, "bytes", lambda _, *x: visit(x[:2], decode_stored_message(*x[2:]))
        )

    async def visit_kept_mail(self, visit: Callable[[Address, StoredMessage], None]) -> None:
        columns, size = "node, key, message", "length(message)"
        await self._visit(
            "awaited", "id", columns, size, lambda _, *x: visit(x[:2], decode_stored_message(x[2], None))
        )

    async def visit_dead_letters(self, visit: Callable[[Address, str, StoredMessage], None]) -> None:
        """`visit` gets the address, the dead letter's code and the message."""
        await self._visit(
            "dead_letters LEFT JOIN bodies ON hash = dead_letters.body",
            "position",
            "node, key, code, message, bodies.body",
            "length(message) + coalesce(length(bodies.body), 0)",
            lambda _, *x: visit(x[:2], x[2], decode_stored_message(*x[3:])),
        )

    async def visit_steps(self, visit: Callable[[Address, StepRecord], None]) -> None:
        """For the messages that wait or are dead letters. The address is the message's."""
        address_columns = (
            f"""coalesce((SELECT {x} FROM mail WHERE id = steps.message),
                         (SELECT {x} FROM dead_letters WHERE id = steps.message))"""
            for x in ("node", "key")
        )

        def each(_message: int, _number: int, node: int | None, key: str, *step: object) -> None:
            if node is not None:
                visit((node, key), StepRecord(*step))  # type: ignore[arg-type]

        size = "coalesce(length(input), 0) + coalesce(length(result), 0)"
        await self._visit("steps", "message, number", f"{', '.join(address_columns)}, steps.*", size, each)

    async def _visit(
        self, source: str, order: str, columns: str, size: str, visit: Callable[..., None]
    ) -> None:
        """Pages follow the primary key. A row that is written again gets a new rowid, but keeps its place."""
        last: Row = ()
        while True:
            where = f"WHERE ({order}) > ({', '.join('?' * len(last))})" if last else ""
            rest = f"FROM {source} {where} ORDER BY {order} LIMIT ?"
            sizes = await self._database.read(f"SELECT {size} {rest}", *last, _ROWS_PER_PAGE)
            count = sum(total <= _BYTES_PER_PAGE for total in accumulate(each for (each,) in sizes))
            if not (
                rows := await self._database.read(f"SELECT {order}, {columns} {rest}", *last, count or 1)
            ):
                return
            for row in rows:
                visit(*row)
            last = rows[-1][: order.count(",") + 1]


@asynccontextmanager
async def open_stored_values(path: Path) -> AsyncIterator[StoredValues]:
    async with read_migrated(path) as database:
        try:
            yield StoredValues(database)
        except msgspec.DecodeError as error:
            raise damaged(path) from error

"""`Ledger`, the public read-only queries of a colony.db. They see only committed data."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Literal

from colony import paths
from colony.errors import ColonyError
from colony.ledger.approval_questions import Questions
from colony.ledger.backup import read_migrated
from colony.ledger.batch import storable
from colony.ledger.boot_snapshot import TROUBLED, decode_edge
from colony.ledger.cell_contents import CellContents
from colony.ledger.database import Database
from colony.ledger.dead_letters import dead_letter_condition, read_dead_letters
from colony.ledger.keys import read_key, read_keys, read_waits
from colony.ledger.large_bodies import decode_segment
from colony.ledger.mutations import read_mutations
from colony.ledger.node_lookup import find_node
from colony.ledger.runtime_reader import decode_node, read_rows
from colony.ledger.search.searches import Searches
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.stats import read_peak, read_stats
from colony.ledger.traces import Traces
from colony.ledger.views import (
    DeadLetter,
    DeadLetterFilter,
    EdgeView,
    GraphView,
    HeldMessage,
    Hop,
    KeyView,
    MutationRecord,
    NodeView,
    Stats,
    Totals,
    Wait,
)
from colony.messages import Envelope
from colony.tables import Key, RowT, Table, decode_row, scan_span
from colony.values import plain

_SEGMENTS_PER_READ = 32
_MAX_INT64 = (1 << 63) - 1


class NotKeyed(ColonyError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} has no `keyed_by`, and so no keys")


class Ledger:
    """Read access to a colony's record: `colony.ledger`, or `open_ledger(path)` from any process."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.traces = Traces(database)
        self.contents = CellContents(database)
        self.questions = Questions(database)
        self.search = Searches(database)

    async def graph(self) -> GraphView:
        # One statement, so that no mutation can commit between reading the nodes and reading the edges.
        rows = await self._database.read(
            """SELECT 0, value, 0 FROM meta WHERE key = 'revision'
               UNION ALL SELECT 1, node, path FROM nodes WHERE removed_in IS NULL
               UNION ALL SELECT 2, edge, rowid FROM edges
               UNION ALL SELECT 3, overlay, cell FROM overlays ORDER BY 1, 3"""
        )
        nodes = [decode_node(value) for part, value, _ in rows if part == 1]
        tuned = {cell: plain(value) for part, value, cell in rows if part == 3}
        return GraphView(
            next((value for part, value, _ in rows if part == 0), 0),
            [NodeView(node.path, node.type, node.params, tuned.get(node.id, {})) for node in nodes],
            [EdgeView.of(decode_edge(value)) for part, value, _ in rows if part == 2],
        )

    async def totals(self) -> Totals:
        [row] = await self._database.read(
            """SELECT (SELECT value FROM meta WHERE key = 'revision'), (SELECT max(last_id) FROM segments),
                      (SELECT count(*) FROM mail), (SELECT count(*) FROM dead_letters),
                      (SELECT max(id) FROM mutation_log), page_count * page_size,
                      (SELECT value FROM meta WHERE key = 'dead_letters_lost')
               FROM pragma_page_count, pragma_page_size"""
        )
        return Totals(*(value or 0 for value in row))

    async def trace(self, trace: int, *, limit: int = 10_000) -> list[Hop]:
        """Return the first `limit` envelopes of a trace, oldest first; none if there is no such trace."""
        return await self.traces.hops(trace, limit)

    async def recent_traces(self, *, limit: int = 20) -> list[Envelope]:
        """Return the envelope that began each of the latest traces, newest first."""
        first: list[Envelope] = []
        before = _MAX_INT64
        sql = "SELECT id, letters FROM segments WHERE id < ? ORDER BY id DESC LIMIT ?"
        while len(first) < limit and (rows := await self._database.read(sql, before, _SEGMENTS_PER_READ)):
            before = rows[-1][0]
            for _, messages in rows:
                first += (x.envelope() for x in reversed(decode_segment(messages)) if x.parent is None)
        return first[:limit]

    async def dead_letters(
        self,
        *,
        limit: int = 1000,
        cell: str | None = None,
        code: str | None = None,
        type: str | None = None,
        since: float | None = None,
    ) -> list[DeadLetter]:
        """Return the latest dead letters, oldest first. `cell` may be a hive, and `type` is a name."""
        where, values = dead_letter_condition(DeadLetterFilter(cell=cell, code=code, type=type, since=since))
        return await read_dead_letters(self._database, where, values, limit)

    async def held(self, *, limit: int = 1000) -> list[HeldMessage]:
        """Return the messages that wait for a retry, or that a cell is stuck on, oldest first.

        If there are more than `limit`, the stuck ones are the last to be left out.
        """
        rows = await self._database.read(
            f"""SELECT mail.id, path, route, attempts, cause, nullif(not_before, 0), nullif(stuck_since, 0),
                       mail.node, key
                FROM mail JOIN nodes ON nodes.id = mail.node
                WHERE {TROUBLED} AND (attempts OR stuck_since) ORDER BY NOT stuck_since, mail.id LIMIT ?""",
            limit,
        )
        rows.sort()
        counts = await self._database.read(
            f"""SELECT node, key, (SELECT count(*) FROM mail WHERE node = its.node AND key = its.key)
                FROM (SELECT DISTINCT node, key FROM mail WHERE id {IN_LIST}) AS its""",
            as_list([row[0] for row in rows]),
        )
        waiting = {(node, key): count for node, key, count in counts}
        return [HeldMessage(*row, waiting=waiting.get((node, key), 0), key=key) for *row, node, key in rows]  # type: ignore[misc]

    async def waits(self, *, path: str | None = None, after: int = 0, limit: int = 1000) -> list[Wait]:
        """Return the messages whose turns are in `ctx.wait_for` or `ctx.sleep`, oldest first.

        `path` is one cell's. For the next page, pass the last id as `after`.
        """
        node = None if path is None else await find_node(self._database, path)
        return await read_waits(self._database, limit, min(after, _MAX_INT64), node)

    async def keys(self, path: str, *, after: str = "", limit: int = 1000) -> list[str]:
        """Return the keys for which a cell has anything stored. For the next page, pass `after`."""
        return await read_keys(self._database, await self._keyed_cell(path), storable(after), limit)

    async def key(self, path: str, key: str | int) -> KeyView | None:
        """Return what a cell has stored for one key, or None if that is nothing."""
        return await read_key(self._database, (await self._keyed_cell(path, key), storable(str(key))))

    async def mutations(self, *, limit: int = 1000) -> list[MutationRecord]:
        """Return the latest submissions to the door, oldest first."""
        return await read_mutations(self._database, "1", (), limit)

    async def scan(
        self,
        path: str,
        table: Table[RowT],
        *,
        after: Key | None = None,
        limit: int = 1000,
        reverse: bool = False,
        key: str | int = "",
    ) -> list[RowT]:
        """Return up to `limit` rows of a cell's table in order, following the row whose key is `after`.

        For a keyed cell, `key` says whose table.
        """
        span = scan_span(table, after, limit, reverse)
        rows = await read_rows(
            self._database, (await find_node(self._database, path), storable(str(key))), span
        )
        return [decode_row(table, data) for _, data in rows]

    async def stats(self, path: str, *, since: float = 0.0, until: float = math.inf) -> Stats:
        """Sum up the work of one cell that ended at `since` or later, and before `until`."""
        return await read_stats(self._database, await find_node(self._database, path), since, until)

    async def peak_turns(self, path: str, seconds: float) -> int:
        """Return the highest number of turns that a cell has taken in any window of `seconds`."""
        return await read_peak(self._database, await find_node(self._database, path), seconds)

    async def _keyed_cell(self, path: str, key: str | int | None = None) -> int:
        """A cell that had keys before its class changed may still have something stored for them."""
        node = await find_node(self._database, path)
        [(data,)] = await self._database.read("SELECT node FROM nodes WHERE id = ?", node)
        if key == "" or decode_node(data).keyed_by or await read_keys(self._database, node, "", 1):
            return node
        raise NotKeyed(paths.join(paths.ROOT, path))


async def count_codes(
    database: Database, log: Literal["mutations", "dead_letters"], after: int | None
) -> tuple[dict[str, int], int]:
    """Count a log's rows by code after a position, and return its last. With None, count nothing."""
    table, position, code = {
        "mutations": ("mutation_log", "id", "coalesce(error_code, 'committed')"),
        "dead_letters": ("dead_letters", "position", "code"),
    }[log]
    if after is None:
        [(last,)] = await database.read(f"SELECT max({position}) FROM {table}")
        return {}, last or 0
    sql = f"SELECT {code}, count(*), max({position}) FROM {table} WHERE {position} > ? GROUP BY 1"
    rows = await database.read(sql, after)
    return {code: count for code, count, _ in rows}, max((last for *_, last in rows), default=after)


@asynccontextmanager
async def open_ledger(path: str | os.PathLike[str]) -> AsyncIterator[Ledger]:
    """Read a colony.db, whether or not a colony is running on it."""
    async with read_migrated(Path(path)) as database:
        yield Ledger(database)

"""Questions to a colony.db. They see what is committed."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from colony import paths
from colony.codec import decoder
from colony.errors import ColonyError, did_you_mean
from colony.ledger.batch import pack_traces
from colony.ledger.cellreads import decode_letter, read_rows
from colony.ledger.database import Database, read_database
from colony.ledger.records import Letter, Turn
from colony.ledger.snapshot import decode_edge, decode_node
from colony.ledger.stats import read_peak, read_stats
from colony.ledger.views import DeadLetter, EdgeView, GraphView, Hop, MutationRecord, NodeView, Stats, Totals
from colony.messages import Envelope
from colony.tables import Key, RowReader, RowT, Table

_decode_letters = decoder(list[Letter])
_decode_turns = decoder(list[Turn])
_decode_plain = decoder(Any)
_SEGMENTS_A_READ = 32
_LARGEST = (1 << 63) - 1


class Ledger:
    """Read access to a colony's record: `colony.ledger`, or `open_ledger(path)` from any process."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def graph(self) -> GraphView:
        # One statement, so that a mutation cannot fall between the nodes and the edges.
        rows = await self._database.read(
            """SELECT 0, value, 0 FROM meta WHERE key = 'revision'
               UNION ALL SELECT 1, node, path FROM nodes WHERE removed_in IS NULL
               UNION ALL SELECT 2, edge, rowid FROM edges
               UNION ALL SELECT 3, overlay, cell FROM overlays ORDER BY 1, 3"""
        )
        nodes = [decode_node(value) for part, value, _ in rows if part == 1]
        tuned = {cell: _decode_plain(value) for part, value, cell in rows if part == 3}
        return GraphView(
            next((value for part, value, _ in rows if part == 0), 0),
            [NodeView(node.path, node.type, node.params, tuned.get(node.id, {})) for node in nodes],
            [EdgeView.of(decode_edge(value)) for part, value, _ in rows if part == 2],
        )

    async def totals(self) -> Totals:
        [row] = await self._database.read(
            """SELECT (SELECT value FROM meta WHERE key = 'revision'), (SELECT max(last_id) FROM segments),
                      (SELECT count(*) FROM mail), (SELECT max(id) FROM dead_letters),
                      (SELECT max(id) FROM mutation_log), page_count * page_size
               FROM pragma_page_count, pragma_page_size"""
        )
        return Totals(*(value or 0 for value in row))

    async def trace(self, trace: int, *, limit: int = 10_000) -> list[Hop]:
        """Return the first `limit` envelopes of a trace, oldest first; none if there is no such trace."""
        if not 0 < trace <= _LARGEST:
            return []
        segments = await self._database.read(
            """SELECT id FROM segments INDEXED BY segments_by_trace
               WHERE last_id >= ?1 AND oldest_trace <= ?1 AND instr(traces, ?2) ORDER BY id""",
            trace,
            pack_traces(trace),
        )
        hops: dict[int, Hop] = {}
        for (segment,) in segments:
            sql = "SELECT letters, turns FROM segments WHERE id = ?"
            if not (rows := await self._database.read(sql, segment)):
                continue  # It has just given way to the quota.
            [(letters, turns)] = rows
            for letter in _decode_letters(letters):
                if letter.trace == trace and len(hops) < limit:
                    hops[letter.id] = _hop(letter)
            for turn in _decode_turns(turns):
                if hop := hops.get(turn.letter):
                    hop.outcome, hop.seconds = "handled", turn.seconds
        for code, data in await self._database.read(
            "SELECT code, letter FROM dead_letters WHERE trace = ?", trace
        ):
            if hop := hops.get(decode_letter(data).id):
                hop.outcome, hop.code = "dead", code
        return list(hops.values())

    async def recent_traces(self, *, limit: int = 20) -> list[Envelope]:
        """Return the envelope that began each of the latest traces, newest first."""
        first: list[Envelope] = []
        before = _LARGEST
        sql = "SELECT id, letters FROM segments WHERE id < ? ORDER BY id DESC LIMIT ?"
        while len(first) < limit and (rows := await self._database.read(sql, before, _SEGMENTS_A_READ)):
            before = rows[-1][0]
            for _, letters in rows:
                first += (x.envelope() for x in reversed(_decode_letters(letters)) if x.parent is None)
        return first[:limit]

    async def dead_letters(self, *, limit: int = 1000) -> list[DeadLetter]:
        """Return the latest dead letters, oldest first."""
        sql = "SELECT id, at, code, detail, letter FROM dead_letters ORDER BY id DESC LIMIT ?"
        found = []
        for number, at, code, detail, data in reversed(await self._database.read(sql, limit)):
            hop = _hop(decode_letter(data))
            found.append(DeadLetter(number, at, code, detail, hop.envelope, hop.body))
        return found

    async def mutations(self, *, limit: int = 1000) -> list[MutationRecord]:
        """Return the latest submissions to the door, oldest first."""
        rows = await self._database.read(
            """SELECT id, at, requester, digest, outcome, revision, error_code, details, body
               FROM mutation_log ORDER BY id DESC LIMIT ?""",
            limit,
        )
        return [
            MutationRecord(
                number, at, who, digest, outcome, revision, code, msgspec.json.decode(details), body
            )
            for number, at, who, digest, outcome, revision, code, details, body in reversed(rows)
        ]

    async def scan(
        self,
        path: str,
        table: Table[RowT],
        *,
        after: Key | None = None,
        limit: int = 1000,
        reverse: bool = False,
    ) -> list[RowT]:
        """Return up to `limit` rows of a cell's table in key order, following the key `after`."""
        cell = await self._cell(path)
        rows = RowReader(table, dict, lambda span: read_rows(self._database, cell, span))
        return await rows.scan(after=after, limit=limit, reverse=reverse)

    async def stats(self, path: str, *, since: float = 0.0, until: float = math.inf) -> Stats:
        """Sum up the work of one cell that ended at `since` or later, and before `until`."""
        return await read_stats(self._database, await self._cell(path), since, until)

    async def peak_turns(self, path: str, seconds: float) -> int:
        """Return the most turns that a cell has ever taken within so many seconds."""
        return await read_peak(self._database, await self._cell(path), seconds)

    async def _cell(self, path: str) -> int:
        path = paths.join(paths.ROOT, path)
        rows = await self._database.read(
            "SELECT id FROM nodes WHERE path = ? ORDER BY removed_in IS NULL DESC, removed_in DESC", path
        )
        if not rows:
            known = [node.path for node in (await self.graph()).nodes]
            raise ColonyError(f"there is no cell at {path}{did_you_mean(path, known)}")
        return int(rows[0][0])


def _hop(letter: Letter) -> Hop:
    return Hop(letter.envelope(), letter.at, _decode_plain(letter.body))


@asynccontextmanager
async def open_ledger(path: str | os.PathLike[str]) -> AsyncIterator[Ledger]:
    """Read a colony.db, whether or not a colony is running on it."""
    async with read_database(Path(path)) as database:
        yield Ledger(database)

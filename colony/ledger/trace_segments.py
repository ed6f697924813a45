"""Finding one trace's envelopes and turns in the segments, however many segments it spans."""

import math
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from msgspec import Struct

from colony.codec import decoder, encode
from colony.ledger.batch import pack_traces
from colony.ledger.database import Database
from colony.ledger.large_bodies import decode_segment
from colony.ledger.records import StoredMessage, TurnRecord
from colony.ledger.sql import IN_LIST, as_list

Blocks = dict[tuple[int, int], list[int] | None]
"""A cache of `_few_in_block`, by trace and block. Segments never change, so it never goes stale."""

_SEGMENTS_PER_BLOCK = 16_384
_BLOCKS_KEPT = 2048
_FEW = 128
_HOLDS_THE_TRACE = "+last_id >= ? AND oldest_trace <= ? AND instr(traces, ?)"
_SEGMENTS_PER_READ = 256
_BYTES_PER_READ = 1 << 20
_ROW_COST_BYTES = 512
"""Fetching a row takes as long as decoding this many bytes."""
_MAX_JUMPS = 8
_TURNS_PER_JUMP = 3


class _RecordPrefix(Struct, array_like=True, gc=False):
    """The first fields of both a stored message and a turn. It decodes several times as fast as either."""

    id: int
    trace: int


_decode_prefixes = decoder(list[_RecordPrefix])
_decode_turns = decoder(list[TurnRecord])


class TraceSegments:
    """One search for a trace. `room` limits the bytes that each of its reads decodes."""

    def __init__(self, database: Database, blocks: Blocks, trace: int, room: float = math.inf) -> None:
        self.messages: dict[int, StoredMessage] = {}
        """By id. For a dead letter that was retried, this is the latest copy that was read."""
        self.turns: dict[int, TurnRecord] = {}
        self.retried: set[int] = set()
        self.has_more = False
        """Whether the trace has later envelopes than `messages`."""
        self._database = database
        self._blocks = blocks
        self._trace = trace
        self._identity = trace, trace, pack_traces(trace)
        self._room = room
        self._found_in: dict[int, int] = {}

    async def read_messages(self, after: int, limit: int) -> None:
        """Read the first envelopes whose ids are above `after`."""
        room, start = self._room, await self._first_with(max(after + 1, self._trace))
        async with aclosing(self._matching("letters", start, "length(letters) > 1")) as segments:
            async for segment, data in segments:
                for message in decode_segment(data):
                    if message.trace != self._trace or message.id <= after:
                        continue
                    if message.id in self.messages:
                        self.retried.add(message.id)
                    elif len(self.messages) >= limit or (room <= 0 and self.messages):
                        self.has_more = True
                        return
                    self.messages[message.id] = message
                    self._found_in.setdefault(message.id, segment)
                room -= len(data) + _ROW_COST_BYTES

    async def read_message(self, number: int) -> None:
        """Read one envelope. If its first copy has been pruned, this finds the one that a retry made."""
        start = await self._first_with(number)
        matching = self._matching("letters", start, "instr(letters, ?)", self._prefix_of(number))
        async with aclosing(matching) as segments:
            async for segment, data in segments:
                for message in decode_segment(data):
                    if (message.id, message.trace) == (number, self._trace):
                        self.messages[number], self._found_in[number] = message, segment
                        if number <= await self._last_id_before(segment):
                            self.retried.add(number)
                        return

    async def read_turns(self, of: Collection[int]) -> None:
        """Read these messages' turns. With little `room`, a turn long after its message may be missed."""
        if not (missing := set(of)):
            return
        start = min(self._found_in[number] for number in missing)
        for _ in range(_MAX_JUMPS):
            if (reached := await self._read_turns_from(start, missing)) is None:
                return
            if (
                found := await self._next_with_a_turn(reached + 1, sorted(missing)[:_TURNS_PER_JUMP])
            ) is None:
                return
            start = found
        await self._read_turns_from(start, missing)

    async def _next_with_a_turn(self, start: int, of: Collection[int]) -> int | None:
        """SQLite finds the bytes of a few turns far faster than Python decodes them all."""
        test = " OR ".join(["instr(turns, ?)"] * len(of))
        async with aclosing(self._matching("turns", start, test, *map(self._prefix_of, of))) as segments:
            async for segment, data in segments:
                # Small ids match by chance.
                if not set(of).isdisjoint([x.id for x in _decode_prefixes(data)]):
                    return segment
        return None

    async def _read_turns_from(self, start: int, missing: set[int]) -> int | None:
        """Return the segment at which the byte limit was reached, or None if there is no more to find."""
        room = self._room / 8
        async with aclosing(self._matching("turns", start, "length(turns) > 1")) as segments:
            async for segment, data in segments:
                if not missing.isdisjoint([x.id for x in _decode_prefixes(data)]):
                    self.turns |= {x.message: x for x in _decode_turns(data) if x.message in missing}
                    missing.difference_update(self.turns)
                if not missing:
                    break
                if (room := room - len(data) - _ROW_COST_BYTES) <= 0:
                    return segment
        return None

    async def _last_id_before(self, segment: int) -> int:
        """Return the id of the newest envelope of the commits before a segment's."""
        [(last,)] = await self._database.read(
            "SELECT max(last_id) FROM segments WHERE last_id < (SELECT last_id FROM segments WHERE id = ?)",
            segment,
        )
        return last or 0

    def _prefix_of(self, number: int) -> bytes:
        return encode(number) + encode(self._trace)

    async def _first_with(self, number: int) -> int:
        """Return the first segment that may hold an envelope, or one past the last."""
        [(first,)] = await self._database.read(
            """SELECT coalesce(
                   (SELECT min(id) FROM segments INDEXED BY segments_by_trace
                    WHERE last_id = (SELECT min(last_id) FROM segments WHERE last_id >= ?)),
                   (SELECT max(id) + 1 FROM segments), 1)""",
            number,
        )
        return int(first)

    async def _matching(
        self, column: str, start: int, test: str, *values: object
    ) -> AsyncGenerator[tuple[int, bytes]]:
        """Yield a column of each of the trace's segments that passes a test, oldest first."""
        read, size = self._database.read_bulk, 1
        [(first, last)] = await read("SELECT (SELECT min(id) FROM segments), (SELECT max(id) FROM segments)")
        start = max(start, first or 0)
        its: tuple[object, ...]
        while start <= (last or -1):
            end = start - start % _SEGMENTS_PER_BLOCK + _SEGMENTS_PER_BLOCK
            if (few := await self._few_in_block(end, is_complete=end <= last)) is None:
                where, its = f"id >= ? AND id < ? AND {_HOLDS_THE_TRACE}", (start, end, *self._identity)
            else:
                where, its = f"id {IN_LIST}", (as_list([x for x in few if x >= start]),)
            sql = f"SELECT id, length({column}) FROM segments WHERE {where} AND ({test}) ORDER BY id LIMIT ?"
            found = await read(sql, *its, *values, size) if few != [] else []
            start, size = found[-1][0] + 1 if len(found) == size else end, min(4 * size, _SEGMENTS_PER_READ)
            while found:
                ids, room = [], _BYTES_PER_READ
                while found and room > 0:
                    segment, length = found.pop(0)
                    ids.append(segment)
                    room -= length
                sql = f"SELECT id, {column} FROM segments WHERE id {IN_LIST} ORDER BY id"
                for segment, data in await read(sql, as_list(ids)):
                    yield segment, data

    async def _few_in_block(self, end: int, *, is_complete: bool) -> list[int] | None:
        """Return the trace's segments in the block that ends before `end`, or None if they are many."""
        if (key := (self._trace, end)) in self._blocks:
            return self._blocks[key]
        sql = f"SELECT id FROM segments WHERE id >= ? AND id < ? AND {_HOLDS_THE_TRACE} LIMIT {_FEW + 1}"
        rows = await self._database.read_bulk(sql, end - _SEGMENTS_PER_BLOCK, end, *self._identity)
        few = [segment for (segment,) in rows] if len(rows) <= _FEW else None
        if is_complete or few is None:
            if len(self._blocks) >= _BLOCKS_KEPT:
                self._blocks.clear()
            self._blocks[key] = few
        return few

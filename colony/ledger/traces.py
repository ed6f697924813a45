"""Reading the hops of one trace, with the outcome of each."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct

from colony.ledger.database import Database
from colony.ledger.hop_work import HopWork, WorkLimits, read_work
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.past_turns import read_messages
from colony.ledger.records import WAIT_TIMER, StoredMessage
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.trace_segments import Blocks, TraceSegments
from colony.ledger.views import Hop
from colony.messages import Envelope
from colony.values import displayable

_MAX_INT64 = (1 << 63) - 1
_BYTES_PER_PAGE = 12 << 20
"""A page ends early once it has decoded this much of the segments."""
_UNHANDLED = "mail", "awaited", "dead_letters"


class Handled(Struct, frozen=True):
    at: float
    seconds: float


class Dropped(Struct, frozen=True):
    at: float


class DeadLettered(Struct, frozen=True):
    at: float
    code: str
    detail: str


class Unhandled(Struct, frozen=True):
    """It is in a mailbox, or in a turn that has not ended."""

    attempts: int = 0
    cause: str = ""
    next_attempt: float = 0.0
    stuck_since: float = 0.0
    waits_for: str | None = None
    """What its turn is waiting for."""
    waits_until: float | None = None


Fate = Handled | Dropped | DeadLettered | Unhandled | Literal["awaited", "unknown"]
"""`awaited`: kept until a wait takes it. `unknown`: handled or dropped, but its turn was not found."""
_UNKNOWN: Fate = "unknown"


class TracedHop(Struct, frozen=True):
    envelope: Envelope
    at: float
    body: Any
    """None if it was too large to read."""
    body_bytes: int
    fate: Fate
    was_dead: bool
    """It is known to have been a dead letter that was retried."""
    work: HopWork


class TracePart(Struct, frozen=True):
    hops: list[TracedHop]
    """In the order in which they were sent."""
    has_more: bool
    pruned_until: float | None
    """If retention has deleted the start of the trace, the time up to which history is deleted."""


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._blocks: Blocks = {}

    async def hops(self, trace: int, limit: int) -> list[Hop]:
        if not 0 < trace <= _MAX_INT64:
            return []
        found = TraceSegments(self._database, self._blocks, trace)
        await found.read_messages(0, limit)
        fates = await self._fates(found)
        hops = [Hop(x.envelope(), x.at, displayable(x.body)) for x in found.messages.values()]
        for hop in hops:
            match fates[hop.envelope.id]:
                case Handled(seconds=seconds):
                    hop.outcome, hop.seconds = "handled", seconds
                case DeadLettered(code=code):
                    hop.outcome, hop.code = "dead", code
                case Dropped():
                    hop.outcome = "dropped"
        return hops

    async def trace_of(self, number: int) -> int | None:
        """Return the trace of the envelope with this id, or None if that is not on record."""
        if not 0 < number <= _MAX_INT64:
            return None
        sql = " UNION ALL ".join(f"SELECT trace FROM {table} WHERE id = ?1" for table in _UNHANDLED)
        if rows := await self._database.read(sql, number):
            return int(rows[0][0])
        return next((x.trace for x in await read_messages(self._database, [number], _MAX_INT64)), None)

    async def part(self, trace: int, after: int, limit: int, body_bytes: int, work: WorkLimits) -> TracePart:
        """Return up to `limit` hops whose ids are above `after`. A short page may not be the last."""
        found = TraceSegments(self._database, self._blocks, trace, _BYTES_PER_PAGE)
        await found.read_messages(after, limit)
        ids, pruned = set(found.messages), await self._pruned(trace)
        if pruned:  # Mail and dead letters are kept after their segments are deleted.
            for table in _UNHANDLED:
                sql = f"SELECT id FROM {table} WHERE id > ? AND id <= ? AND +trace = ? ORDER BY id LIMIT ?"
                end = min(pruned[1], max(found.messages)) if found.has_more else pruned[1]
                rows = await self._database.read(sql, max(after, trace - 1), end, trace, limit + 1)
                ids.update(number for (number,) in rows)
        hops = await self._described(found, sorted(ids)[:limit], body_bytes, work)
        return TracePart(hops, found.has_more or len(ids) > limit, pruned and pruned[0])

    async def one(self, trace: int, number: int, work: WorkLimits) -> TracePart:
        """Return one hop with its whole body, or none if the trace has no such hop on record."""
        found = TraceSegments(self._database, self._blocks, trace, _BYTES_PER_PAGE)
        if not await self._unhandled([number]):
            await found.read_message(number)
        hops = [
            x for x in await self._described(found, [number], _MAX_INT64, work) if x.envelope.trace == trace
        ]
        pruned = await self._pruned(trace)
        return TracePart(hops, False, pruned and pruned[0])

    async def _pruned(self, trace: int) -> tuple[float, int] | None:
        """If a trace's first envelope is pruned, return the horizon, and an id that no pruned one exceeds."""
        [(horizon, oldest)] = await self._database.read(
            "SELECT (SELECT value FROM meta WHERE key = 'horizon'), (SELECT min(last_id) FROM segments)"
        )
        if horizon is None or trace > oldest or await read_messages(self._database, [trace], _MAX_INT64):
            return None
        return horizon, oldest

    async def _described(
        self, found: TraceSegments, ids: list[int], body_bytes: int, limits: WorkLimits
    ) -> list[TracedHop]:
        found.messages = {number: found.messages[number] for number in ids if number in found.messages}
        fates, work = await self._fates(found, ids), await read_work(self._database, ids, limits)
        # These have the target that a retry gave them.
        unhandled = [
            x for x in ids if isinstance(fates[x], DeadLettered | Unhandled) or fates[x] == "awaited"
        ]
        current = await self._current(unhandled, body_bytes)
        hops = []
        for number in ids:
            first = found.messages.get(number)
            if (known := current.get(number, (first, len(first.body)) if first else None)) is None:
                continue  # It has just been handled or dropped, and its segment is gone.
            message, size = known
            envelope, fate = message.envelope(), fates[number]
            was_dead = number in found.retried or bool(first and first.target != message.target)
            if isinstance(fate, Handled) and not message.target:
                envelope, was_dead = await self._rerouted(message, found.turns[number].cell), True
            body = displayable(message.body) if size <= body_bytes else None
            hops.append(TracedHop(envelope, message.at, body, size, fate, was_dead, work[number]))
        return hops

    async def _rerouted(self, message: StoredMessage, node: int) -> Envelope:
        """Return the envelope of a message that had no target, until a retry delivered it to `node`."""
        for (path,) in await self._database.read("SELECT path FROM nodes WHERE id = ?", node):
            message.target = path
        return message.envelope()

    async def _fates(self, found: TraceSegments, ids: Collection[int] | None = None) -> dict[int, Fate]:
        """The turns are read last, so that a message that is handled meanwhile is not missed."""
        ids = found.messages.keys() if ids is None else ids
        fates = dict.fromkeys(ids, _UNKNOWN) | (unhandled := await self._unhandled(ids))
        await found.read_turns(found.messages.keys() - unhandled.keys())
        for number, turn in found.turns.items():
            fates[number] = Dropped(turn.at) if turn.dropped else Handled(turn.at, turn.seconds)
        return fates

    async def _unhandled(self, ids: Collection[int]) -> dict[int, Fate]:
        # One statement, so that a message cannot move from one table to another between reads.
        rows = await self._database.read(
            f"""WITH wanted AS (SELECT value FROM json_each(?))
                SELECT 'mail', id, attempts, cause, not_before, stuck_since, timers.route, nullif(due, 9e999)
                FROM mail LEFT JOIN timers
                    ON timers.node = mail.node AND timers.key = mail.key AND name = '{WAIT_TIMER}' || id
                WHERE id IN wanted
                UNION ALL SELECT 'awaited', id, 0, 0, 0, 0, 0, 0 FROM awaited WHERE id IN wanted
                UNION ALL SELECT 'dead', id, at, code, detail, 0, 0, 0
                FROM dead_letters WHERE id IN wanted""",
            as_list(ids),
        )
        fates: dict[int, Fate] = {}
        for table, number, *x in rows:
            if table == "mail":
                fates[number] = Unhandled(*x)
            else:
                fates[number] = "awaited" if table == "awaited" else DeadLettered(*x[:3])
        return fates

    async def _current(self, ids: Collection[int], body_bytes: int) -> dict[int, tuple[StoredMessage, int]]:
        """Return each with the size of its body, which is left out if that is over `body_bytes`."""
        found = {}
        for table in _UNHANDLED if ids else ():
            digest = "NULL" if table == "awaited" else "its.body"
            sql = f"""SELECT message, length(large.body), iif(length(large.body) <= ?, large.body, NULL)
                      FROM {table} AS its LEFT JOIN bodies AS large ON hash = {digest} WHERE id {IN_LIST}"""
            for data, size, body in await self._database.read(sql, body_bytes, as_list(ids)):
                message = decode_stored_message(data, body)
                found[message.id] = message, size or len(message.body)
        return found

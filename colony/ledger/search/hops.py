"""Finding traces by their hops.

A trace is listed once, at its newest hop that matches. It may have more such hops on later pages, so a cursor
also names the segments in which unfinished traces were listed, and the next page looks at those again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from colony import paths
from colony.codec import decoder, encode
from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.large_bodies import decode_segment
from colony.ledger.records import StoredMessage, TurnRecord
from colony.ledger.search.prefilter import Clause, Prefilter
from colony.ledger.search.scan import Criteria, Deadline, Matches, Scan, ScannedTable, cursor_numbers
from colony.ledger.search.text_matcher import TextMatcher
from colony.ledger.sql import IN_LIST, as_list
from colony.messages import Envelope
from colony.values import displayable

_SEGMENTS = ScannedTable("segments", "letters", "length(letters)", 16_384)
_END_OF_SEGMENT = 1 << 20
"""More messages than a segment has."""
_MESSAGES_BETWEEN_CHECKS = 512
_MAX_SHOWN_BYTES = 16 << 10
_BYTES_OF_TURNS = 1 << 20

_decode_turns = decoder(list[TurnRecord])

HopPosition = tuple[int, int]
"""A segment's id, and an index into its messages."""
FoundHopOutcome = Literal["waiting", "handled", "dead", "dropped", "unknown"]


class FoundHop(Struct, frozen=True):
    envelope: Envelope
    at: float
    body: Any
    """A large one is replaced by a text that gives its size."""
    fate: FoundHopOutcome
    """`unknown` if finding out would take too long. `Ledger.trace` always gives the outcome."""
    code: str | None = None
    """The dead letter's code."""


class _HopFilter:
    def __init__(self, wanted: Criteria) -> None:
        cell, name, key = storable(wanted.cell), storable(wanted.type).casefold(), storable(wanted.key)
        since, until, inside = wanted.since, wanted.until, f"{cell}/"
        clauses: list[Clause] = []
        self._steps: list[Callable[[Sequence[StoredMessage]], list[StoredMessage]]] = []
        if key:
            clauses.append([encode(key)])
            self._steps.append(lambda xs: [x for x in xs if x.key == key])
        if cell and cell != paths.ROOT:
            clauses.append([cell.encode()])
            self._steps.append(lambda xs: [x for x in xs if f"{x.target or x.sender}/".startswith(inside)])
        if name:
            clauses.append([storable(wanted.type)])
            self._steps.append(lambda xs: [x for x in xs if x.route.casefold() == name])
        if since > -math.inf or until < math.inf:
            self._steps.append(lambda xs: [x for x in xs if since <= x.at < until])
        if wanted.text:
            text = TextMatcher(wanted.text)
            clauses.insert(0, text.clause)
            self._steps.append(
                lambda xs: [x for x in xs if text.is_in_envelope(x) or text.is_in_body(x.body)]
            )
        self.prefilter = Prefilter(clauses)

    def matching(self, messages: list[StoredMessage]) -> list[StoredMessage]:
        for step in self._steps:
            messages = step(messages)
        return messages


class _HopSearch:
    def __init__(self, database: Database, wanted: Criteria) -> None:
        self.listed: dict[int, int] = {}
        """By trace, the segment in which it was found."""
        self.found: list[tuple[int, StoredMessage]] = []
        self._database = database
        self._filter = _HopFilter(wanted)

    async def run(
        self,
        before: HopPosition,
        end: HopPosition,
        deadline: Deadline,
        limit: float = math.inf,
        pieces: float = math.inf,
    ) -> HopPosition | None:
        """Search from `before` back to `end`. If it stops early, return the `before` to continue from."""
        scan = Scan(self._database, _SEGMENTS, self._filter.prefilter, before[0], end[0])
        while not scan.done:
            for segment, data in await scan.piece():
                messages = decode_segment(data)
                high = min(len(messages), before[1] if segment == before[0] else _END_OF_SEGMENT)
                lowest = end[1] if segment == end[0] else 0
                while high > lowest:
                    low = max(high - _MESSAGES_BETWEEN_CHECKS, lowest)
                    if extra := self._take(segment, messages[low:high], limit):
                        return segment, next(n for n in range(high, low, -1) if messages[n - 1] is extra)
                    high = low
                    if deadline.passed and (segment, high) > end:
                        return (segment, high) if high else (segment - 1, _END_OF_SEGMENT)
                    await deadline.pause_if_due()
            pieces -= 1
            if (deadline.passed or pieces <= 0) and not scan.done:
                return scan.next, _END_OF_SEGMENT
        return None

    def _take(self, segment: int, messages: list[StoredMessage], limit: float) -> StoredMessage | None:
        """Return the first match for which the page has no room."""
        listed = self.listed
        for message in reversed(self._filter.matching([x for x in messages if x.trace not in listed])):
            if message.trace not in listed:
                if len(self.found) >= limit:
                    return message
                listed[message.trace] = segment
                self.found.append((segment, message))
        return None


async def find_hops(
    database: Database, wanted: Criteria, seconds: float, pieces: float = math.inf
) -> Matches[FoundHop]:
    deadline, search = Deadline(seconds), _HopSearch(database, wanted)
    newest, oldest = await _segments_between(database, wanted.since, wanted.until)
    before, unchecked = (newest, _END_OF_SEGMENT), list[int]()
    if wanted.after:
        segment, index, high, low = cursor_numbers(wanted.after, 4)
        before = min(before, (segment, index))
        end = max((max(low, oldest), 0), before)
        if high and await search.run((min(high, newest), _END_OF_SEGMENT), end, Deadline(seconds / 2)):
            unchecked = [high, low]
        search.found.clear()
    stop = await search.run(before, (oldest, 0), deadline, wanted.limit, pieces)
    hops = await _with_fates(database, search.found)
    sql = "SELECT at, last_id FROM segments WHERE id <= ? ORDER BY id DESC LIMIT 1"
    if stop is None or not (rows := await database.read_bulk(sql, stop[0])):
        return Matches(hops, may_repeat=bool(unchecked))
    [(at, last_id)] = rows
    again = [*unchecked, *(segment for trace, segment in search.listed.items() if trace <= last_id)]
    cursor = "-".join(map(str, (*stop, max(again, default=0), min(again, default=0))))
    return Matches(hops, cursor, at if len(hops) < wanted.limit else None, bool(unchecked))


async def _segments_between(database: Database, since: float, until: float) -> tuple[int, int]:
    """Return the newest and the oldest segment that may have a message in this time range.

    A segment's timestamp is later than its messages, which may have been sent during the previous commit.
    Timestamps go backwards if the clock is set back.
    """
    by_time = "FROM segments INDEXED BY segments_by_time WHERE"
    [(newest, oldest)] = await database.read_bulk(
        "SELECT (SELECT max(id) FROM segments), (SELECT min(id) FROM segments)"
    )
    if newest is None:
        return 0, 1
    if until < math.inf:
        sql = f"SELECT DISTINCT at {by_time} at >= ? ORDER BY at LIMIT 3"
        if len(stamps := await database.read_bulk(sql, until)) == 3:
            [(newest,)] = await database.read_bulk(f"SELECT max(+id) {by_time} at <= ?", *stamps[-1])
    if since > -math.inf:
        [(first,)] = await database.read_bulk(f"SELECT min(+id) {by_time} at >= ?", since)
        oldest = max(oldest, (first or newest or 0) - 1)
    return newest or 0, oldest


async def _with_fates(database: Database, found: Sequence[tuple[int, StoredMessage]]) -> list[FoundHop]:
    if not found:
        return []
    ids = {message.id for _, message in found}
    [(dead_letters, mail, turns)] = await database.read_bulk(
        f"""SELECT (SELECT json_group_object(CAST(id AS TEXT), code) FROM dead_letters WHERE id {IN_LIST}),
                   (SELECT json_group_array(id) FROM mail WHERE id {IN_LIST}),
                   (SELECT group_concat(hex(turns)) FROM segments WHERE id IN (SELECT id FROM (
                        SELECT id, sum(length(turns)) OVER (ORDER BY id DESC) AS bytes
                        FROM segments WHERE id {IN_LIST}) WHERE bytes <= ?))""",
        as_list(ids),
        as_list(ids),
        as_list({segment + later for segment, _ in found for later in range(3)}),
        _BYTES_OF_TURNS,
    )
    codes = msgspec.json.decode(dead_letters, type=dict[int, str])
    fates: dict[int, FoundHopOutcome] = {
        turn.message: "dropped" if turn.dropped else "handled"
        for data in (turns.split(",") if turns else ())
        for turn in _decode_turns(bytes.fromhex(data))
        if turn.message in ids
    }
    fates |= dict.fromkeys(msgspec.json.decode(mail), "waiting")
    fates |= dict.fromkeys(codes, "dead")
    return [
        FoundHop(x.envelope(), x.at, _shown(x.body), fates.get(x.id, "unknown"), codes.get(x.id))
        for _, x in found
    ]


def _shown(body: bytes) -> Any:
    return displayable(body) if len(body) <= _MAX_SHOWN_BYTES else f"<{len(body):,} bytes: see the trace>"

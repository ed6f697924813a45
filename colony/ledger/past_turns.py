"""Reading a cell's latest turns out of the record, with what they sent and the scores that followed.

Nothing indexes the record by cell or by parent. So one pass goes back from the newest segment to find the
turns, and a second goes forward over the same segments to find their descendants.
"""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from msgspec import Struct

from colony.codec import decoder
from colony.ledger.batch import pack_traces
from colony.ledger.database import Database
from colony.ledger.large_bodies import decode_segment
from colony.ledger.records import StoredMessage, TurnRecord
from colony.ledger.rehearsal_views import MAX_DEPTH, MAX_DESCENDANTS, RecordedTurn, ScoreReport, mean_scores
from colony.ledger.sql import IN_LIST, as_list
from colony.values import displayable

MAX_TURNS_SEARCHED = 500_000
MAX_BYTES_SEARCHED = 256 << 20
MAX_BYTES_RETURNED = 32 << 20
MAX_EMITTED = 16
MAX_EMITTED_BYTES = 4 << 20

_SEGMENTS_PER_PAGE = 1024
_BYTES_PER_PAGE = 1 << 20
_MAX_INT64 = (1 << 63) - 1

_decode_turns = decoder(list[TurnRecord])


class _SegmentPage(Struct, frozen=True):
    """Consecutive segments that are read together."""

    oldest: int
    newest: int
    size: int
    last_id: int
    """The `last_id` of the oldest segment."""


class _FoundTurn(Struct, eq=False):
    turn: TurnRecord
    message: StoredMessage | None = None
    emitted: list[tuple[str, bytes]] = []
    last_recipients: set[int] = set()
    """The cells that received the last message in `emitted`."""
    descendants: int = 0

    @property
    def size(self) -> int:
        return sum(len(body) for _, body in self.emitted) + (len(self.message.body) if self.message else 0)

    def note_sent(self, sent: StoredMessage) -> None:
        if self.emitted[-1:] == [(sent.route, sent.body)] and sent.cell not in self.last_recipients:
            self.last_recipients.add(sent.cell)
        elif (
            len(self.emitted) < MAX_EMITTED
            and len(sent.body) + sum(len(body) for _, body in self.emitted) <= MAX_EMITTED_BYTES
        ):
            self.emitted.append((sent.route, sent.body))
            self.last_recipients = {sent.cell}


class _DescendantTracker:
    """Follows the descendants of some turns of one cell. It must be given the segments oldest first."""

    def __init__(self, node: int, turns: list[TurnRecord]) -> None:
        self.found = {x.message: _FoundTurn(x) for x in turns}
        """By message, oldest first."""
        self.handled: dict[int, tuple[TurnRecord, int]] = {x.message: (x, x.message) for x in turns}
        """By message, each turn that may have scores, with the message that it descends from."""
        self._node = node
        self._origins = {x.message: (x.message, 0) for x in turns}
        """By message, the one that it descends from, and in how many hops."""
        self.size = 0

    def take(self, messages: list[StoredMessage], turns: list[TurnRecord]) -> None:
        for message in messages:
            if found := self.found.get(message.id):
                self.size += 0 if found.message else len(message.body)
                found.message = message
            if message.parent in self._origins:
                self._take_child(message, *self._origins[message.parent])
            while self.size > MAX_BYTES_RETURNED:
                self.size -= self.found.pop(next(iter(self.found))).size
        for turn in turns:
            if turn.message in self._origins and turn.cell != self._node:
                self.handled[turn.message] = turn, self._origins[turn.message][0]

    def _take_child(self, message: StoredMessage, origin: int, depth: int) -> None:
        is_next_turn = message.cell == self._node or message.id in self.found
        # A message that was retried is on record twice.
        if (found := self.found.get(origin)) is None or (message.id in self._origins and not is_next_turn):
            return
        if depth == 0:
            before = found.size
            found.note_sent(message)
            self.size += found.size - before
        if not is_next_turn and depth < MAX_DEPTH and found.descendants < MAX_DESCENDANTS:
            found.descendants += 1
            self._origins[message.id] = origin, depth + 1


async def read_recorded(database: Database, node: int, since: float, limit: int) -> list[RecordedTurn]:
    turns, pages = await _latest_turns(database, node, since, limit)
    tracker, traces = _DescendantTracker(node, turns), {pack_traces(x.trace) for x in turns}
    sql = "SELECT traces, letters, turns FROM segments WHERE id BETWEEN ? AND ? ORDER BY id"
    for page in reversed(pages if turns else []):
        for its_traces, messages, its_turns in await database.read(sql, page.oldest, page.newest):
            if any(its_traces[n : n + 8] in traces for n in range(0, len(its_traces), 8)):
                tracker.take(decode_segment(messages), _decode_turns(its_turns))
    # These waited in the mailbox since before the oldest page.
    missing = [number for number, x in tracker.found.items() if x.message is None]
    for message in await read_messages(database, missing, MAX_BYTES_RETURNED - tracker.size):
        tracker.found[message.id].message = message
    reports = await _reports(database, tracker)
    return [
        RecordedTurn(
            number,
            x.turn.at,
            x.message.route,
            displayable(x.message.body),
            [(route, displayable(body)) for route, body in x.emitted],
            mean_scores(reports.get(number, ())),
            x.message.context or {},
        )
        for number, x in tracker.found.items()
        if x.message
    ]


async def read_messages(
    database: Database, ids: Collection[int], room: int = MAX_BYTES_RETURNED
) -> list[StoredMessage]:
    """Return the messages that are still stored, newest first, while their bodies fit in `room` bytes."""
    found: list[StoredMessage] = []
    wanted, searched = {x for x in ids if 0 < x <= _MAX_INT64}, 0
    while wanted and searched < MAX_BYTES_SEARCHED:
        # A large commit takes several segments. Later ones with that `last_id` may have only turns.
        parts = await database.read(
            """SELECT id FROM segments INDEXED BY segments_by_trace
               WHERE last_id = (SELECT min(last_id) FROM segments WHERE last_id >= ?) AND length(letters) > 1
               ORDER BY id DESC""",
            newest := max(wanted),
        )
        for (segment,) in parts:
            for (data,) in await database.read("SELECT letters FROM segments WHERE id = ?", segment):
                searched += len(data)
                for message in (x for x in reversed(decode_segment(data)) if x.id in wanted):
                    if (room := room - len(message.body)) < 0:
                        return found
                    wanted.remove(message.id)
                    found.append(message)
            if newest not in wanted:
                break
        else:
            break  # Retention deletes the oldest first, so the rest are gone too.
    return found


async def _pages(database: Database) -> AsyncGenerator[_SegmentPage, None]:
    """Yield pages of segments, newest first."""
    sql = """SELECT id, length(turns) + length(letters), last_id FROM segments
             WHERE id < ? ORDER BY id DESC LIMIT ?"""
    before = _MAX_INT64
    while rows := await database.read(sql, before, _SEGMENTS_PER_PAGE):
        newest, size = 0, 0
        for before, its_size, last_id in rows:
            newest, size = newest or before, size + its_size
            if size >= _BYTES_PER_PAGE or before == rows[-1][0]:
                yield _SegmentPage(before, newest, size, last_id)
                newest, size = 0, 0


async def _latest_turns(
    database: Database, node: int, since: float, limit: int
) -> tuple[list[TurnRecord], list[_SegmentPage]]:
    """Return the turns, oldest first, and the pages that hold their descendants, newest first."""
    found: dict[int, TurnRecord] = {}
    pages: list[_SegmentPage] = []
    searched, size, has_all = 0, 0, False
    sql = "SELECT turns FROM segments WHERE id BETWEEN ? AND ? ORDER BY id"
    async with aclosing(_pages(database)) as newest_first:
        async for page in newest_first:
            pages.append(page)
            rows = await database.read(sql, page.oldest, page.newest)
            turns = [x for (data,) in rows for x in _decode_turns(data)]
            for x in reversed(turns):
                if x.cell == node and x.at >= since and not (x.upkeep or x.dropped) and len(found) < limit:
                    found.setdefault(x.message, x)
            has_all = has_all or len(found) >= limit or (bool(turns) and max(x.at for x in turns) < since)
            searched, size = searched + max(len(turns), len(rows)), size + page.size
            # Continue back to where the messages were sent, since a turn's asks are stored before the turn.
            if has_all and page.last_id < min(found, default=_MAX_INT64):
                break
            if searched >= MAX_TURNS_SEARCHED or size >= MAX_BYTES_SEARCHED:
                break
    return list(reversed(found.values())), pages


async def _reports(database: Database, tracker: _DescendantTracker) -> dict[int, list[ScoreReport]]:
    """Return the scores by the message that they descend from."""
    sent_at = {number: x.message.at for number, x in tracker.found.items() if x.message}
    by_cell: dict[int, list[tuple[TurnRecord, int]]] = {}
    for turn, origin in tracker.handled.values():
        if origin in sent_at:
            by_cell.setdefault(turn.cell, []).append((turn, origin))
    reports: dict[int, list[ScoreReport]] = {}
    for cell, turns in by_cell.items():
        rows = await database.read(
            f"""SELECT letter, at, path, name, value FROM scores JOIN nodes ON nodes.id = cell
                WHERE cell = ? AND at BETWEEN ? AND ? AND letter {IN_LIST}""",
            cell,
            min(min(turn.at, sent_at[origin]) for turn, origin in turns),
            max(turn.at for turn, _ in turns),
            as_list([turn.message for turn, _ in turns]),
        )
        for message, at, path, name, value in rows:
            turn, origin = tracker.handled[message]
            if at >= min(turn.at, sent_at[origin]):  # An earlier score is backdated, and is about other work.
                reports.setdefault(origin, []).append((path, name, value))
    return reports

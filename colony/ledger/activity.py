"""One cell's recent turns, calls and failures. Unlike `Ledger.stats`, each query reads a bounded amount."""

from collections.abc import Collection
from itertools import accumulate

from msgspec import Struct

from colony.ledger.database import Database
from colony.ledger.large_bodies import decode_segment
from colony.ledger.records import TurnRecord
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.stats import read_turns
from colony.ledger.views import Score

MAX_RECENT_CALLS = MAX_RECENT_SCORES = 10_000

_MAX_SEGMENTS = 10_000
_MAX_TURN_BYTES = 2 << 20
_MAX_MESSAGE_BYTES = 8 << 20


class CallTotals(Struct, frozen=True):
    calls: int
    seconds: float
    prompt_tokens: int
    reused_tokens: int
    output_tokens: int
    first_token_seconds: float | None
    """The mean."""


class RecentWork(Struct, frozen=True):
    turns: list[TurnRecord]
    turns_since: float | None
    """The time at which `turns` begins, if there were too many since the requested time to read them all."""
    pruned: bool
    """Part of the window was deleted to stay under the quota."""
    models: dict[str, CallTotals]
    """Of the latest `MAX_RECENT_CALLS` calls."""
    scores: dict[str, Score]
    """Of the latest `MAX_RECENT_SCORES` scores."""


class FailureReport(Struct, frozen=True):
    id: int
    at: float
    message: int | None
    """None for a background task."""
    report: str
    trace: int | None = None
    """`trace`, `type` and `key` are those of the message, if it was found."""
    type: str = ""
    key: str = ""


async def read_activity(database: Database, cell: int, since: float) -> RecentWork:
    sql = "SELECT id, length(turns), at FROM segments WHERE at >= ? ORDER BY at DESC, id DESC LIMIT ?"
    segments = await database.read(sql, since, _MAX_SEGMENTS + 1)
    fit = sum(total <= _MAX_TURN_BYTES for total in accumulate(size for _, size, _ in segments))
    count = min(max(fit, 1), _MAX_SEGMENTS)
    turns = [
        turn
        async for some in read_turns(database, [row[:2] for row in reversed(segments[:count])], cell, since)
        for turn in some
    ]
    [(pruned,)] = await database.read("SELECT count(*) FROM meta WHERE key = 'horizon' AND value >= ?", since)
    latest = "(SELECT * FROM {} WHERE cell = ? AND at >= ? ORDER BY at DESC LIMIT ?)"
    sql = f"""SELECT model, count(*), total(seconds), sum(prompt_tokens), sum(reused_tokens),
                     sum(output_tokens), avg(first_token_seconds)
              FROM {latest.format("model_calls")} GROUP BY model"""
    models = {name: CallTotals(*x) for name, *x in await database.read(sql, cell, since, MAX_RECENT_CALLS)}
    sql = (
        f"SELECT name, count(*), avg(value), min(value), max(value) FROM {latest.format('scores')} GROUP BY 1"
    )
    scores = {name: Score(*x) for name, *x in await database.read(sql, cell, since, MAX_RECENT_SCORES)}
    return RecentWork(
        turns, segments[count][2] if count < len(segments) else None, bool(pruned), models, scores
    )


async def read_failures(database: Database, cell: int, skip: int, limit: int) -> list[FailureReport]:
    rows = await database.read(
        """SELECT rowid, at, letter, error FROM failures WHERE cell = ?
           ORDER BY at DESC, rowid DESC LIMIT ? OFFSET ?""",
        cell,
        limit,
        skip,
    )
    found = await _find_messages(database, {message for _, _, message, _ in rows if message})
    return [FailureReport(*row, *found.get(row[2], ())) for row in rows]


async def _find_messages(database: Database, ids: Collection[int]) -> dict[int, tuple[int, str, str]]:
    """Return the trace, type and key of each message that is found within a few megabytes of the record."""
    each = f"SELECT id, trace, route, key FROM {{}} WHERE id {IN_LIST}"
    sql = f"{each.format('mail')} UNION ALL {each.format('dead_letters')}"
    found = {row[0]: row[1:] for row in await database.read(sql, as_list(ids), as_list(ids))}
    room = _MAX_MESSAGE_BYTES
    for number in sorted(ids, reverse=True):
        if number in found:
            continue
        for (data,) in await database.read(
            """SELECT letters FROM segments WHERE length(letters) <= ? AND id = (
                   SELECT id FROM segments WHERE last_id = (
                       SELECT min(last_id) FROM segments WHERE last_id >= ?) ORDER BY id LIMIT 1)""",
            room,
            number,
        ):
            room -= len(data)
            found |= {x.id: (x.trace, x.route, x.key) for x in decode_segment(data) if x.id in ids}
    return found

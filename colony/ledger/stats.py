"""Aggregates of one cell's work."""

import math
from array import array
from collections import deque
from collections.abc import AsyncIterator

from colony.codec import decoder
from colony.ledger.database import Database
from colony.ledger.records import TurnRecord
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.views import Score, Stats

_decode_turns = decoder(list[TurnRecord])
_SEGMENTS_A_READ = 32


async def _turns(
    database: Database, cell: int, since: float, until: float
) -> AsyncIterator[list[TurnRecord]]:
    # A segment is stamped after its turns, which may have ended while the one before was being written.
    # Stamps go back when the clock does, so the window's segments need not be in a row.
    stamped = await database.read(
        """SELECT id FROM segments WHERE at >= ?1 AND at < ?2
           UNION ALL SELECT * FROM (SELECT id FROM segments WHERE at >= ?2 ORDER BY at, id LIMIT 1)""",
        since,
        until,
    )
    segments = sorted({number + later for (number,) in stamped for later in range(3)})
    for start in range(0, len(segments), _SEGMENTS_A_READ):
        sql = f"SELECT turns FROM segments WHERE id {IN_LIST} ORDER BY id"
        rows = await database.read(sql, as_list(segments[start : start + _SEGMENTS_A_READ]))
        turns = (x for (data,) in rows for x in _decode_turns(data) if x.cell == cell)
        yield [x for x in turns if since <= x.at < until and not x.upkeep]


async def read_stats(database: Database, cell: int, since: float, until: float) -> Stats:
    seconds = array("d")
    async for turns in _turns(database, cell, since, until):
        seconds.extend(turn.seconds for turn in turns)
    window = "WHERE cell = ?1 AND at >= ?2 AND at < ?3"
    [(failures, dead, calls, model_seconds, prompt, output)] = await database.read(
        f"""SELECT (SELECT count(*) FROM failures {window}),
                   (SELECT count(*) FROM dead_letters WHERE node = ?1 AND at >= ?2 AND at < ?3),
                   count(*), total(seconds), total(prompt_tokens), total(output_tokens)
            FROM model_calls {window}""",
        cell,
        since,
        until,
    )
    sql = f"""SELECT name, count(*), avg(value), min(value), max(value),
                     coalesce(max(avg(value * value) - avg(value) * avg(value), 0), 0)
              FROM scores {window} GROUP BY name"""
    scores = {name: Score(*numbers) for name, *numbers in await database.read(sql, cell, since, until)}
    pruned = bool(await database.read("SELECT 1 FROM meta WHERE key = 'horizon' AND value >= ?", since))
    ranked = sorted(seconds)
    p50, p95, p99 = (ranked[math.ceil(q * len(ranked)) - 1] if ranked else None for q in (0.5, 0.95, 0.99))
    mean = math.fsum(ranked) / len(ranked) if ranked else None
    tokens = int(prompt), int(output)
    return Stats(
        len(ranked), failures, dead, mean, p50, p95, p99, calls, model_seconds, *tokens, scores, pruned
    )


async def read_peak(database: Database, cell: int, seconds: float) -> int:
    within: deque[float] = deque()
    peak = 0
    async for turns in _turns(database, cell, -math.inf, math.inf):
        for turn in turns:
            within.append(turn.at)
            while within and within[0] <= turn.at - seconds:
                within.popleft()
            peak = max(peak, len(within))
    return peak

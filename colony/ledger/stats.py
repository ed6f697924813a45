"""Aggregates of one cell's work."""

import math
from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator

from colony.codec import decoder
from colony.ledger.database import Database
from colony.ledger.drivers import Row
from colony.ledger.records import TurnRecord
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.views import ModelUse, Score, Stats

_decode_turns = decoder(list[TurnRecord])
_BYTES_PER_READ = 256 << 10
_HISTOGRAM_STEP = 1.01


async def _turns(
    database: Database, cell: int, since: float, until: float
) -> AsyncIterator[list[TurnRecord]]:
    # A segment's timestamp is later than its turns, which may have ended during the previous commit.
    # Timestamps go backwards if the clock is set back, so the window's segments may not be consecutive.
    sizes = await database.read(
        """SELECT id, length(turns) FROM segments WHERE id IN (
               SELECT id + column1 FROM (
                   SELECT id FROM segments WHERE at >= ?1 AND at < ?2
                   UNION ALL SELECT * FROM (SELECT id FROM segments WHERE at >= ?2 ORDER BY at, id LIMIT 1)
               ), (VALUES (0), (1), (2)))
           AND length(turns) > 1 ORDER BY id""",
        since,
        until,
    )
    async for turns in read_turns(database, sizes, cell, since, until):
        yield turns


async def read_turns(
    database: Database, sizes: Iterable[Row], cell: int, since: float, until: float = math.inf
) -> AsyncIterator[list[TurnRecord]]:
    """Yield a cell's turns from some segments, each given as its id and the size of its turns."""
    sql = f"SELECT turns FROM segments WHERE id {IN_LIST} ORDER BY id"
    for segments in _group_by_size(sizes):
        yield [
            x
            for (data,) in await database.read(sql, as_list(segments))
            for x in _decode_turns(data)
            if x.cell == cell and since <= x.at < until and not x.upkeep
        ]


def _group_by_size(sizes: Iterable[Row]) -> Iterator[list[int]]:
    """Group segments by their bytes. A quiet colony has one for each turn, and each read takes a thread."""
    segments, total = [], 0
    for number, size in sizes:
        segments.append(number)
        if (total := total + size) >= _BYTES_PER_READ:
            yield segments
            segments, total = [], 0
    if segments:
        yield segments


def _summary(ranked: list[float], *quantiles: float) -> list[float | None]:
    """Return the mean, and then the quantiles."""
    if not ranked:
        return [None] * (1 + len(quantiles))
    return [math.fsum(ranked) / len(ranked), *(ranked[math.ceil(q * len(ranked)) - 1] for q in quantiles)]


def _histogram(ranked: list[float]) -> dict[float, int]:
    """Count the values by bucket. A bucket's upper bound is zero or a power of `_HISTOGRAM_STEP`."""
    start = bisect_right(ranked, 0.0)
    counts = {0.0: start} if start else {}
    while start < len(ranked):
        power = math.floor(math.log(ranked[start], _HISTOGRAM_STEP))
        while (bound := _HISTOGRAM_STEP**power) < ranked[start]:
            power += 1
        end = bisect_right(ranked, bound, start)
        counts[bound], start = end - start, end
    return counts


async def read_stats(database: Database, cell: int, since: float, until: float) -> Stats:
    seconds, responses = array("d"), array("d")
    async for turns in _turns(database, cell, since, until):
        seconds.extend([x.seconds for x in turns])
        # A response takes at least its turn, even if the clock was set back meanwhile.
        responses.extend([max(x.at - x.sent, x.seconds) for x in turns if x.sent is not None])
    window = "WHERE cell = ?1 AND at >= ?2 AND at < ?3"
    [(failures, dead, failed_messages, pruned)] = await database.read(
        f"""SELECT (SELECT count(*) FROM failures {window}),
                   (SELECT count(*) FROM dead_letters WHERE node = ?1 AND at >= ?2 AND at < ?3),
                   (SELECT count(*) FROM (
                        SELECT coalesce(letter, -rowid) FROM failures {window}
                        UNION SELECT id FROM dead_letters WHERE node = ?1 AND at >= ?2 AND at < ?3)),
                   EXISTS (SELECT 1 FROM meta WHERE key = 'horizon' AND value >= ?2)""",
        cell,
        since,
        until,
    )
    sql = f"""SELECT name, count(*), avg(value), min(value), max(value),
                     coalesce(max(avg(value * value) - avg(value) * avg(value), 0), 0)
              FROM scores {window} GROUP BY name"""
    scores = {name: Score(*numbers) for name, *numbers in await database.read(sql, cell, since, until)}
    sql = f"""SELECT model, count(*), total(seconds), sum(prompt_tokens), sum(output_tokens)
              FROM model_calls {window} GROUP BY model"""
    by_model = await database.read(sql, cell, since, until)
    calls, model_seconds, prompt, output = (sum(row[column] for row in by_model) for column in (1, 2, 3, 4))
    ranked, ranked_responses = sorted(seconds), sorted(responses)
    mean, p50, p95, p99 = _summary(ranked, 0.5, 0.95, 0.99)
    response_mean, response_p95 = _summary(ranked_responses, 0.95)
    return Stats(
        len(seconds), failures, dead, mean, p50, p95, p99, calls, float(model_seconds), prompt, output,
        scores, bool(pruned), response_mean, response_p95, _histogram(ranked), _histogram(ranked_responses),
        {name: ModelUse(*use) for name, *use in by_model}, failed_messages,
    )  # fmt: skip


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

"""Building the two ledgers."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.page.shop import FIRST_ORDER, HOPS_AN_ORDER, open_shop, place_orders
from cells.alerts.messages import Flag, Quote
from colony.codec import decoder, encode
from colony.ledger.batch import pack_traces
from colony.ledger.large_bodies import decode_segment
from colony.ledger.records import TurnRecord

_QUIET_SECONDS = 180 * 86400


async def build_busy(path: Path, hops: int) -> None:
    """Real cells at full speed, so that a segment has thousands of hops."""
    async with open_shop(path) as colony:
        await place_orders(colony, FIRST_ORDER, hops // HOPS_AN_ORDER, refunds=True)
        text = "web died twice"
        flag = Flag(
            "syslog", 7, time.time(), "exits", "web", "critical", "box/web", text, [Quote(7, text)], "alert"
        )
        await colony.tell("/watch/gate", flag)
        await colony.wait_idle()


def build_quiet(path: Path, busy: Path) -> None:
    """The busy ledger's hops, split one to a segment and spread over half a year. No cell runs for this."""
    shutil.copyfile(busy, path)
    with closing(sqlite3.connect(busy)) as source, closing(sqlite3.connect(path)) as copy:
        [(end, last_id)] = source.execute("SELECT max(at), max(last_id) FROM segments")
        step = _QUIET_SECONDS / last_id
        start = end - _QUIET_SECONDS
        with copy:
            copy.execute("DELETE FROM segments")
            copy.executemany(
                "INSERT INTO segments VALUES (NULL, ?, ?, ?, ?, ?, ?)", _split(source, start, step)
            )
            copy.execute("UPDATE dead_letters SET at = ? + id * ?", (start, step))


def _split(source: sqlite3.Connection, start: float, step: float) -> Iterator[tuple[object, ...]]:
    rows = source.execute("SELECT turns FROM segments")
    turns = {x.message: x for (data,) in rows for x in decoder(list[TurnRecord])(data)}
    for (data,) in source.execute("SELECT letters FROM segments ORDER BY id"):
        for message in decode_segment(data):
            message.at = at = start + message.id * step
            if turn := turns.pop(message.id, None):
                turn.sent, turn.at = at, (at := at + turn.seconds)
            its_turns = encode([turn] if turn else [])
            yield at, message.id, message.trace, pack_traces(message.trace), its_turns, encode([message])

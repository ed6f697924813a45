"""An archive on a virtual clock, and logs to give it."""

import random
from contextlib import asynccontextmanager

from cells.alerts.messages import Flag, Quote
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Gather, Patrol, Search
from cells.watch.archive.rows import Samples
from cells.watch.messages import Lines
from colony.testing import EPOCH, simulate
from tests.cells.watch.rig import stamped

MINUTE, HOUR, DAY = 60, 3600, 86400
START = EPOCH + 4 * DAY
"""A Monday's midnight. The tests' times are seconds after it."""


class Fed:
    def __init__(self, colony, ref):
        self.colony, self.ref, self.written = colony, ref, {}

    async def write(self, rows, log="syslog", batch=2000):
        """Each row is a time, a text and perhaps a host."""
        rows, written = sorted(rows, key=lambda row: row[0]), self.written.setdefault(log, [])
        for start in range(0, len(rows), batch):
            part = rows[start : start + batch]
            texts = [stamped(*row, start=START) for row in part]
            await self.ref.tell(Archive.read, Lines(log, len(written) + 1, texts, START + part[-1][0]))
            written += part
        await self.colony.wait_idle()

    async def measure(self, source, name, values):
        await self.ref.tell(Archive.sample, Samples(source, [(START + at, name, x) for at, x in values]))

    async def search(self, words, since=0.0, until=1e11, host=""):
        return await self.ref.ask(Archive.search, Search(words, since, until, host))

    async def gather(self, words, kind="new_error", log="syslog"):
        """Flag the last line that has the words."""
        number, (at, text, *host) = [(n, x) for n, x in enumerate(self.written[log], 1) if words in x[1]][-1]
        quotes = [Quote(number, stamped(at, text, *host, start=START))]
        flag = Flag(log, number, START + at, kind, "", "warning", "key", text, quotes, host=(*host, "box")[0])
        return await self.ref.ask(Archive.gather, Gather(flag))

    async def patrol(self, at):
        return await self.ref.ask(Archive.patrol, Patrol(START + at))


@asynccontextmanager
async def archive(path=None, **params):
    async with simulate(path) as colony:
        yield Fed(colony, await colony.spawn("/archive", Archive(**params)))
        await colony.flush()
        assert await colony.ledger.dead_letters() == []


def every(period, text, since=0, until=DAY, host="box"):
    """`text` may be a function of the time."""
    return [(at, text(at) if callable(text) else text, host) for at in range(since, until, period)]


def routine(until=DAY, since=0, host="box"):
    return [
        *every(10 * MINUTE, "CRON[7]: (root) CMD (/usr/lib/sysstat/collect)", since, until, host),
        *every(17 * MINUTE, lambda at: f"ntpd[5]: adjusting by {at % 7} ms", since, until, host),
    ]


def letters(number):
    return "".join(random.Random(number).choices("abcdefghijklmnopqrstuvwxyz", k=7))

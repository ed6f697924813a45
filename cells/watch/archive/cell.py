"""The archive: recent lines and gauges, and what can be asked about them."""

from typing import Annotated

from msgspec import Meta

from cells.alerts.messages import Flag, Observation, Readings, changed
from cells.alerts.redaction import redact
from cells.watch.archive import lookup
from cells.watch.archive.filing import Filer
from cells.watch.archive.gather import gather
from cells.watch.archive.messages import Count, Counted, Gather, Gathered, Gauges, NewBefore, Patrol, Search
from cells.watch.archive.patrol import patrol
from cells.watch.archive.rows import MAX_TEXT, WAITING, Line, Samples, Waiting
from cells.watch.archive.store import Store, Usage
from cells.watch.messages import Lines
from cells.watch.supervision import NEVER_HELD_UP
from colony import Cell, Context, Started, handler

BATCH = 200
"""Fewer lines and samples than this wait for others, for a query, or for `_LONGEST_WAIT`."""
_LONGEST_WAIT = 1800.0
_MAX_A_SOURCE = 100


class Archive(Cell):
    """Keeps recent lines, counts and gauges, for the council to look things up."""

    days: Annotated[int, Meta(ge=1, le=90)] = 30
    megabytes: Annotated[float, Meta(ge=0, le=100_000)] = 256
    """0 turns it off, and drops what it has."""

    supervision = NEVER_HELD_UP

    @handler
    async def read(self, lines: Lines, ctx: Context[Usage]) -> None:
        if len(lines.texts) < BATCH:  # It may be stored as it is.
            lines = changed(lines, texts=list(map(redact, lines.texts)))
        await self._take(Waiting(ctx.state.batches, lines), len(lines.texts), ctx)

    @handler
    async def sense(self, look: Readings, ctx: Context[Usage]) -> None:
        now = ctx.now()
        for reading in look.readings:
            values = [(now, redact(name), value) for name, value in reading.samples.items()][:_MAX_A_SOURCE]
            failing = [each for each in reading.checks if each.failing][:_MAX_A_SOURCE]
            checks = [(reading.source, Line(now, 0, redact(each.summary)[:MAX_TEXT])) for each in failing]
            if count := len(values) + len(checks):
                batch = Waiting(ctx.state.batches, None, Samples(reading.source, values), checks)
                await self._take(batch, count, ctx)
        if abs(now - ctx.state.waiting_since) >= _LONGEST_WAIT:
            await self._filed(ctx, trim=True)

    @handler
    async def sample(self, samples: Samples, ctx: Context[Usage]) -> None:
        await self._take(Waiting(ctx.state.batches, None, samples), len(samples.values), ctx)

    @handler
    async def gather(self, query: Gather, ctx: Context[Usage]) -> Gathered:
        return await gather(await self._filed(ctx), query.flag)

    @handler
    async def search(self, query: Search, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.search(await self._filed(ctx), query)

    @handler
    async def count(self, query: Count, ctx: Context[Usage]) -> Counted:
        return await lookup.count(await self._filed(ctx), query)

    @handler
    async def gauges(self, query: Gauges, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.gauges(await self._filed(ctx), query)

    @handler
    async def new_before(self, query: NewBefore, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.new_before(await self._filed(ctx), query)

    @handler
    async def patrol(self, query: Patrol, ctx: Context[Usage]) -> list[Flag]:
        return await patrol(await self._filed(ctx), query.at)

    @handler
    async def _started(self, _: Started, ctx: Context[Usage]) -> None:
        """The limits may have been lowered."""
        await self._filed(ctx, trim=True)

    async def _take(self, batch: Waiting, count: int, ctx: Context[Usage]) -> None:
        usage = ctx.state
        if not (self.megabytes and count):
            return
        if usage.waiting + count >= BATCH:
            await self._filed(ctx, batch)
        else:
            ctx.table(WAITING).put(batch)
            usage.batches, usage.waiting = usage.batches + 1, usage.waiting + count

    async def _filed(self, ctx: Context[Usage], latest: Waiting | None = None, trim: bool = False) -> Store:
        """Return the store, with all that has come filed in it."""
        usage, store = ctx.state, Store(ctx, self.days, self.megabytes * 1e6)
        if not (usage.batches or latest or trim):
            return store
        usage.tick(ctx.now())
        filer, waiting = Filer(store), await ctx.table(WAITING).scan(limit=BATCH) if usage.batches else []
        for batch in [*waiting, latest] if latest else waiting:
            if batch.lines:
                await filer.lines(batch.lines)
            if batch.samples:
                await filer.samples(batch.samples)
            for source, line in batch.checks:
                await filer.check(source, line)
        for batch in waiting:
            ctx.table(WAITING).delete(batch.number)
        usage.batches, usage.waiting, usage.waiting_since = 0, 0, ctx.now()
        store.save()
        await store.trim()
        return store

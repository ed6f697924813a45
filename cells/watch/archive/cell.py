"""The archive cell: it stores recent lines and gauges, and answers queries about them."""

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
"""Lines and samples are buffered until there are this many, a query arrives, or `_LONGEST_WAIT` passes."""
_LONGEST_WAIT = 1800.0
_MAX_PER_SOURCE = 100


class Archive(Cell):
    """Keeps recent lines, counts and gauges, for the council to look things up."""

    days: Annotated[int, Meta(ge=1, le=90)] = 30
    megabytes: Annotated[float, Meta(ge=0, le=100_000)] = 256
    """0 turns it off, and drops what it has."""

    supervision = NEVER_HELD_UP

    @handler
    async def read(self, lines: Lines, ctx: Context[Usage]) -> None:
        if len(lines.texts) < BATCH:  # A small batch may be buffered on disk, so redact it now.
            lines = changed(lines, texts=list(map(redact, lines.texts)))
        await self._buffer(Waiting(ctx.state.batches, lines), len(lines.texts), ctx)

    @handler
    async def sense(self, message: Readings, ctx: Context[Usage]) -> None:
        now = ctx.now()
        for reading in message.readings:
            values = [(now, redact(name), value) for name, value in reading.samples.items()][:_MAX_PER_SOURCE]
            failing = [each for each in reading.checks if each.failing][:_MAX_PER_SOURCE]
            checks = [(reading.source, Line(now, 0, redact(each.summary)[:MAX_TEXT])) for each in failing]
            if count := len(values) + len(checks):
                batch = Waiting(ctx.state.batches, None, Samples(reading.source, values), checks)
                await self._buffer(batch, count, ctx)
        if abs(now - ctx.state.waiting_since) >= _LONGEST_WAIT:
            await self._flush(ctx, trim=True)

    @handler
    async def sample(self, samples: Samples, ctx: Context[Usage]) -> None:
        await self._buffer(Waiting(ctx.state.batches, None, samples), len(samples.values), ctx)

    @handler
    async def gather(self, query: Gather, ctx: Context[Usage]) -> Gathered:
        return await gather(await self._flush(ctx), query.flag)

    @handler
    async def search(self, query: Search, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.search(await self._flush(ctx), query)

    @handler
    async def count(self, query: Count, ctx: Context[Usage]) -> Counted:
        return await lookup.count(await self._flush(ctx), query)

    @handler
    async def gauges(self, query: Gauges, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.gauges(await self._flush(ctx), query)

    @handler
    async def new_before(self, query: NewBefore, ctx: Context[Usage]) -> list[Observation]:
        return await lookup.new_before(await self._flush(ctx), query)

    @handler
    async def patrol(self, query: Patrol, ctx: Context[Usage]) -> list[Flag]:
        return await patrol(await self._flush(ctx), query.at)

    @handler
    async def _started(self, _: Started, ctx: Context[Usage]) -> None:
        """The limits may have been lowered."""
        await self._flush(ctx, trim=True)

    async def _buffer(self, batch: Waiting, count: int, ctx: Context[Usage]) -> None:
        state = ctx.state
        if not (self.megabytes and count):
            return
        if state.waiting + count >= BATCH:
            await self._flush(ctx, batch)
        else:
            ctx.table(WAITING).put(batch)
            state.batches, state.waiting = state.batches + 1, state.waiting + count

    async def _flush(self, ctx: Context[Usage], latest: Waiting | None = None, trim: bool = False) -> Store:
        """Write all buffered batches to the store, and return it."""
        state, store = ctx.state, Store(ctx, self.days, self.megabytes * 1e6)
        if not (state.batches or latest or trim):
            return store
        state.tick(ctx.now())
        writer, waiting = Filer(store), await ctx.table(WAITING).scan(limit=BATCH) if state.batches else []
        for batch in [*waiting, latest] if latest else waiting:
            if batch.lines:
                await writer.lines(batch.lines)
            if batch.samples:
                await writer.samples(batch.samples)
            for source, line in batch.checks:
                await writer.check(source, line)
        for batch in waiting:
            ctx.table(WAITING).delete(batch.number)
        state.batches, state.waiting, state.waiting_since = 0, 0, ctx.now()
        store.save()
        await store.trim()
        return store

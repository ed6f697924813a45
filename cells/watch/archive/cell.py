"""The archive cell: it stores recent lines and gauges, and answers queries about them."""

from typing import Annotated

from msgspec import Meta

from cells.alerts.messages import Flag, Observation, Readings, changed
from cells.alerts.redaction import redact
from cells.watch.archive import queries
from cells.watch.archive.gather import gather
from cells.watch.archive.ingest import ArchiveWriter
from cells.watch.archive.messages import Count, Counted, Gather, Gathered, Gauges, NewBefore, Patrol, Search
from cells.watch.archive.patrol import patrol
from cells.watch.archive.rows import MAX_TEXT, WAITING, ArchivedLine, BufferedBatch, Samples
from cells.watch.archive.store import ArchiveState, ArchiveStore
from cells.watch.messages import Lines
from cells.watch.supervision import FAIL_FAST_SUPERVISION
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

    supervision = FAIL_FAST_SUPERVISION

    @handler
    async def read(self, lines: Lines, ctx: Context[ArchiveState]) -> None:
        if len(lines.texts) < BATCH:  # A small batch may be buffered on disk, so redact it now.
            lines = changed(lines, texts=list(map(redact, lines.texts)))
        await self._buffer(BufferedBatch(ctx.state.batches, lines), len(lines.texts), ctx)

    @handler
    async def sense(self, message: Readings, ctx: Context[ArchiveState]) -> None:
        now = ctx.now()
        for reading in message.readings:
            values = [(now, redact(name), value) for name, value in reading.samples.items()][:_MAX_PER_SOURCE]
            failing = [each for each in reading.checks if each.failing][:_MAX_PER_SOURCE]
            checks = [
                (reading.source, ArchivedLine(now, 0, redact(each.summary)[:MAX_TEXT])) for each in failing
            ]
            if count := len(values) + len(checks):
                batch = BufferedBatch(ctx.state.batches, None, Samples(reading.source, values), checks)
                await self._buffer(batch, count, ctx)
        if abs(now - ctx.state.waiting_since) >= _LONGEST_WAIT:
            await self._flush(ctx, trim=True)

    @handler
    async def sample(self, samples: Samples, ctx: Context[ArchiveState]) -> None:
        await self._buffer(BufferedBatch(ctx.state.batches, None, samples), len(samples.values), ctx)

    @handler
    async def gather(self, query: Gather, ctx: Context[ArchiveState]) -> Gathered:
        return await gather(await self._flush(ctx), query.flag)

    @handler
    async def search(self, query: Search, ctx: Context[ArchiveState]) -> list[Observation]:
        return await queries.search(await self._flush(ctx), query)

    @handler
    async def count(self, query: Count, ctx: Context[ArchiveState]) -> Counted:
        return await queries.count(await self._flush(ctx), query)

    @handler
    async def gauges(self, query: Gauges, ctx: Context[ArchiveState]) -> list[Observation]:
        return await queries.gauges(await self._flush(ctx), query)

    @handler
    async def new_before(self, query: NewBefore, ctx: Context[ArchiveState]) -> list[Observation]:
        return await queries.new_before(await self._flush(ctx), query)

    @handler
    async def patrol(self, query: Patrol, ctx: Context[ArchiveState]) -> list[Flag]:
        return await patrol(await self._flush(ctx), query.at)

    @handler
    async def _started(self, _: Started, ctx: Context[ArchiveState]) -> None:
        """The limits may have been lowered."""
        await self._flush(ctx, trim=True)

    async def _buffer(self, batch: BufferedBatch, count: int, ctx: Context[ArchiveState]) -> None:
        state = ctx.state
        if not (self.megabytes and count):
            return
        if state.waiting + count >= BATCH:
            await self._flush(ctx, batch)
        else:
            ctx.table(WAITING).put(batch)
            state.batches, state.waiting = state.batches + 1, state.waiting + count

    async def _flush(
        self, ctx: Context[ArchiveState], latest: BufferedBatch | None = None, trim: bool = False
    ) -> ArchiveStore:
        """Write all buffered batches to the store, and return it."""
        state, store = ctx.state, ArchiveStore(ctx, self.days, self.megabytes * 1e6)
        if not (state.batches or latest or trim):
            return store
        state.tick(ctx.now())
        writer, waiting = (
            ArchiveWriter(store),
            await ctx.table(WAITING).scan(limit=BATCH) if state.batches else [],
        )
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

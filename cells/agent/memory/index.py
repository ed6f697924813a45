"""The vectors of a memory's threads: which are missing, and which are near a query."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cells.agent.memory.threads import ARCHIVE, Thread
from cells.agent.memory.vectors import is_same_model, similarities
from colony import Context, Table

BATCH = 16
_ROWS_PER_SCAN = 256


class ThreadVector(Struct, frozen=True):
    key: int
    """The `Thread.key` of its thread."""
    generation: int
    values: bytes


VECTORS = Table("vectors", ThreadVector, key="key")


class Index(Struct):
    """Only vectors of the current generation are used. A change of model starts a new generation."""

    model: str = ""
    probes: list[bytes] = []
    generation: int = 0
    done_up_to: int = 0
    """Each archived thread up to this number has its vector."""

    def use(self, model: str, probes: list[bytes]) -> None:
        if model != self.model or not is_same_model(probes, self.probes):
            self.model, self.probes, self.generation, self.done_up_to = model, probes, self.generation + 1, 0

    async def missing(self, ctx: Context[Any], live: Sequence[Thread]) -> list[Thread]:
        """Return a batch of threads that have no vector. Trusted live threads come first."""
        latest = sorted(live, key=lambda thread: (not thread.trusted, -thread.number))
        found = [thread for thread in latest if not await self._has(ctx, thread)]
        no_gap = True
        for thread in await ctx.table(ARCHIVE).scan(after=self.done_up_to, limit=_ROWS_PER_SCAN):
            if len(found) >= BATCH:
                break
            if not await self._has(ctx, thread):
                found.append(thread)
                no_gap = False
            elif no_gap:
                self.done_up_to = thread.number
        return found[:BATCH]

    def put(self, ctx: Context[Any], threads: Sequence[Thread], vectors: Sequence[bytes]) -> None:
        for thread, values in zip(threads, vectors, strict=True):
            ctx.table(VECTORS).put(ThreadVector(thread.key, self.generation, values))

    async def compare(self, ctx: Context[Any], query: bytes, threads: Sequence[Thread]) -> dict[int, float]:
        """Return the similarity of each thread that has a vector, by key. Reads one page at a time."""
        keys, found = {thread.key for thread in threads}, dict[int, float]()
        after = min(keys) - 1
        while page := await ctx.table(VECTORS).scan(after=after):
            after, rows = page[-1].key, [x for x in page if x.key in keys and x.generation == self.generation]
            # A text that the model rejected gets a zero vector, which matches nothing.
            vectors = [row.values or bytes(len(query)) for row in rows]
            found.update(zip((x.key for x in rows), similarities(query, vectors, self.probes), strict=True))
        return found

    async def _has(self, ctx: Context[Any], thread: Thread) -> bool:
        row = await ctx.table(VECTORS).get(thread.key)
        return row is not None and row.generation == self.generation


async def move_vector(ctx: Context[Any], key: int, new_key: int) -> None:
    if row := await ctx.table(VECTORS).get(key):
        ctx.table(VECTORS).delete(key)
        ctx.table(VECTORS).put(replace(row, key=new_key))

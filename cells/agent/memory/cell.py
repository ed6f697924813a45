"""The memory that a mind's layers share."""

import logging
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cells.agent.memory.embedding import embed
from cells.agent.memory.index import VECTORS, Index, move_vector
from cells.agent.memory.ranking import best
from cells.agent.memory.threads import (
    ARCHIVE,
    MAX_SOURCES,
    MAX_TEXT_BYTES,
    MAX_TOPIC_BYTES,
    THREADS,
    Source,
    Thread,
    crowded_out,
    stage_of,
)
from cells.agent.messages import Remembered
from cells.agent.params import duration
from cells.alerts.redaction import redact
from cells.models import EMBEDDING_MODEL
from cells.text import one_line
from colony import Cell, Context, Message, Started, State, backoff, handler
from colony.llm import ModelError, ModelSpec

logger = logging.getLogger("colony")

_LANES, _TOKENS_A_LANE = 4, 256
_QUERY_BYTES = 1000
_BETWEEN_BATCHES = 0.25
_SHORTEST_REST, _LONGEST_REST = 60.0, 3600.0

Interest = Annotated[str, Meta(min_length=1, max_length=MAX_TOPIC_BYTES)]


class Remember(Message):
    """Begin a thread, or renew the one with this topic. Other text takes the place of what it held."""

    topic: str
    text: str
    kind: Literal["note", "episode", "summary"] = "note"
    replaces: list[int] = []
    """Threads that this one sums up. They go to the archive."""
    trusted: bool = True
    """False if a stranger's text may have shaped it. It then neither replaces nor renews a trusted thread."""
    sources: Annotated[tuple[Source, ...], Meta(max_length=MAX_SOURCES)] = ()


class Recall(Message):
    query: str = ""
    """With none, the threads come in the order of their renewal, latest first."""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 5
    archive: bool = False
    renew: bool = False
    """Renew the best match, unless it is archived."""
    only: Literal["trusted", "untrusted"] | None = None


class Recalled(Struct, frozen=True):
    now: float
    threads: list[Thread]
    archived: int
    forgotten: int
    """How many the archive has had to drop."""
    trouble: str | None = None
    """Why the memory is searched by words alone, if its model fails."""
    unindexed: int = 0
    """How many of the threads that were searched by meaning have no vector yet."""


class EmbedBatch(Message):
    pass


class Counts(State):
    threads: int = 0
    archived: int = 0
    forgotten: int = 0
    index: Index = field(default_factory=Index)
    trouble: str | None = None
    failures: int = 0
    rests_until: float = 0.0
    """Until then no recall waits for the model."""


class Memory(Cell):
    """Keeps an agent's threads, lets them fade, and archives them."""

    interests: Annotated[list[Interest], Meta(max_length=50)] = field(default_factory=list)
    ttl: str = "3d"
    fade: str = "4d"
    max_threads: Annotated[int, Meta(ge=1, le=500)] = 64
    max_archive: Annotated[int, Meta(ge=1, le=10_000)] = 5000
    model: ModelSpec | str = EMBEDDING_MODEL
    """An embedding model. With "", threads are found by their words alone."""
    min_similarity: Annotated[float, Meta(gt=0, le=1)] = 0.3
    timeout: str = "15s"

    emits = (Remembered,)
    touches_host = True  # A model may be a file.

    def __post_init__(self) -> None:
        duration("ttl", self.ttl)
        duration("fade", self.fade, "0s")
        duration("timeout", self.timeout, longest="2m")

    def models(self) -> Sequence[ModelSpec]:
        if isinstance(self.model, ModelSpec):
            return (self.model,)
        return (ModelSpec(self.model, _LANES, _TOKENS_A_LANE),) if self.model else ()

    @handler
    async def remember(self, note: Remember, ctx: Context[Counts]) -> None:
        topic = one_line(redact(note.topic[:2000]), MAX_TOPIC_BYTES)
        text = one_line(redact(note.text[:4000]), MAX_TEXT_BYTES)
        threads, now = [x for x in await self._sweep(ctx) if note.trusted or not x.trusted], ctx.now()
        same = [x for x in threads if x.topic.casefold() == topic.casefold() and x.kind == note.kind]
        unchanged = next((x for x in same if (x.text, x.trusted) == (text, note.trusted)), None)
        for thread in threads:
            if thread is not unchanged and (thread in same or thread.number in note.replaces):
                await self._archive(thread, ctx)
        if unchanged:
            ctx.table(THREADS).put(replace(unchanged, renewed=now, sources=note.sources))
        else:
            ctx.state.threads += 1
            new = Thread(
                ctx.state.threads, topic, text, note.kind, now, now, "live", note.trusted, note.sources
            )
            ctx.table(THREADS).put(new)
            ctx.emit(Remembered(topic))
            await self._sweep(ctx)
            self._embed_soon(ctx)

    @handler
    async def recall(self, wish: Recall, ctx: Context[Counts]) -> Recalled:
        live, now, counts, unindexed = await self._sweep(ctx), ctx.now(), ctx.state, 0
        threads = live + [thread async for thread in ctx.table(ARCHIVE)] if wish.archive else live
        if wish.only:
            threads = [thread for thread in threads if thread.trusted == (wish.only == "trusted")]
        if wish.query:
            near, query = {}, one_line(wish.query, _QUERY_BYTES)
            if threads and query and self._may_embed(ctx):
                # What was written just now, or in a stopped colony, has had no batch yet.
                missing = await counts.index.missing(ctx, live)
                if vector := await self._embed(ctx, missing, query):
                    compared = await counts.index.compare(ctx, vector, threads)
                    near = {key: x for key, x in compared.items() if x >= self.min_similarity}
                    unindexed = len(threads) - len(compared)
                if missing or unindexed:
                    self._embed_soon(ctx)
            found = best(wish.query[:4000], threads, wish.limit, near)
        else:
            found = sorted(threads, key=lambda thread: (-thread.renewed, -thread.number))[: wish.limit]
        if wish.renew and found and found[0].stage != "archived":
            ctx.table(THREADS).put(replace(found[0], renewed=now))
        trouble = counts.trouble if self.model else None
        return Recalled(now, found, counts.archived - counts.forgotten, counts.forgotten, trouble, unindexed)

    @handler
    async def _started(self, _: Started, ctx: Context[Counts]) -> None:
        wanted = dict.fromkeys(one_line(interest, MAX_TOPIC_BYTES) for interest in self.interests)
        for thread in await self._sweep(ctx):
            if thread.kind == "interest" and wanted.pop(thread.topic, "gone"):
                ctx.table(THREADS).delete(thread.number)
                ctx.table(VECTORS).delete(thread.key)
            elif thread.kind == "interest":  # It is in the params, so the owner wrote it.
                ctx.table(THREADS).put(replace(thread, trusted=True))
        for topic in wanted:
            ctx.state.threads += 1
            new = Thread(ctx.state.threads, topic, "", "interest", ctx.now(), ctx.now(), trusted=True)
            ctx.table(THREADS).put(new)
        counts = ctx.state
        counts.trouble, counts.failures, counts.rests_until = None, 0, 0.0
        if self.model and counts.index.model != self._model_name():
            counts.index.use(self._model_name(), [])
        self._embed_soon(ctx)

    @handler
    async def _embed_batch(self, _: EmbedBatch, ctx: Context[Counts]) -> None:
        """One batch is a turn, so that a recall waits for no more than one."""
        counts = ctx.state
        if not self._may_embed(ctx):  # A recall has begun a rest since this was sent.
            if self.model and counts.trouble:
                ctx.schedule(EmbedBatch(), after=max(counts.rests_until - ctx.now(), 1), key="embed")
            return
        missing = await counts.index.missing(ctx, await self._sweep(ctx))
        if missing or counts.trouble:
            await self._embed(ctx, missing)
        if missing or await ctx.table(ARCHIVE).scan(after=counts.index.done_up_to, limit=1):
            self._embed_soon(ctx, _BETWEEN_BATCHES)

    def _embed_soon(self, ctx: Context[Counts], after: float = 0) -> None:
        if self._may_embed(ctx):
            ctx.schedule(EmbedBatch(), after=after, key="embed")

    def _may_embed(self, ctx: Context[Counts]) -> bool:
        """A rest that is too long was begun by a wrong clock."""
        return bool(self.model) and not 0 < ctx.state.rests_until - ctx.now() <= _LONGEST_REST

    def _model_name(self) -> str:
        return "".join(f"{spec.name} {spec.endpoint or ''}" for spec in self.models()).strip()

    async def _embed(self, ctx: Context[Counts], threads: Sequence[Thread], query: str = "") -> bytes:
        """Store the threads' vectors, and return the query's. It is empty if there is none to be had."""
        counts, [spec] = ctx.state, self.models()
        texts = [f"{thread.topic}: {thread.text}" for thread in threads] + [query] * bool(query)
        try:
            done = await embed(
                ctx.model(spec),
                texts,
                "normal" if query else "background",
                duration("timeout", self.timeout),
                needs_weights=self.model == EMBEDDING_MODEL,  # A script expects no call that nobody chose.
            )
        except ModelError as error:
            trouble = one_line(redact(f"the embedding model {spec.name} fails: {error}"), 400)
            if trouble != counts.trouble:
                logger.warning("%s recalls by words alone: %s", ctx.path, trouble)
            counts.trouble, counts.failures = trouble, counts.failures + 1
            counts.rests_until = ctx.now() + (rest := backoff(counts.failures, _SHORTEST_REST, _LONGEST_REST))
            ctx.schedule(EmbedBatch(), after=rest, key="embed")
            return b""
        counts.trouble, counts.failures = None, 0
        counts.rests_until = 0.0 if done else ctx.now() + _LONGEST_REST
        if done is None:
            return b""
        counts.index.use(self._model_name(), done.probes)
        counts.index.put(ctx, threads, done.vectors[: len(threads)])
        return done.vectors[-1] if query else b""

    async def _sweep(self, ctx: Context[Counts]) -> list[Thread]:
        """Archive what is due, and return the rest. Every turn begins with it, so no timer is needed."""
        life, now = (duration("ttl", self.ttl), duration("fade", self.fade, "0s")), ctx.now()
        threads = [replace(x, stage=stage_of(x, *life, now)) async for x in ctx.table(THREADS)]
        for place, thread in enumerate(threads):
            if thread.renewed > now:  # By a wrong clock. It would never fade.
                threads[place] = replace(thread, renewed=now)
                ctx.table(THREADS).put(threads[place])
        leaving = [thread for thread in threads if thread.stage == "archived"]
        leaving += crowded_out([thread for thread in threads if thread.stage != "archived"], self.max_threads)
        for thread in leaving:
            await self._archive(thread, ctx)
        return [thread for thread in threads if thread not in leaving]

    async def _archive(self, thread: Thread, ctx: Context[Counts]) -> None:
        counts = ctx.state
        ctx.table(THREADS).delete(thread.number)
        counts.archived += 1
        ctx.table(ARCHIVE).put(archived := replace(thread, number=counts.archived, stage="archived"))
        await move_vector(ctx, thread.number, archived.key)
        while counts.archived - counts.forgotten > self.max_archive:
            counts.forgotten += 1
            ctx.table(ARCHIVE).delete(counts.forgotten)
            ctx.table(VECTORS).delete(-counts.forgotten)

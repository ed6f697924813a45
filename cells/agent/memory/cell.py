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
from colony.llm import ModelError, ModelSpec, has_llama

logger = logging.getLogger("colony")

_LANES, _TOKENS_PER_LANE = 4, 256
_QUERY_BYTES = 1000
_ROWS_PER_SCAN = 256
_SECONDS_BETWEEN_BATCHES = 0.25
_MIN_BACKOFF, _MAX_BACKOFF = 60.0, 3600.0

Interest = Annotated[str, Meta(min_length=1, max_length=MAX_TOPIC_BYTES)]


class Remember(Message):
    """Start a thread, or renew the one with this topic. Different text replaces the old text."""

    topic: str
    text: str
    kind: Literal["note", "episode", "summary"] = "note"
    replaces: list[int] = []
    """Threads that this one sums up. They go to the archive."""
    trusted: bool = True
    """False if untrusted text may have influenced it. It then cannot replace or renew a trusted thread."""
    sources: Annotated[tuple[Source, ...], Meta(max_length=MAX_SOURCES)] = ()


class Recall(Message):
    query: str = ""
    """If empty, the threads are sorted by their last renewal, latest first."""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 5
    archive: bool = False
    renew: bool = False
    """Renew the best match, unless it is archived."""
    only: Literal["trusted", "untrusted"] | None = None


class RecalledThreads(Struct, frozen=True):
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


class AgentMemoryState(State):
    threads: int = 0
    archived: int = 0
    forgotten: int = 0
    trusted_up_to: int = 0
    """The archive has no untrusted thread up to this number."""
    index: Index = field(default_factory=Index)
    trouble: str | None = None
    failures: int = 0
    rests_until: float = 0.0
    """After a failure, the model is not called again until this time."""


class Memory(Cell):
    """Keeps an agent's threads, lets them fade, and archives them."""

    interests: Annotated[list[Interest], Meta(max_length=50)] = field(default_factory=list)
    ttl: str = "3d"
    fade: str = "4d"
    max_threads: Annotated[int, Meta(ge=1, le=500)] = 64
    max_archive: Annotated[int, Meta(ge=1, le=10_000)] = 5000
    model: ModelSpec | str = EMBEDDING_MODEL
    """An embedding model. With "", or by default without llama.cpp, threads are found by words alone."""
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
        is_off = not self.model or (self.model == EMBEDDING_MODEL and not has_llama())
        return () if is_off else (ModelSpec(self.model, _LANES, _TOKENS_PER_LANE),)

    @handler
    async def remember(self, note: Remember, ctx: Context[AgentMemoryState]) -> None:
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
    async def recall(self, request: Recall, ctx: Context[AgentMemoryState]) -> RecalledThreads:
        live, now, state, unindexed = await self._sweep(ctx), ctx.now(), ctx.state, 0
        threads = live + [thread async for thread in ctx.table(ARCHIVE)] if request.archive else live
        if request.only:
            threads = [thread for thread in threads if thread.trusted == (request.only == "trusted")]
        if request.query:
            near, query = {}, one_line(request.query, _QUERY_BYTES)
            if threads and query and self._may_embed(ctx):
                # A thread that was written just now, or in a stopped colony, has no vector yet.
                missing = await state.index.missing(ctx, live)
                if vector := await self._embed(ctx, missing, query):
                    compared = await state.index.compare(ctx, vector, threads)
                    near = {key: x for key, x in compared.items() if x >= self.min_similarity}
                    unindexed = len(threads) - len(compared)
                if missing or unindexed:
                    self._embed_soon(ctx)
            found = best(request.query[:4000], threads, request.limit, near)
        else:
            found = sorted(threads, key=lambda thread: (-thread.renewed, -thread.number))[: request.limit]
        if request.renew and found and found[0].stage != "archived":
            ctx.table(THREADS).put(replace(found[0], renewed=now))
        trouble = state.trouble if self.models() else None
        return RecalledThreads(
            now, found, state.archived - state.forgotten, state.forgotten, trouble, unindexed
        )

    @handler
    async def _started(self, _: Started, ctx: Context[AgentMemoryState]) -> None:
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
        state = ctx.state
        state.trouble, state.failures, state.rests_until = None, 0, 0.0
        if self.models() and state.index.model != self._model_name():
            state.index.use(self._model_name(), [])
        self._embed_soon(ctx)

    @handler
    async def _embed_batch(self, _: EmbedBatch, ctx: Context[AgentMemoryState]) -> None:
        """Embed one batch per turn, so that a recall waits for at most one batch."""
        state = ctx.state
        if not self._may_embed(ctx):  # A recall has started a backoff since this was sent.
            if self.models() and state.trouble:
                ctx.schedule(EmbedBatch(), after=max(state.rests_until - ctx.now(), 1), key="embed")
            return
        missing = await state.index.missing(ctx, await self._sweep(ctx))
        if missing or state.trouble:
            await self._embed(ctx, missing)
        if missing or await ctx.table(ARCHIVE).scan(after=state.index.done_up_to, limit=1):
            self._embed_soon(ctx, _SECONDS_BETWEEN_BATCHES)

    def _embed_soon(self, ctx: Context[AgentMemoryState], after: float = 0) -> None:
        if self._may_embed(ctx):
            ctx.schedule(EmbedBatch(), after=after, key="embed")

    def _may_embed(self, ctx: Context[AgentMemoryState]) -> bool:
        """Ignore a backoff that is longer than the maximum: it comes from a wrong clock."""
        return bool(self.models()) and not 0 < ctx.state.rests_until - ctx.now() <= _MAX_BACKOFF

    def _model_name(self) -> str:
        return "".join(f"{spec.name} {spec.endpoint or ''}" for spec in self.models()).strip()

    async def _embed(
        self, ctx: Context[AgentMemoryState], threads: Sequence[Thread], query: str = ""
    ) -> bytes:
        """Store the threads' vectors, and return the query's. Return empty bytes if there is none."""
        state, [spec] = ctx.state, self.models()
        texts = [f"{thread.topic}: {thread.text}" for thread in threads] + [query] * bool(query)
        try:
            done = await embed(
                ctx.model(spec),
                texts,
                "normal" if query else "background",
                duration("timeout", self.timeout),
                needs_weights=self.model
                == EMBEDDING_MODEL,  # Scripted models do not expect the default's calls.
            )
        except ModelError as error:
            trouble = one_line(redact(f"the embedding model {spec.name} fails: {error}"), 400)
            if trouble != state.trouble:
                logger.warning("%s recalls by words alone: %s", ctx.path, trouble)
            state.trouble, state.failures = trouble, state.failures + 1
            state.rests_until = ctx.now() + (delay := backoff(state.failures, _MIN_BACKOFF, _MAX_BACKOFF))
            ctx.schedule(EmbedBatch(), after=delay, key="embed")
            return b""
        state.trouble, state.failures = None, 0
        state.rests_until = 0.0 if done else ctx.now() + _MAX_BACKOFF
        if done is None:
            return b""
        state.index.use(self._model_name(), done.probes)
        state.index.put(ctx, threads, done.vectors[: len(threads)])
        return done.vectors[-1] if query else b""

    async def _sweep(self, ctx: Context[AgentMemoryState]) -> list[Thread]:
        """Archive what is due, and return the rest. Every turn begins with it, so no timer is needed."""
        lifetime, now = (duration("ttl", self.ttl), duration("fade", self.fade, "0s")), ctx.now()
        threads = [replace(x, stage=stage_of(x, *lifetime, now)) async for x in ctx.table(THREADS)]
        for place, thread in enumerate(threads):
            if thread.renewed > now:  # The clock was wrong, and the thread would never fade.
                threads[place] = replace(thread, renewed=now)
                ctx.table(THREADS).put(threads[place])
        leaving = [thread for thread in threads if thread.stage == "archived"]
        leaving += crowded_out([thread for thread in threads if thread.stage != "archived"], self.max_threads)
        for thread in leaving:
            await self._archive(thread, ctx)
        return [thread for thread in threads if thread not in leaving]

    async def _archive(self, thread: Thread, ctx: Context[AgentMemoryState]) -> None:
        state = ctx.state
        ctx.table(THREADS).delete(thread.number)
        state.archived += 1
        ctx.table(ARCHIVE).put(archived := replace(thread, number=state.archived, stage="archived"))
        await move_vector(ctx, thread.number, archived.key)
        await self._trim_archive(ctx)

    async def _trim_archive(self, ctx: Context[AgentMemoryState]) -> None:
        """Drop the oldest untrusted threads first, so that news cannot evict what the owner said."""
        state, archive = ctx.state, ctx.table(ARCHIVE)
        while (excess := state.archived - state.forgotten - self.max_archive) > 0:
            limit = min(excess, _ROWS_PER_SCAN)
            if unchecked := await archive.scan(after=state.trusted_up_to, limit=limit):
                state.trusted_up_to = unchecked[-1].number
                leaving = [thread for thread in unchecked if not thread.trusted]
            else:
                leaving = await archive.scan(limit=limit)
            for thread in leaving:
                state.forgotten += 1
                archive.delete(thread.number)
                ctx.table(VECTORS).delete(thread.key)

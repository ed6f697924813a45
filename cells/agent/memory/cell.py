"""The memory that a mind's layers share."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cells.agent.memory.threads import MAX_TEXT_BYTES, MAX_TOPIC_BYTES, Thread, best, crowded_out, stage_of
from cells.agent.messages import Remembered
from cells.agent.params import duration
from cells.alerts.redaction import redact
from cells.text import one_line
from colony import Cell, Context, Message, Started, State, Table, handler

THREADS = Table("threads", Thread, key="number")
ARCHIVE = Table("archive", Thread, key="number")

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


class Counts(State):
    threads: int = 0
    archived: int = 0
    forgotten: int = 0


class Memory(Cell):
    """Keeps an agent's threads, lets them fade, and archives them."""

    interests: Annotated[list[Interest], Meta(max_length=50)] = field(default_factory=list)
    ttl: str = "3d"
    fade: str = "4d"
    max_threads: Annotated[int, Meta(ge=1, le=500)] = 64
    max_archive: Annotated[int, Meta(ge=1, le=10_000)] = 5000

    emits = (Remembered,)

    def __post_init__(self) -> None:
        duration("ttl", self.ttl)
        duration("fade", self.fade, "0s")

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
            ctx.table(THREADS).put(replace(unchanged, renewed=now))
        else:
            ctx.state.threads += 1
            new = Thread(ctx.state.threads, topic, text, note.kind, now, now, trusted=note.trusted)
            ctx.table(THREADS).put(new)
            ctx.emit(Remembered(topic))
            await self._sweep(ctx)

    @handler
    async def recall(self, wish: Recall, ctx: Context[Counts]) -> Recalled:
        threads, now, counts = await self._sweep(ctx), ctx.now(), ctx.state
        if wish.archive:
            threads += [thread async for thread in ctx.table(ARCHIVE)]
        if wish.only:
            threads = [thread for thread in threads if thread.trusted == (wish.only == "trusted")]
        if wish.query:
            found = best(wish.query[:4000], threads, wish.limit)
        else:
            found = sorted(threads, key=lambda thread: (-thread.renewed, -thread.number))[: wish.limit]
        if wish.renew and found and found[0].stage != "archived":
            ctx.table(THREADS).put(replace(found[0], renewed=now))
        return Recalled(now, found, counts.archived - counts.forgotten, counts.forgotten)

    @handler
    async def _started(self, _: Started, ctx: Context[Counts]) -> None:
        wanted = dict.fromkeys(one_line(interest, MAX_TOPIC_BYTES) for interest in self.interests)
        for thread in await self._sweep(ctx):
            if thread.kind == "interest" and wanted.pop(thread.topic, "gone"):
                ctx.table(THREADS).delete(thread.number)
            elif thread.kind == "interest":  # It is in the params, so the owner wrote it.
                ctx.table(THREADS).put(replace(thread, trusted=True))
        for topic in wanted:
            ctx.state.threads += 1
            new = Thread(ctx.state.threads, topic, "", "interest", ctx.now(), ctx.now(), trusted=True)
            ctx.table(THREADS).put(new)

    async def _sweep(self, ctx: Context[Counts]) -> list[Thread]:
        """Archive what is due, and return the rest. Every turn begins with it, so no timer is needed."""
        life, now = (duration("ttl", self.ttl), duration("fade", self.fade, "0s")), ctx.now()
        threads = [replace(x, stage=stage_of(x, *life, now)) for x in await ctx.table(THREADS).scan()]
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
        ctx.table(ARCHIVE).put(replace(thread, number=counts.archived, stage="archived"))
        while counts.archived - counts.forgotten > self.max_archive:
            counts.forgotten += 1
            ctx.table(ARCHIVE).delete(counts.forgotten)

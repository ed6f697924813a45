"""The feeds cell. It polls all feeds concurrently, and one that fails does not affect the others."""

import hashlib
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import anyio
from msgspec import Meta, Struct, field

from cells import host
from cells.agent.feeds.formats import MAX_ITEMS, parse
from cells.agent.feeds.messages import FeedItem, News
from cells.agent.params import Command, duration
from cells.agent.periodic import Round, resume
from cells.alerts.alarms import ALARMS, AlarmState, report
from cells.alerts.messages import Check
from cells.alerts.redaction import redact
from cells.text import cause
from colony import Cell, Context, Started, Supervision, Table, handler

if TYPE_CHECKING:
    import httpx

FAILURES_BEFORE_A_FLAG = 3
"""How many rounds in a row a feed must fail before it is flagged."""
_LONGEST_WAIT = 86400.0


class Feed(Struct, frozen=True, forbid_unknown_fields=True):
    url: str = ""
    command: Command = []
    items: str = ""
    """Where a JSON document has its list, as in `data.posts`."""
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        address = urlsplit(self.url.strip())
        if bool(self.command) == bool(self.url) or (
            self.url and not (address.scheme in ("http", "https") and address.hostname)
        ):
            raise ValueError("a feed has either a command, or a url that begins with http:// or https://")
        if not all(
            (name + value).isascii() and (name + value).isprintable() for name, value in self.headers.items()
        ):
            raise ValueError("a header is one line of ASCII")


class FeedStatus(Struct):
    """The stored status of one feed."""

    name: str
    origin: str = ""
    """A hash of the feed's params, which may hold a secret."""
    etag: str = ""
    modified: str = ""
    seen: list[str] = []
    read_at: float | None = None
    trouble: str = ""
    not_before: float = 0.0


FEEDS = Table("feeds", FeedStatus, key="name")


class FeedsState(AlarmState):
    last: float | None = None


class Feeds(Cell):
    """Reads RSS, Atom and JSON feeds and commands, and emits what is new."""

    sources: Annotated[
        dict[Annotated[str, Meta(min_length=1, max_length=60)], str | Feed], Meta(max_length=64)
    ] = field(default_factory=dict)
    every: str = "1h"
    timeout: str = "30s"
    max_bytes: Annotated[int, Meta(ge=1000, le=8 << 20)] = 2 << 20
    max_items: Annotated[int, Meta(ge=1, le=50)] = 30
    """The most items to emit from one feed in one round."""

    emits = (News, *ALARMS)
    # A feed may take 10 minutes. A failed round is not retried, since the next one does the same work.
    supervision = Supervision(bugs=(Exception,), stuck_after=900)
    touches_host = True

    def __post_init__(self) -> None:
        duration("every", self.every, longest="30d")
        duration("timeout", self.timeout, "100ms", "10m")
        self.feeds()

    def feeds(self) -> dict[str, Feed]:
        feeds = {}
        for name, source in self.sources.items():
            try:
                feeds[name] = Feed(source) if isinstance(source, str) else source
            except ValueError as error:
                raise ValueError(f"sources.{name}: {error}") from None
        return feeds

    @handler
    async def _started(self, _: Started, ctx: Context[FeedsState]) -> None:
        known = {row.name: row.origin async for row in ctx.table(FEEDS)}
        for name in known.keys() - self.sources.keys():
            ctx.table(FEEDS).delete(name)
        changed = known != {name: _params_hash(feed) for name, feed in self.feeds().items()}
        if changed or ctx.state.last is None:
            ctx.schedule(Round(), after=0, every=duration("every", self.every), key="round")
        else:
            ctx.state.last = resume(ctx, ctx.state.last, duration("every", self.every))

    @handler
    async def _round(self, _: Round, ctx: Context[FeedsState]) -> None:
        now = ctx.state.last = ctx.now()
        feeds, table = self.feeds(), ctx.table(FEEDS)
        rows = {name: await table.get(name) or FeedStatus(name) for name in feeds}
        found: dict[str, list[FeedItem]] = {name: [] for name in feeds}

        async def read(name: str) -> None:
            feed, row = feeds[name], rows[name]
            if row.origin != _params_hash(feed):
                row.origin, row.etag, row.modified, row.not_before = _params_hash(feed), "", "", 0.0
            if 0 < row.not_before - now <= _LONGEST_WAIT:  # A later time came from a wrong clock.
                return
            try:
                found[name], row.trouble, row.read_at = await self._read(feed, row, client), "", now
            except Exception as error:  # A parser can raise anything on untrusted input.
                row.trouble = redact(cause(error))
                wait = min(getattr(error, "wait", 0.0), _LONGEST_WAIT)
                row.not_before = now + wait if wait else 0.0

        async with AsyncExitStack() as stack:
            client = None
            if any(feed.url for feed in feeds.values()):
                import httpx

                client = await stack.enter_async_context(
                    await anyio.to_thread.run_sync(partial(httpx.AsyncClient, timeout=None))
                )
            tasks = await stack.enter_async_context(anyio.create_task_group())
            for name in feeds:
                tasks.start_soon(read, name)
        for row in rows.values():
            table.put(row)
        newest = [
            sorted(new, key=lambda item: -(item.published or 0))[: self.max_items] for new in found.values()
        ]
        if items := [item for new in newest for item in new]:
            unread = {name: row.trouble for name, row in rows.items() if row.trouble}
            ctx.emit(News(items, unread, sum(map(len, found.values())) - len(items)))
        report(ctx, *map(_check, rows.values()))
        if not feeds:
            ctx.unschedule("round")

    async def _read(self, feed: Feed, row: FeedStatus, client: "httpx.AsyncClient | None") -> list[FeedItem]:
        from cells.agent.feeds.fetch import Fetched, fetch

        seconds = duration("timeout", self.timeout, "100ms")
        if feed.command:
            data, _ = await host.run(feed.command, seconds, self.max_bytes, stop_when_full=True)
            got = Fetched(data)
        else:
            assert client
            with anyio.move_on_after(seconds) as clock:
                got = await fetch(
                    client, feed.url.strip(), feed.headers, row.etag, row.modified, self.max_bytes
                )
            if clock.cancelled_caught:
                raise TimeoutError(f"no whole answer within {self.timeout}")
        if got.data is None:
            return []
        items = await anyio.to_thread.run_sync(
            partial(parse, row.name, got.data, got.content_type, feed.items, lines=bool(feed.command))
        )
        # Save these only after parsing, or a broken document would come back as "not modified".
        row.etag, row.modified = got.etag, got.modified
        seen = set(row.seen)
        row.seen = list(dict.fromkeys([*(item.id for item in items), *row.seen]))[
            : max(len(items) + 200, MAX_ITEMS // 4)
        ]
        return [item for item in items if item.id not in seen]


def _params_hash(feed: Feed) -> str:
    return hashlib.sha256(repr(feed).encode()).hexdigest()[:12]


def _check(row: FeedStatus) -> Check:
    said = (
        f"BLIND: the feed {row.name}: {row.trouble}"
        if row.trouble
        else f"the feed {row.name} can be read again"
    )
    return Check("feed", row.name, bool(row.trouble), said, patience=FAILURES_BEFORE_A_FLAG)

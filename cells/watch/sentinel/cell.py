"""The sentinel cell: runs the detectors on lines and readings, and stores their state in tables."""

import hashlib
import math
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct, field, msgpack

from cells.alerts.incident_keys import service_key, source_key, this_host
from cells.alerts.messages import Flag, Ping, Readings, Recovered, SourceReading
from cells.alerts.source_status import FailingCheck, SourceStatus, stop_watching, take_reading
from cells.watch.messages import Lines
from cells.watch.sentinel.backlog import PAUSE, Backlog, is_live
from cells.watch.sentinel.full_disks import DISK_FULL, Filesystems
from cells.watch.sentinel.log_judge import LogJudge, LogJudgeState
from cells.watch.sentinel.novelty import LEARN_LINES
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.templates import PAGES, LogTemplate
from cells.watch.supervision import FAIL_FAST_SUPERVISION
from colony import Cell, Context, Message, Started, State, Table, handler

MAX_SOURCES = 1000
MAX_SERIES_PER_SOURCE = 100
SAMPLE_PERIOD = 300.0


class TrackedLog(Struct):
    source: str
    memory: LogJudgeState = field(default_factory=LogJudgeState)
    read_at: float = 0.0
    skew: float | None = None
    """How far the log's timestamps were ahead of the clock when it was last read live."""

    def time(self, now: float) -> float:
        """Return the current time on the log's own clock."""
        last = self.memory.place.at or now
        return last + max(now - self.read_at, 0) if self.skew is None else now + self.skew


class SentinelTemplatePage(Struct):
    name: str
    templates: list[LogTemplate]


class SeriesHistoryPage(Struct):
    name: str
    data: bytes


SENSES = Table("senses", SourceStatus, key="source")
_LOGS = Table("logs", TrackedLog, key="source")
_PAGES = Table("pages", SentinelTemplatePage, key="name")
_SERIES = Table("series", SeriesHistoryPage, key="name")


class SentinelState(State):
    exits: Exits = field(default_factory=Exits)
    sources: dict[str, str] = {}
    """Maps each source to the cell that reads it."""
    sampled: dict[str, float] = {}
    backlog: Backlog = field(default_factory=Backlog)
    filesystems: Filesystems = field(default_factory=Filesystems)


class CaughtUp(Message):
    """The timer that ends the wait for more of a backlog."""


class Sentinel(Cell):
    """Flags what is wrong or new in lines and readings."""

    rules: Annotated[list[OwnRule], Meta(max_length=200)] = field(default_factory=list)
    learn_lines: Annotated[int, Meta(ge=0)] = LEARN_LINES

    emits = (Flag, Recovered)
    supervision = FAIL_FAST_SUPERVISION

    @handler
    async def read(self, lines: Lines, ctx: Context[SentinelState]) -> None:
        source, pages = lines.source, ctx.table(_PAGES)
        sense = await self._sense(source, ctx)
        log = await ctx.table(_LOGS).get(source) or TrackedLog(source)
        judge, now = self._judge(log, ctx, this_host() if lines.live else ""), ctx.now()
        batch = judge.read(lines)
        for number in {features.page for _, features in batch}:
            if page := await pages.get(f"{number} {source}"):
                judge.pages[number] = page.templates
        written, catching_up = log.memory.place.at or now, ctx.state.backlog.sources
        live = is_live(now - written, len(batch), now - log.read_at)
        if not live or source in catching_up:
            catching_up[source] = now
        await _emit_or_hold(source, judge.judge(batch, lines), ctx)
        if live:
            log.skew = written - now
            catching_up.pop(source, None)
        _release(ctx)
        for number, templates in judge.pages.items():
            pages.put(SentinelTemplatePage(f"{number} {source}", templates))
        log.read_at = sense.looked = now
        sense.lines, sense.stamped = log.memory.schooling.lines, bool(log.memory.place.stamped)
        sense.learning = log.memory.schooling.lines < self.learn_lines
        ctx.table(_LOGS).put(log)
        ctx.table(SENSES).put(sense)

    @handler
    async def sense(self, report: Readings, ctx: Context[SentinelState]) -> None:
        now, listed = ctx.now(), {reading.source for reading in report.readings}
        for source, cell in list(ctx.state.sources.items()):
            if cell == ctx.sender and source not in listed:
                await self._forget(source, ctx)
        for reading in report.readings:
            sense = await self._sense(reading.source, ctx)
            # After a gap in the readings, lines written during the gap may not have arrived yet.
            no_gap = not (sense.blind or reading.blind) and now - sense.looked <= 2 * report.every + 60
            sense.every = report.every
            _join_full_disk(sense, reading, ctx)
            _emit(ctx, take_reading(sense, reading, this_host(), now))
            if reading.samples and abs(now - ctx.state.sampled.get(reading.source, 0)) >= SAMPLE_PERIOD - 5:
                ctx.state.sampled[reading.source] = now
                await self._sample(sense, reading, ctx)
            if no_gap and reading.source not in ctx.state.backlog.sources:
                await self._tick(reading.source, ctx)
            ctx.table(SENSES).put(sense)

    @handler
    async def _caught_up(self, _: CaughtUp, ctx: Context[SentinelState]) -> None:
        catching_up = ctx.state.backlog.sources
        for source in [source for source, at in catching_up.items() if abs(ctx.now() - at) >= PAUSE]:
            await self._tick(source, ctx)
            del catching_up[source]
        _release(ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[SentinelState]) -> None:
        """Resume a backlog that a restart interrupted."""
        backlog = ctx.state.backlog
        backlog.sources, backlog.since = dict.fromkeys(backlog.sources, ctx.now()), ctx.now()
        _release(ctx)

    @handler
    async def ping(self, _: Ping) -> None:
        pass

    def _judge(self, log: TrackedLog, ctx: Context[SentinelState], host: str) -> LogJudge:
        return LogJudge(log.source, log.memory, ctx.state.exits, self.rules, self.learn_lines, host)

    async def _tick(self, source: str, ctx: Context[SentinelState]) -> None:
        """Advance a readable log's clock without new lines, so that recoveries are still detected."""
        if log := await ctx.table(_LOGS).get(source):
            before, log.read_at = msgpack.encode(log), min(log.read_at, ctx.now())
            await _emit_or_hold(source, self._judge(log, ctx, this_host()).tick(log.time(ctx.now())), ctx)
            if msgpack.encode(log) != before:
                ctx.table(_LOGS).put(log)

    async def _sense(self, source: str, ctx: Context[SentinelState]) -> SourceStatus:
        sources = ctx.state.sources
        if len(source) > 1000 or (source not in sources and len(sources) >= MAX_SOURCES):
            raise ValueError(
                f"a sentinel takes at most {MAX_SOURCES:,} sources, with names of up to 1,000 characters"
            )
        sense = await ctx.table(SENSES).get(source) or SourceStatus(source, "")
        sense.cell = sources[source] = ctx.sender or ""
        return sense

    async def _sample(self, sense: SourceStatus, reading: SourceReading, ctx: Context[SentinelState]) -> None:
        from cells.watch.sentinel.metric_anomalies import SeriesJudge  # Lazy: logs do not need numpy.

        table = ctx.table(_SERIES)
        for name, value in list(reading.samples.items())[:MAX_SERIES_PER_SOURCE]:
            if not math.isfinite(value):
                continue
            judge = SeriesJudge(
                sense.source, name, [x.data for x in await _series_pages(sense.source, name, ctx)]
            )
            if flag := judge.judge(0, ctx.now(), value):
                ctx.emit(flag)
            slot, data = judge.last_page()
            table.put(SeriesHistoryPage(f"{_series_key(sense.source, name)}{slot}", data))
            sense.series = [*(each for each in sense.series if each != name), name]
            if len(sense.series) > MAX_SERIES_PER_SOURCE:
                await _forget_series(sense.source, sense.series.pop(0), ctx)

    async def _forget(self, source: str, ctx: Context[SentinelState]) -> None:
        if sense := await ctx.table(SENSES).get(source):
            _emit(ctx, stop_watching(sense, list(sense.failing), ctx.now()))
            for name in sense.series:
                await _forget_series(source, name, ctx)
        for number in range(PAGES):
            ctx.table(_PAGES).delete(f"{number} {source}")
        ctx.table(_LOGS).delete(source)
        ctx.table(SENSES).delete(source)
        del ctx.state.sources[source]
        ctx.state.sampled.pop(source, None)


async def _emit_or_hold(
    source: str, messages: Iterable[Flag | Recovered], ctx: Context[SentinelState]
) -> None:
    """Emit a log's flags and recoveries, or buffer them until its backlog has been read."""
    backlog = ctx.state.backlog
    for message in messages:
        if isinstance(message, Flag) and message.kind == DISK_FULL:
            message = ctx.state.filesystems.place(message, *await _disks(message.host, ctx))
        if source in backlog.sources:
            backlog.hold(message, ctx.now())
            if backlog.is_due(ctx.now()):
                _emit(ctx, backlog.release())
        else:
            if isinstance(message, Recovered):
                backlog.end(message)
            ctx.emit(message)


def _release(ctx: Context[SentinelState]) -> None:
    backlog = ctx.state.backlog
    if backlog.is_due(ctx.now()):
        _emit(ctx, backlog.release())
    if backlog.sources:
        ctx.schedule(CaughtUp(), after=min(backlog.sources.values()) + PAUSE - ctx.now(), key="caught up")


async def _disks(host: str, ctx: Context[SentinelState]) -> tuple[dict[str, str], list[str]]:
    """Return the key of each mount that a gauge measures on this host, and the mounts that are full."""
    keys, full = {}, []
    here = service_key(host, "") in (service_key(this_host(), ""), service_key("", ""))
    for source in ctx.state.sources if here else ():
        if source.startswith("disk:") and (sense := await ctx.table(SENSES).get(source)):
            mount = source.removeprefix("disk:")
            failing = sense.failing.get(name := f"{DISK_FULL} {mount}")
            keys[mount] = failing.key if failing else source_key(source, name)
            full += [mount] if failing else []
    return keys, full


def _join_full_disk(sense: SourceStatus, reading: SourceReading, ctx: Context[SentinelState]) -> None:
    for check in reading.checks:
        name = f"{check.kind} {check.subject}"
        fills = check.kind == DISK_FULL and check.failing and name not in sense.failing
        if fills and (key := ctx.state.filesystems.adopt_key(this_host(), ctx.now())):
            sense.failing[name] = FailingCheck(key)


def _series_key(source: str, name: str) -> str:
    return hashlib.sha256(f"{source}\n{name}".encode()).hexdigest()[:20]


async def _series_pages(source: str, name: str, ctx: Context[SentinelState]) -> list[SeriesHistoryPage]:
    from cells.watch.sentinel.metric_anomalies import PAGES

    key = _series_key(source, name)
    return [row for row in await ctx.table(_SERIES).scan(after=key, limit=PAGES) if row.name.startswith(key)]


async def _forget_series(source: str, name: str, ctx: Context[SentinelState]) -> None:
    for row in await _series_pages(source, name, ctx):
        ctx.table(_SERIES).delete(row.name)


def _emit(ctx: Context[SentinelState], messages: Iterable[Message]) -> None:
    for message in messages:
        ctx.emit(message)

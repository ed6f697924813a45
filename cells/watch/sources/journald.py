"""systemd's journal, through `journalctl --follow`."""

import subprocess
from typing import Annotated

import anyio
from anyio.abc import ByteReceiveStream
from msgspec import Meta, field

from cells.watch.messages import Lines, Reading, Readings
from cells.watch.reading.journal import read_entry
from cells.watch.reading.lines import MAX_LINE_BYTES, decode
from cells.watch.reading.secrets import redact
from cells.watch.sources.logfile import fit_to_keep, journal_is_the_log
from cells.watch.sources.probe import HEARTBEAT, Name
from colony import Cell, Context, Message, Ref, Started, State, background, handler

SOURCE = "journal"
_BACKLOG = 2000
_PAUSE = 1.0
"""Entries are taken this often at most, so that a busy journal costs few commits."""
_FIELDS = "MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_HOSTNAME,_COMM,_SYSTEMD_UNIT,_TRANSPORT,_PID"


class Bookmark(State):
    cursor: str | None = None
    lines: int = 0


class Entries(Message):
    texts: list[str]
    cursor: str | None
    backlog: bool


class Report(Message):
    blind: str | None


class Resume(Message):
    pass


class Journal(Cell):
    """Follows systemd's journal."""

    enabled: bool | None = None
    """None is yes where the system keeps no log file."""
    directory: Name | None = None
    units: Annotated[list[Name], Meta(max_length=100)] = field(default_factory=list)

    emits = (Lines, Readings)
    touches_host = True

    def is_on(self) -> bool:
        chosen = bool(self.directory or self.units) or journal_is_the_log()
        return chosen if self.enabled is None else self.enabled

    def command(self, *arguments: str) -> list[str]:
        where = [f"--directory={self.directory}"] if self.directory else []
        units = (f"--unit={unit}" for unit in self.units)
        return ["journalctl", "--output=json", f"--output-fields={_FIELDS}", *where, *units, *arguments]

    @background
    async def follow(self, me: Ref["Journal"]) -> None:
        while self.is_on():
            try:
                why = await self._follow_once(me, await me.ask(Journal._resume, Resume()))
            except OSError as error:
                why = f"journalctl does not start: {error.strerror}"
            await me.ask(Journal._report, Report(why))
            await anyio.sleep(HEARTBEAT)

    async def _follow_once(self, me: Ref["Journal"], cursor: str | None) -> str:
        """Return why it ended."""
        start = [f"--after-cursor={cursor}", "--no-tail"] if cursor else [f"--lines={_BACKLOG}"]
        complaints: list[str] = []

        async def listen(stream: ByteReceiveStream) -> None:
            async for data in stream:
                complaints[:] = [*complaints, *data.decode(errors="replace").splitlines()][:3]

        async def report() -> None:
            await anyio.sleep(_PAUSE)
            while True:
                await me.ask(Journal._report, Report(impairment(complaints)))
                await anyio.sleep(HEARTBEAT)

        async with await anyio.open_process(
            self.command("--follow", *start), stdin=subprocess.DEVNULL
        ) as child:
            assert child.stdout and child.stderr
            async with anyio.create_task_group() as reporting:
                reporting.start_soon(report)
                async with anyio.create_task_group() as reading:
                    reading.start_soon(listen, child.stderr)
                    await _pass_on(child.stdout, me, backlog=cursor is None)
                reporting.cancel_scope.cancel()
        return " ".join(complaints) or f"journalctl ended with status {child.returncode}"

    @handler
    async def _started(self, _: Started, ctx: Context[Bookmark]) -> None:
        if not self.is_on():
            ctx.emit(Readings([]))

    @handler
    async def _resume(self, _: Resume, ctx: Context[Bookmark]) -> str | None:
        return ctx.state.cursor

    @handler
    async def _take(self, entries: Entries, ctx: Context[Bookmark]) -> None:
        state = ctx.state
        ctx.emit(Lines(SOURCE, state.lines + 1, entries.texts, ctx.now(), backlog=entries.backlog))
        state.cursor, state.lines = entries.cursor or state.cursor, state.lines + len(entries.texts)

    @handler
    async def _report(self, report: Report, ctx: Context[Bookmark]) -> None:
        if report.blind and "seek to cursor" in report.blind:
            ctx.state.cursor = None
        ctx.emit(Readings([Reading(SOURCE, report.blind and redact(report.blind)[:300])]))


def impairment(complaints: list[str]) -> str | None:
    """journalctl carries on with a mere hint when it may read only part of the journal, or finds none."""
    return next((each for each in complaints if "not seeing" in each or "No journal files" in each), None)


async def _pass_on(stream: ByteReceiveStream, me: Ref[Journal], *, backlog: bool) -> None:
    held = b""
    async for data in stream:
        whole, newline, held = (held + data).rpartition(b"\n")
        held = held[:MAX_LINE_BYTES]
        if newline:
            last = read_entry(whole.rpartition(b"\n")[2].decode(errors="replace"))
            texts = [fit_to_keep(line) for line in decode(whole)]
            await me.ask(Journal._take, Entries(texts, last.cursor if last else None, backlog))
        await anyio.sleep(_PAUSE if len(data) < 4096 else 0)

"""The cell that follows systemd's journal with `journalctl --follow`."""

import re
import subprocess
from typing import Annotated

import anyio
from anyio.abc import ByteReceiveStream
from msgspec import Meta, field

from cells.alerts.messages import Readings, SourceReading
from cells.alerts.redaction import redact
from cells.host import TIMEOUT
from cells.watch.messages import Lines
from cells.watch.reading.journal_json import read_entry, same_entry, shortened
from cells.watch.reading.lines import MAX_LINE_BYTES, decode
from cells.watch.sources.logfile import journal_is_the_log, sanitize_line
from cells.watch.sources.probe import HEARTBEAT, Name
from cells.watch.supervision import FAIL_FAST_SUPERVISION
from colony import Cell, Context, Message, Ref, Started, State, background, handler

SOURCE = "journal"
_BACKLOG = 2000
_PAUSE = 1.0
"""The minimum time between batches, so that a busy journal causes few commits."""
_HINTS = re.compile("not seeing messages|No journal files")
_FIELDS = "MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,_HOSTNAME,_COMM,_SYSTEMD_UNIT,_TRANSPORT,_PID"


class JournalState(State):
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
    """None means enabled if the system has no log file."""
    directory: Name | None = None
    units: Annotated[list[Name], Meta(max_length=100)] = field(default_factory=list)

    emits = (Lines, Readings)
    supervision = FAIL_FAST_SUPERVISION
    touches_host = True

    def is_on(self) -> bool:
        chosen = bool(self.directory or self.units) or journal_is_the_log()
        return chosen if self.enabled is None else self.enabled

    def _command(self, *arguments: str) -> list[str]:
        where = [f"--directory={self.directory}"] if self.directory else []
        return ["journalctl", *where, *(f"--unit={unit}" for unit in self.units), *arguments]

    async def why_blind(self) -> str | None:
        """Return why the journal cannot be read in full, or None.

        When journalctl finds no journal, or may read only part of it, it prints only a hint on stderr, and
        with JSON output not even that.
        """
        try:
            with anyio.fail_after(TIMEOUT):
                ran = await anyio.run_process(self._command("--lines=1"), check=False)
        except OSError as error:
            return f"journalctl does not run: {error.strerror or 'it hangs'}"
        stderr = " ".join(ran.stderr.decode(errors="replace").split())
        return (stderr or "journalctl failed") if ran.returncode or _HINTS.search(stderr) else None

    @background
    async def follow(self, me: Ref["Journal"]) -> None:
        while self.is_on():
            try:
                why = await self._follow_once(me, await me.ask(Journal._resume, Resume()))
            except OSError as error:
                why = f"journalctl does not run: {error.strerror}"
            await me.ask(Journal._report, Report(why))
            await anyio.sleep(HEARTBEAT)

    async def _follow_once(self, me: Ref["Journal"], cursor: str | None) -> str:
        """Return why it ended."""
        # In systemd 252, --after-cursor skips an entry even if the cursor's own has been vacuumed.
        start = [f"--cursor={cursor}", "--no-tail"] if cursor else [f"--lines={_BACKLOG}"]
        errors: list[str] = []

        async def read_stderr(stream: ByteReceiveStream) -> None:
            async for data in stream:
                errors[:] = [*errors, *data.decode(errors="replace").splitlines()][:3]

        async def report() -> None:
            blind = await self.why_blind()
            await anyio.sleep(0 if blind else _PAUSE)  # Not healthy if journalctl exits at once.
            while True:
                await me.ask(Journal._report, Report(blind))
                await anyio.sleep(HEARTBEAT)
                blind = blind and await self.why_blind()

        command = self._command("--output=json", "--all", f"--output-fields={_FIELDS}", "--follow", *start)
        async with await anyio.open_process(command, stdin=subprocess.DEVNULL) as child:
            assert child.stdout and child.stderr
            async with anyio.create_task_group() as reporting:
                reporting.start_soon(report)
                async with anyio.create_task_group() as reading:
                    reading.start_soon(read_stderr, child.stderr)
                    await _forward_entries(child.stdout, me, cursor)
                reporting.cancel_scope.cancel()
        return " ".join(errors) or f"journalctl ended with status {child.returncode}"

    @handler
    async def _started(self, _: Started, ctx: Context[JournalState]) -> None:
        if not self.is_on():
            ctx.emit(Readings([]))

    @handler
    async def _resume(self, _: Resume, ctx: Context[JournalState]) -> str | None:
        return ctx.state.cursor

    @handler
    async def _take(self, entries: Entries, ctx: Context[JournalState]) -> None:
        state = ctx.state
        ctx.emit(Lines(SOURCE, state.lines + 1, entries.texts, ctx.now(), backlog=entries.backlog))
        state.cursor, state.lines = entries.cursor or state.cursor, state.lines + len(entries.texts)

    @handler
    async def _report(self, report: Report, ctx: Context[JournalState]) -> None:
        if report.blind and "seek to cursor" in report.blind:
            ctx.state.cursor = None
        ctx.emit(Readings([SourceReading(SOURCE, report.blind and redact(report.blind)[:300])]))


async def _forward_entries(stream: ByteReceiveStream, me: Ref[Journal], cursor: str | None) -> None:
    partial, backlog = b"", cursor is None
    async for data in stream:
        whole, _, partial = (partial + data).rpartition(b"\n")
        if len(partial) > MAX_LINE_BYTES:
            partial = shortened(partial)[:MAX_LINE_BYTES]
        if whole and cursor:
            line, _, rest = whole.partition(b"\n")
            first = read_entry(line.decode(errors="replace"))
            whole, cursor = rest if first and same_entry(cursor, first.cursor or "") else whole, None
        if whole:
            last = read_entry(whole.rpartition(b"\n")[2].decode(errors="replace"))
            texts = [sanitize_line(line) for line in decode(whole)]
            await me.ask(Journal._take, Entries(texts, last.cursor if last else None, backlog))
        await anyio.sleep(_PAUSE if len(data) < 4096 else 0)

"""The cell that follows log files, given by path or glob."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from msgspec import Meta, Struct

from cells.alerts.messages import Readings, SourceReading
from cells.alerts.redaction import redact
from cells.alerts.sinks.console import MARK
from cells.host import TIMEOUT, in_thread
from cells.watch.messages import Lines
from cells.watch.sources import tail
from cells.watch.sources.probe import HEARTBEAT, Name, period
from cells.watch.supervision import FAIL_FAST_SUPERVISION
from colony import Cell, Context, Message, Ref, Started, State, Table, background, handler

SYSTEM_LOGS = ("/var/log/syslog", "/var/log/messages")
# For example, a folder that cannot be listed, or the home of a user who does not exist.
_PATH_ERRORS = OSError, RuntimeError, ValueError


def system_log() -> str | None:
    return next(filter(os.path.exists, SYSTEM_LOGS), None)


def journal_is_the_log() -> bool:
    return system_log() is None and shutil.which("journalctl") is not None


class FollowedPattern(Struct):
    pattern: str
    cursors: list[tail.TailCursor]


class LogFileState(State):
    blind: dict[str, str | None] = {}
    reported: float = 0.0


class Poll(Message):
    pattern: str


_FOLLOWED = Table("followed", FollowedPattern, key="pattern")


class LogFile(Cell):
    """Follows log files through rotation."""

    paths: Annotated[list[Name], Meta(max_length=100)] | None = None
    """None means the system log."""
    every: str = "2s"

    emits = (Lines, Readings)
    supervision = FAIL_FAST_SUPERVISION
    touches_host = True

    def __post_init__(self) -> None:
        period(self.every)

    def patterns(self) -> list[str]:
        if self.paths is None:
            return [] if journal_is_the_log() else [system_log() or SYSTEM_LOGS[0]]
        return list(dict.fromkeys(self.paths))

    @background
    async def follow(self, me: Ref["LogFile"]) -> None:
        async with anyio.create_task_group() as tasks:
            for pattern in self.patterns():
                tasks.start_soon(self._follow_one, me, pattern)

    async def _follow_one(self, me: Ref["LogFile"], pattern: str) -> None:
        """Take a turn only when a file has changed, so that an idle watch does not write to disk."""
        seen, polled, watched = None, 0.0, list[str]()
        while True:
            current = await in_thread(_file_stats, pattern, watched)
            if current is None or current != seen or anyio.current_time() - polled >= HEARTBEAT:
                more, watched = await me.ask(LogFile._poll, Poll(pattern))
                seen, polled = None if more else current, anyio.current_time()
                if more:
                    continue
            await anyio.sleep(HEARTBEAT if current is None else period(self.every))

    @handler
    async def _started(self, _: Started, ctx: Context[LogFileState]) -> None:
        patterns = self.patterns()
        for gone in set(ctx.state.blind) - set(patterns):
            del ctx.state.blind[gone]
            ctx.table(_FOLLOWED).delete(gone)
        ctx.state.reported = 0.0
        if not patterns:
            ctx.emit(Readings([]))

    @handler
    async def _poll(self, poll: Poll, ctx: Context[LogFileState]) -> tuple[bool, list[str]]:
        """Return whether there is more to read, and the rotated files that are still followed."""
        pattern, now, state = poll.pattern, ctx.now(), ctx.state
        if pattern not in self.patterns():
            return False, []
        row = await ctx.table(_FOLLOWED).get(pattern)
        progress = await in_thread(read_new_lines, pattern, row.cursors if row else None, now)
        if progress:
            ctx.table(_FOLLOWED).put(FollowedPattern(pattern, progress.cursors))
            for piece in progress.pieces:
                ctx.emit(Lines(pattern, piece.first, piece.texts, now, piece.path, backlog=piece.backlog))
        blind = progress.blind if progress else f"reading it takes more than {TIMEOUT:g} seconds"
        if state.blind.get(pattern, "") != blind or abs(now - state.reported) >= HEARTBEAT:
            state.blind[pattern], state.reported = blind, now
            ctx.emit(
                Readings(
                    [SourceReading(name, why) for name, why in state.blind.items()],
                    max(HEARTBEAT, period(self.every)),
                )
            )
        return (progress.more, [x.path for x in progress.cursors if x.rotated]) if progress else (False, [])


def _file_stats(pattern: str, rotated: list[str]) -> list[tuple[int, ...]]:
    stats: list[tuple[int, ...]] = []
    with suppress(*_PATH_ERRORS):
        for path in (*tail.matches(pattern), *rotated):
            with suppress(OSError):
                found = Path(path).stat()
                stats.append((found.st_ino, found.st_size, found.st_ctime_ns))
    return stats


def read_new_lines(pattern: str, cursors: list[tail.TailCursor] | None, now: float) -> tail.TailProgress:
    try:
        progress = tail.advance(pattern, cursors, now)
    except _PATH_ERRORS as error:
        return tail.TailProgress(cursors or [], [], str(error), False)
    for piece in progress.pieces:
        piece.texts[:] = map(sanitize_line, piece.texts)
    return progress


def sanitize_line(line: str) -> str:
    """Redact a line, and blank it if the watch itself wrote it: an alert must not raise another."""
    return "" if f": {MARK}" in line[:200] or line.startswith(MARK) else redact(line)

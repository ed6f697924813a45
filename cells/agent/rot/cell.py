"""The rot sentinel: flags an agent that keeps working while its memory is not updated."""

import hashlib
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from cells import host
from cells.agent.git import git, head_of
from cells.agent.messages import Remembered, TurnEnded
from cells.agent.params import duration
from cells.agent.rot.file_history import date_file, digest_of, files_under
from cells.alerts.alarms import ALARMS, AlarmState, report
from cells.alerts.messages import Check
from cells.text import ago
from colony import Cell, Context, Message, Started, handler
from colony.words import counted

MAX_FILES = 500

Count = Annotated[int, Meta(ge=1, le=10_000)]


class RotState(AlarmState):
    updated: float | None = None
    """When the memory last changed."""
    files: list[str] = []
    """The value of the `memory` param when `digest` was computed."""
    digest: str = ""
    beats: int = 0
    beaten: int | None = None
    """The mtime of the heartbeat file, in nanoseconds."""
    commits: int = 0
    blind: str | None = None


class Look(Message):
    pass


class Rot(Cell):
    """Flags an agent whose heartbeats or commits outrun the updates of its memory."""

    name: Annotated[str, Meta(min_length=1, max_length=100)] = "the agent"
    memory: Annotated[list[str], Meta(max_length=100)] = field(default_factory=list)
    """Files and folders. Only a change of content is an update, as is each `Remembered`."""
    heartbeat: str = ""
    """A file that the agent touches. Each check that finds it touched is a beat, as is each `TurnEnded`."""
    repo: str = ""
    max_heartbeats: Count = 50
    max_commits: Count = 20
    grace: str = "6h"
    """A memory that changed more recently than this is never flagged."""
    every: str = "5m"

    emits = ALARMS
    touches_host = True

    def __post_init__(self) -> None:
        duration("grace", self.grace, "0s")
        duration("every", self.every, longest="1d")

    @handler
    async def beat(self, turn: TurnEnded, ctx: Context[RotState]) -> None:
        ctx.state.beats += not turn.idle
        self._report(ctx)

    @handler
    async def remembered(self, _: Remembered, ctx: Context[RotState]) -> None:
        _mark_updated(ctx.state, ctx.now())
        self._report(ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[RotState]) -> None:
        if ctx.state.updated is None:
            ctx.state.updated = ctx.now()
        ctx.schedule(Look(), after=0, every=duration("every", self.every), key="look")

    @handler
    async def _look(self, _: Look, ctx: Context[RotState]) -> None:
        ctx.state.blind = None
        for look in self._look_at_heartbeat, self._look_at_memory, self._look_at_repo:
            try:
                await look(ctx.state, ctx.now())
            except host.HostError as error:
                ctx.state.blind = str(error)
        self._report(ctx)
        if not (self.memory or self.heartbeat or self.repo):
            ctx.unschedule("look")

    async def _look_at_heartbeat(self, state: RotState, now: float) -> None:
        if self.heartbeat:
            touched = await host.read(_mtime_ns, self.heartbeat)
            state.beats += state.beaten not in (None, touched)
            state.beaten = touched

    async def _look_at_memory(self, state: RotState, now: float) -> None:
        if not self.memory:
            return
        files = await host.read(files_under, self.memory, MAX_FILES)
        digest = await host.read(_digest_of_all, files)
        if state.files != self.memory:  # The memory may have been stale before the first check.
            dated = [(await host.read(date_file, file, now))[0].changed for file in files]
            state.updated = min(max(dated, default=now), now)
        elif digest != state.digest:
            _mark_updated(state, now)
        state.files, state.digest = self.memory, digest

    async def _look_at_repo(self, state: RotState, now: float) -> None:
        state.commits = await host.read(_commits_after, self.repo, state.updated or now) if self.repo else 0

    def _report(self, ctx: Context[RotState]) -> None:
        state, now = ctx.state, ctx.now()
        # A time from a wrong clock counts as now, and then ages like any other.
        updated = state.updated = now if state.updated is None else min(state.updated, now)
        counts = (state.beats, self.max_heartbeats, "heartbeat"), (state.commits, self.max_commits, "commit")
        ahead = " and ".join(counted(count, noun) for count, limit, noun in counts if count >= limit)
        rotten = bool(ahead) and now >= updated + duration("grace", self.grace, "0s")
        said = f"the memory of {self.name} last changed {ago(updated, now)}"
        report(
            ctx,
            Check("rot", self.name, rotten, f"{said}, {ahead} back" if rotten else said),
            blind=state.blind,
        )


def _mark_updated(state: RotState, now: float) -> None:
    state.updated, state.beats, state.commits = now, 0, 0


def _mtime_ns(file: str) -> int:
    return Path(file).expanduser().stat().st_mtime_ns


def _digest_of_all(files: list[str]) -> str:
    """Names are left out, so that renaming a file updates nothing."""
    return hashlib.sha256("".join(sorted(map(digest_of, files))).encode()).hexdigest()


def _commits_after(repo: str, moment: float) -> int:
    folder = Path(repo).expanduser()
    if head_of(folder) is None:
        return 0
    return int(git(folder, "rev-list", "--count", f"--max-age={int(moment) + 1}", "HEAD", "--"))

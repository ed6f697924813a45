"""For each monitor of an agent, the failure that it exists for. Its thresholds are the configured ones."""

import itertools
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from cells import host
from cells.agent.feeds.cell import Feed, Feeds
from cells.agent.git import git, head_of
from cells.agent.memory.cell import Memory
from cells.agent.messages import Percept, Remembered, TurnEnded, Wake
from cells.agent.mind.ego import Ego
from cells.agent.mind.thinker import Reserve, Think, Thinker, ThinkerState, Thought
from cells.agent.rot.cell import MAX_FILES, Rot
from cells.agent.rot.evidence import files_under
from cells.agent.tools.files import Files
from cells.agent.tools.mcp import Mcp, Server
from cells.agent.watchdog.cell import Watchdog
from cells.agent.watchdog.commitments import read_commitments
from cells.agent.watchdog.logs import read_tail
from cells.agent.watchdog.output import last_line_of
from cells.agent.watchdog.rules import MAX_UNANSWERED
from cells.paths import beside
from cells.selftests.stage import Design, staged
from cells.selftests.verdicts import WIRING, Verdict, Verdicts, twin_of, verdict
from cells.toolbox.messages import ListTools
from colony import Context, handler, seconds
from colony.llm import ModelSpec


def _require_programs(*commands: Sequence[str]) -> None:
    for command in commands:
        if command and shutil.which(command[0]) is None:
            raise host.HostError(f"there is no program {command[0]}")


async def _reaches(design: Design, path: str, kind: type[TurnEnded | Remembered]) -> bool:
    async with staged(design, {}) as stage:
        await stage.cue(kind)
        await stage.colony.wait_idle()
        return any(to == path for to, _, _ in stage.heard)


async def watchdog(design: Design, path: str, cell: Watchdog, scratch: Path) -> Verdicts:
    _require_programs(cell.command, cell.build)
    if cell.log:
        await host.read(read_tail, cell.log)
    if cell.commitments:
        await host.read(read_commitments, cell.commitments)
    log = scratch / "log"
    log.touch()
    # The dead agent echoes each wake, as a terminal does.
    twin = twin_of(
        cell,
        command=cell.command and ["tee", "-a", str(log)],
        log=cell.log and str(log),
        build=[],
        commitments="",
        next_wake="",
    )
    async with staged(design, {path: twin}) as stage:
        sink = await stage.until_told("has not answered")
        said = log.read_text() + "".join(wake.text for _, _, wake in stage.heard if isinstance(wake, Wake))
        wakes = sum(last_line_of(number) in said for number in range(1, MAX_UNANSWERED + 2))
        if sink and not wakes:
            yield "fail", "its wakes reach nobody; set its command, or draw an edge from it to the agent"
        elif sink and wakes != MAX_UNANSWERED:
            yield "fail", f"a dead agent got {wakes} wakes, not {MAX_UNANSWERED}"
        else:
            yield verdict(stage, sink, f"a dead agent's {MAX_UNANSWERED} unanswered wakes")
    if wakes and not (cell.command or cell.log or cell.next_wake or await _reaches(design, path, TurnEnded)):
        yield "fail", "no answer can reach it; draw an edge that carries TurnEnded from the agent"


async def files(design: Design, path: str, cell: Files, scratch: Path) -> Verdicts:
    if cell.folder:
        await cell.list_files()
        yield "ok", f"{cell.folder} can be read"


async def rot(design: Design, path: str, cell: Rot, scratch: Path) -> Verdicts:
    beats, told = [await _reaches(design, path, kind) for kind in (TurnEnded, Remembered)]
    paces = [
        name for name, on in (("turns", beats), ("heartbeats", cell.heartbeat), ("commits", cell.repo)) if on
    ]
    if not (paces or cell.memory or told):
        yield "warn", "it is given nothing to watch; set memory, and heartbeat or repo"
        return
    if not paces:
        yield "fail", "cannot trip: nothing could outrun the memory; set heartbeat or repo"
    elif not (cell.memory or told):
        yield "fail", "it would trip on any agent, since no update can reach it; set memory"
    await host.read(files_under, cell.memory, MAX_FILES)
    await host.read(files_under, [cell.heartbeat] if cell.heartbeat else [], 1)
    if cell.repo:
        await host.read(head_of, _resolved(cell.repo))
    for pace in paces:
        yield await _outrun(design, path, cell, pace, scratch / pace)


async def _outrun(design: Design, path: str, cell: Rot, pace: str, folder: Path) -> Verdict:
    (memory := folder / "memory").mkdir(parents=True)
    (memory / "notes").write_text("the same")
    # Where what the agent keeps changing lies inside what counts as its memory, it does so here too.
    work = {"heartbeats": cell.heartbeat, "commits": cell.repo}.get(pace) or cell.heartbeat
    inside = bool(work) and any(_resolved(work).is_relative_to(_resolved(place)) for place in cell.memory)
    beat, steps = (memory if inside else folder) / "beat", itertools.count()
    beat.touch()
    if pace == "commits":
        await host.read(_commit, folder, cell.max_commits)
    twin = twin_of(
        cell,
        memory=cell.memory and [str(memory)],
        heartbeat=str(beat) if pace == "heartbeats" else "",
        repo=str(folder) if pace == "commits" else "",
    )
    async with staged(design, {path: twin}) as stage:

        async def go_on() -> None:
            # The stage's strides would skip looks, and each look counts one beat at most.
            for _ in range(cell.max_heartbeats + 1 if next(steps) == 0 and pace != "commits" else 1):
                beat.write_text(str(step := next(steps)))
                os.utime(beat, (step, step))
                if pace == "turns":
                    await stage.cue(TurnEnded)
                elif pace == "heartbeats":
                    await stage.clock.advance(stage.colony, seconds(cell.every))

        sink = await stage.until_told("the memory of", go_on)
        cure = f"{work} lies inside its memory, which so never stands still" if inside else WIRING
        return verdict(stage, sink, f"{pace} with no update of the memory", cure)


def _resolved(place: str) -> Path:
    return Path(place).expanduser().resolve()


def _commit(folder: Path, count: int) -> None:
    git(folder, "init", "--quiet", "--template=")
    branch = git(folder, "symbolic-ref", "HEAD").decode().strip()
    commit = f"commit {branch}\ncommitter doctor <> {time.time() + 60:.0f} +0000\ndata 0\n\n"
    git(folder, "fast-import", "--quiet", stdin=commit.encode() * count)


async def feeds(design: Design, path: str, cell: Feeds, scratch: Path) -> Verdicts:
    if cell.sources:
        _require_programs(*(feed.command for feed in cell.feeds().values()))
        async with staged(design, {path: twin_of(cell, sources={"trial": Feed(command=["false"])})}) as stage:
            yield verdict(stage, await stage.until_told("BLIND"), "a feed that cannot be read")


async def mcp(design: Design, path: str, cell: Mcp, scratch: Path) -> Verdicts:
    if cell.servers:
        _require_programs(*(server.command for server in cell.servers.values()))
        async with staged(
            design, {path: twin_of(cell, servers={"trial": Server([str(scratch / "gone")])})}
        ) as stage:
            await stage.colony.tell(path, ListTools())
            yield verdict(stage, await stage.until_told("MCP server"), "a server that does not start")


class Parrot(Thinker):
    """A thinker whose model has one idea."""

    def models(self) -> Sequence[ModelSpec]:
        return ()

    @handler
    async def think(self, wish: Think, ctx: Context[ThinkerState]) -> Thought:
        ctx.state.budget.settle(wish.ticket.day, wish.ticket.tokens, 0)
        if wish.schema is None:
            return Thought("The same again.")
        if wish.messages[-1].content.startswith("Result") or "keep_note" not in str(wish.schema):
            return Thought('{"tool": "sleep", "arguments": {"minutes": 1}}')
        return Thought('{"tool": "keep_note", "arguments": {"topic": "trial", "text": "the same again"}}')


def _parrot(cell: Thinker) -> Parrot:
    return Parrot(daily_tokens=cell.daily_tokens, time_zone=cell.time_zone)


async def budget(design: Design, path: str, cell: Thinker, scratch: Path) -> Verdicts:
    async with staged(design, {path: _parrot(cell)}) as stage:
        thinker, granted = stage.colony.ref(path, Parrot), 0
        for _ in range(12):
            ticket = (
                await thinker.ask(Parrot.reserve, Reserve(cell.daily_tokens // 10, for_a_person=True))
            ).ticket
            granted += ticket.tokens if ticket else 0
        if granted > cell.daily_tokens:
            yield "fail", f"it granted {granted:,} tokens of a budget of {cell.daily_tokens:,}"
        yield verdict(stage, await stage.until_told("budget"), "a day's budget spent and refused")


async def repetition(design: Design, path: str, cell: Ego, scratch: Path) -> Verdicts:
    thinking, keeping = beside(path, cell.thinker), beside(path, cell.memory)
    thinker, memory = design.cells.get(thinking), design.cells.get(keeping)
    if not (isinstance(thinker, Thinker) and isinstance(memory, Memory)):
        yield "fail", f"it needs a thinker at {thinking} and a memory at {keeping}"
        return
    if missing := [name for name in cell.tools if beside(path, name) not in design.cells]:
        yield "fail", f"its tools name {missing[0]}, where there is no cell"
    async with staged(
        design,
        {path: twin_of(cell, tools=[]), thinking: _parrot(thinker), keeping: twin_of(memory, model="")},
    ) as stage:
        sink = await stage.until_told(
            "repeated itself", lambda: stage.colony.tell(path, Percept("Trial", "Go on."))
        )
        yield verdict(stage, sink, "an agent that repeats itself")

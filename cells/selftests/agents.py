"""Self-tests for an agent's monitors. Each simulates a failure, and uses the configured thresholds."""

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
from cells.agent.mind.thinker import Reserve, Think, Thinker, ThinkerState, ThinkResult
from cells.agent.rot.cell import MAX_FILES, Rot
from cells.agent.rot.file_history import files_under
from cells.agent.tools.files import FileTools
from cells.agent.tools.mcp import Mcp, Server
from cells.agent.watchdog.cell import AgentWatchdog
from cells.agent.watchdog.commitments import read_commitments
from cells.agent.watchdog.log_tail import read_tail
from cells.agent.watchdog.signs_of_life import last_line_of
from cells.agent.watchdog.wake_policy import MAX_UNANSWERED
from cells.selftests.results import (
    WIRING_HINT,
    SelftestResult,
    SelftestResults,
    selftest_result,
    with_changed_fields,
)
from cells.selftests.simulation import ColonyDesign, open_simulation
from cells.toolbox.messages import ListTools
from colony import Context, handler, seconds
from colony.llm import ModelSpec
from colony.paths import seen_from


def _require_programs(*commands: Sequence[str]) -> None:
    for command in commands:
        if command and shutil.which(command[0]) is None:
            raise host.HostError(f"there is no program {command[0]}")


async def _reaches(design: ColonyDesign, path: str, kind: type[TurnEnded | Remembered]) -> bool:
    async with open_simulation(design, {}) as simulation:
        await simulation.emit_from_all(kind)
        await simulation.colony.wait_idle()
        return any(to == path for to, _, _ in simulation.received)


async def watchdog(design: ColonyDesign, path: str, cell: AgentWatchdog, scratch: Path) -> SelftestResults:
    _require_programs(cell.command, cell.build)
    if cell.log:
        await host.read(read_tail, cell.log)
    if cell.commitments:
        await host.read(read_commitments, cell.commitments)
    log = scratch / "log"
    log.touch()
    # The dead agent echoes each wake, as a terminal does.
    replacement = with_changed_fields(
        cell,
        command=cell.command and ["tee", "-a", str(log)],
        log=cell.log and str(log),
        build=[],
        commitments="",
        next_wake="",
    )
    async with open_simulation(design, {path: replacement}) as simulation:
        sink = await simulation.until_alert("has not answered")
        received = log.read_text() + "".join(
            wake.text for _, _, wake in simulation.received if isinstance(wake, Wake)
        )
        wakes = sum(last_line_of(number) in received for number in range(1, MAX_UNANSWERED + 2))
        if sink and not wakes:
            yield "fail", "its wakes reach nobody; set its command, or draw an edge from it to the agent"
        elif sink and wakes != MAX_UNANSWERED:
            yield "fail", f"a dead agent got {wakes} wakes, not {MAX_UNANSWERED}"
        else:
            yield selftest_result(simulation, sink, f"a dead agent's {MAX_UNANSWERED} unanswered wakes")
    if wakes and not (cell.command or cell.log or cell.next_wake or await _reaches(design, path, TurnEnded)):
        yield "fail", "no answer can reach it; draw an edge that carries TurnEnded from the agent"


async def files(design: ColonyDesign, path: str, cell: FileTools, scratch: Path) -> SelftestResults:
    if cell.folder:
        await cell.list_files()
        yield "ok", f"{cell.folder} can be read"


async def rot(design: ColonyDesign, path: str, cell: Rot, scratch: Path) -> SelftestResults:
    gets_turns, gets_updates = [await _reaches(design, path, kind) for kind in (TurnEnded, Remembered)]
    activities = [
        name
        for name, on in (("turns", gets_turns), ("heartbeats", cell.heartbeat), ("commits", cell.repo))
        if on
    ]
    if not (activities or cell.memory or gets_updates):
        yield "warn", "it is given nothing to watch; set memory, and heartbeat or repo"
        return
    if not activities:
        yield "fail", "cannot trip: there is no activity to compare the memory with; set heartbeat or repo"
    elif not (cell.memory or gets_updates):
        yield "fail", "it would trip on any agent, since no update can reach it; set memory"
    await host.read(files_under, cell.memory, MAX_FILES)
    await host.read(files_under, [cell.heartbeat] if cell.heartbeat else [], 1)
    if cell.repo:
        await host.read(head_of, _resolved(cell.repo))
    for activity in activities:
        yield await _simulate_stale_memory(design, path, cell, activity, scratch / activity)


async def _simulate_stale_memory(
    design: ColonyDesign, path: str, cell: Rot, activity: str, folder: Path
) -> SelftestResult:
    (memory := folder / "memory").mkdir(parents=True)
    (memory / "notes").write_text("the same")
    # If the configured heartbeat or repo is inside the memory, put the test's heartbeat there too.
    work = {"heartbeats": cell.heartbeat, "commits": cell.repo}.get(activity) or cell.heartbeat
    inside = bool(work) and any(_resolved(work).is_relative_to(_resolved(place)) for place in cell.memory)
    beat, steps = (memory if inside else folder) / "beat", itertools.count()
    beat.touch()
    if activity == "commits":
        await host.read(_commit, folder, cell.max_commits)
    replacement = with_changed_fields(
        cell,
        memory=cell.memory and [str(memory)],
        heartbeat=str(beat) if activity == "heartbeats" else "",
        repo=str(folder) if activity == "commits" else "",
    )
    async with open_simulation(design, {path: replacement}) as simulation:

        async def keep_working() -> None:
            # The simulation's time jumps would skip checks, and each check counts at most one heartbeat.
            for _ in range(cell.max_heartbeats + 1 if next(steps) == 0 and activity != "commits" else 1):
                beat.write_text(str(step := next(steps)))
                os.utime(beat, (step, step))
                if activity == "turns":
                    await simulation.emit_from_all(TurnEnded)
                elif activity == "heartbeats":
                    await simulation.clock.advance(simulation.colony, seconds(cell.every))

        sink = await simulation.until_alert("the memory of", keep_working)
        fix = f"{work} lies inside its memory, so the memory always looks updated" if inside else WIRING_HINT
        return selftest_result(simulation, sink, f"{activity} with no update of the memory", fix)


def _resolved(place: str) -> Path:
    return Path(place).expanduser().resolve()


def _commit(folder: Path, count: int) -> None:
    git(folder, "init", "--quiet", "--template=")
    branch = git(folder, "symbolic-ref", "HEAD").decode().strip()
    commit = f"commit {branch}\ncommitter doctor <> {time.time() + 60:.0f} +0000\ndata 0\n\n"
    git(folder, "fast-import", "--quiet", stdin=commit.encode() * count)


async def feeds(design: ColonyDesign, path: str, cell: Feeds, scratch: Path) -> SelftestResults:
    if cell.sources:
        _require_programs(*(feed.command for feed in cell.feeds().values()))
        async with open_simulation(
            design, {path: with_changed_fields(cell, sources={"trial": Feed(command=["false"])})}
        ) as simulation:
            yield selftest_result(
                simulation, await simulation.until_alert("BLIND"), "a feed that cannot be read"
            )


async def mcp(design: ColonyDesign, path: str, cell: Mcp, scratch: Path) -> SelftestResults:
    if cell.servers:
        _require_programs(*(server.command for server in cell.servers.values()))
        async with open_simulation(
            design, {path: with_changed_fields(cell, servers={"trial": Server([str(scratch / "gone")])})}
        ) as simulation:
            await simulation.colony.tell(path, ListTools())
            yield selftest_result(
                simulation, await simulation.until_alert("MCP server"), "a server that does not start"
            )


class RepeatingThinker(Thinker):
    """A thinker with no model, which always gives the same replies."""

    def models(self) -> Sequence[ModelSpec]:
        return ()

    @handler
    async def think(self, request: Think, ctx: Context[ThinkerState]) -> ThinkResult:
        ctx.state.budget.settle(request.ticket.day, request.ticket.tokens, 0)
        if request.schema is None:
            return ThinkResult("The same again.")
        if request.messages[-1].content.startswith("Result") or "keep_note" not in str(request.schema):
            return ThinkResult('{"tool": "sleep", "arguments": {"minutes": 1}}')
        return ThinkResult('{"tool": "keep_note", "arguments": {"topic": "trial", "text": "the same again"}}')


def _repeating_thinker(cell: Thinker) -> RepeatingThinker:
    return RepeatingThinker(daily_tokens=cell.daily_tokens, time_zone=cell.time_zone)


async def budget(design: ColonyDesign, path: str, cell: Thinker, scratch: Path) -> SelftestResults:
    async with open_simulation(design, {path: _repeating_thinker(cell)}) as simulation:
        thinker, granted = simulation.colony.ref(path, RepeatingThinker), 0
        for _ in range(12):
            ticket = (
                await thinker.ask(
                    RepeatingThinker.reserve, Reserve(cell.daily_tokens // 10, for_a_person=True)
                )
            ).ticket
            granted += ticket.tokens if ticket else 0
        if granted > cell.daily_tokens:
            yield "fail", f"it granted {granted:,} tokens of a budget of {cell.daily_tokens:,}"
        yield selftest_result(
            simulation, await simulation.until_alert("budget"), "a day's budget spent and refused"
        )


async def repetition(design: ColonyDesign, path: str, cell: Ego, scratch: Path) -> SelftestResults:
    thinker_path, memory_path = seen_from(path, cell.thinker), seen_from(path, cell.memory)
    thinker, memory = design.cells.get(thinker_path), design.cells.get(memory_path)
    if not (isinstance(thinker, Thinker) and isinstance(memory, Memory)):
        yield "fail", f"it needs a thinker at {thinker_path} and a memory at {memory_path}"
        return
    if missing := [name for name in cell.tools if seen_from(path, name) not in design.cells]:
        yield "fail", f"its tools name {missing[0]}, where there is no cell"
    async with open_simulation(
        design,
        {
            path: with_changed_fields(cell, tools=[]),
            thinker_path: _repeating_thinker(thinker),
            memory_path: with_changed_fields(memory, model=""),
        },
    ) as simulation:
        sink = await simulation.until_alert(
            "repeated itself", lambda: simulation.colony.tell(path, Percept("Trial", "Go on."))
        )
        yield selftest_result(simulation, sink, "an agent that repeats itself")

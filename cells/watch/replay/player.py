"""Replaying files to a real council and gate, on a clock that follows the lines. Nothing is sent."""

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from msgspec import Struct

from cells.alerts.gate.cell import Gate
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.labels import name_of
from cells.alerts.gate.policy import FOLLOW_UP, MERGE
from cells.alerts.gate.store import INCIDENTS, MAX_INCIDENTS
from cells.alerts.messages import Alert, Explained, Finding, Flag, Recovered, changed
from cells.watch.archive.rows import Samples
from cells.watch.config_file import Params, cell_of
from cells.watch.council.cell import FLAG_GROUPING_DELAY, CouncilLoaded, Load, WatchCouncil
from cells.watch.sentinel.cell import Sentinel
from cells.watch.sentinel.full_disks import Filesystems
from cells.watch.sentinel.recordings import JudgedLine, Recording, in_order_of_time
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.templates import LogTemplate
from colony import Cell, Colony, Context, Message, State, handler, open_colony, seconds

_MAX_UNARCHIVED = 5000


class ReplayedAlert(Struct, frozen=True):
    alert: Alert
    source: str
    line: int
    """The last line read by then."""


class ReplayEnded(Struct, frozen=True):
    lines: int
    first: float
    last: float
    caveats: list[str]
    incidents: list[Incident]
    errors: list[LogTemplate] = []


ReplayEvent = CouncilLoaded | Flag | Finding | Explained | ReplayedAlert | ReplayEnded


class ReplayResults(State):
    findings: list[Finding] = []
    alerts: list[Alert] = []
    explained: list[Explained] = []


class Collect(Message):
    pass


class Stage(Cell):
    """Replaces the sentinel and the sinks: injects flags, and collects the results."""

    emits = (Flag, Recovered)

    @handler
    async def flag(self, flag: Flag, ctx: Context[ReplayResults]) -> None:
        ctx.emit(flag)

    @handler
    async def recovery(self, recovery: Recovered, ctx: Context[ReplayResults]) -> None:
        ctx.emit(recovery)

    @handler
    async def finding(self, finding: Finding, ctx: Context[ReplayResults]) -> None:
        ctx.state.findings.append(finding)

    @handler
    async def explained(self, explanation: Explained, ctx: Context[ReplayResults]) -> None:
        ctx.state.explained.append(explanation)

    @handler
    async def alert(self, alert: Alert, ctx: Context[ReplayResults]) -> None:
        ctx.state.alerts.append(alert)

    @handler
    async def collect(self, _: Collect, ctx: Context[ReplayResults]) -> ReplayResults:
        results = ReplayResults(ctx.state.findings, ctx.state.alerts, ctx.state.explained)
        ctx.state.findings, ctx.state.alerts, ctx.state.explained = [], [], []
        return results


def _root(params: Params) -> dict[str, Any]:
    cells = {name: {"type": name, "params": params.get(name, {})} for name in ("archive", "council", "gate")}
    cells["council"]["params"] = {**params.get("council", {}), "archive": "archive", "gate": "gate"}
    # Stuck cells are detected by real time, so a slow model says nothing about the replayed files.
    cells["gate"]["params"] = {**params.get("gate", {}), "report_stuck": False}
    pairs = (
        ("stage", "council"),
        ("stage", "gate"),
        ("council", "gate"),
        ("council", "stage"),
        ("gate", "stage"),
    )
    return {"cells": {"stage": {"type": "Stage"}, **cells}, "edges": [{"from": a, "to": b} for a, b in pairs]}


class Player:
    def __init__(self, files: list[str], params: Params, on_event: Callable[[ReplayEvent], None]) -> None:
        sentinel, exits = cell_of(Sentinel, "sentinel", params), Exits()
        self._recordings = [
            Recording(x, exits, sentinel.rules, sentinel.learn_lines) for x in dict.fromkeys(files)
        ]
        self._params, self._on_event = params, on_event
        self._now = 0.0
        self._last_step = JudgedLine("", 0, 0.0, ())
        self._unarchived: dict[str, int] = {}
        """For each file with lines not yet archived, the last line read."""

    async def play(self) -> None:
        settle, first = seconds(cell_of(Gate, "gate", self._params).settle), None
        filesystems, steps = Filesystems(), in_order_of_time(self._recordings)
        head = list(islice(steps, 1))
        self._now = head[0].at if head else 0.0  # The daily patrol counts from the start.
        async with open_colony(root=_root(self._params), cells=[Stage], clock=lambda: self._now) as colony:
            self._on_event(await colony.ref("/council", WatchCouncil).ask(WatchCouncil.load, Load()))
            for number, step in enumerate(chain(head, steps), 1):
                first = step.at if first is None else first
                await self._advance(colony, step.at)
                self._last_step, self._unarchived[step.source] = step, step.line
                if step.messages or number % _MAX_UNARCHIVED == 0:
                    await self._archive(colony)
                for message in step.messages:
                    if isinstance(message, Flag):
                        message = filesystems.place(message, {}, [])
                        self._on_event(message)
                    await colony.tell("/stage", message)
                if step.messages:
                    await self._listen(colony)
            last = self._now
            # Run just long enough to judge and send the last lines. What happened after them is unknown.
            await self._advance(colony, last + FLAG_GROUPING_DELAY + max(settle + FOLLOW_UP, MERGE))
            await colony.flush()
            incidents = await colony.ledger.scan("/gate", INCIDENTS, limit=MAX_INCIDENTS)
        errors = [error for each in self._recordings for error in each.errors()]
        caveats = [each.caveat for each in self._recordings if each.caveat]
        self._on_event(
            ReplayEnded(
                sum(each.lines for each in self._recordings), first or last, last, caveats, incidents, errors
            )
        )

    async def _advance(self, colony: Colony, until: float) -> None:
        while (due := colony.next_due) is not None and due <= until:
            await self._archive(colony)
            self._now = max(self._now, due)
            await self._listen(colony)
        self._now = max(self._now, until)

    async def _archive(self, colony: Colony) -> None:
        """Archive the lines read so far, before anything runs that could query the archive."""
        if not self._unarchived:
            return
        for recording in self._recordings:
            line = self._unarchived.pop(recording.source, 0)
            for lines in recording.take_lines(line):
                await colony.tell("/archive", lines)
            if values := list(recording.take_samples(line)):
                await colony.tell("/archive", Samples(recording.source, values))
        await colony.wait_idle()

    async def _listen(self, colony: Colony) -> None:
        """Wait until the colony is idle, then report its new findings and alerts."""
        await colony.wait_idle()
        results = await colony.ref("/stage", Stage).ask(Stage.collect, Collect())
        causes = {name_of(each.flag): each for each in results.explained}
        for finding in results.findings:
            if explanation := causes.get(
                name_of(finding.flag)
            ):  # Show the seats' cause, not the rule-based one.
                finding = changed(finding, investigation=explanation.investigation)
            self._on_event(finding)
        for explanation in results.explained:
            self._on_event(explanation)
        for alert in results.alerts:
            self._on_event(ReplayedAlert(alert, self._last_step.source, self._last_step.line))

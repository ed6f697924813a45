"""The meter cell: at each tick it measures every enabled goal, and sends at most one case to the judge."""

from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from cells.argus.charter_schema import Charter, Goal
from cells.argus.messages import (
    Agenda,
    Baseline,
    Case,
    Entry,
    GoalReading,
    ReceiptFinding,
    hive_of,
    require_sender,
)
from cells.argus.meter.readiness import (
    describe_reading,
    join_sentences,
    subjects,
    why_gate_is_unprovable,
    why_not_ready,
    why_too_few,
)
from cells.argus.meter.window import MetricWindow, WindowPruned
from cells.argus.metrics import Prices
from cells.argus.mutator.cell import Mutator, Survey, TunableTargets
from colony import Cell, ColonyError, Context, State, Supervision, Table, handler
from colony.words import counted


class LastTick(Struct, frozen=True):
    """What the meter found at its latest tick, for `colony charter show`. A receipt is about one goal."""

    at: float
    readings: list[GoalReading]
    obstacles: dict[str, ReceiptFinding]
    """By goal, for those that could not be pursued or observed."""
    busy: ReceiptFinding | None
    tunables: dict[str, list[str]] = {}
    """The params that argus can reach, by cell."""
    name: str = "last"


LAST_TICK = Table("last_tick", LastTick, key="name")


class _MeterState(State):
    cases: int = 0


@dataclass
class _TickReadings:
    charter: Charter
    reach: TunableTargets
    now: float
    readings: list[GoalReading] = field(default_factory=list)
    observed: list[GoalReading] = field(default_factory=list)
    ready: list[tuple[Goal, Baseline]] = field(default_factory=list)
    blocked: list[tuple[Goal, ReceiptFinding]] = field(default_factory=list)

    def findings(self, *, observing: bool) -> list[ReceiptFinding]:
        return [finding for goal, finding in self.blocked if (goal.direction == "observe") == observing]

    def obstacles(self) -> dict[str, ReceiptFinding]:
        served = {goal.id for goal, _ in self.ready} | {reading.goal for reading in self.observed}
        return {goal.id: finding for goal, finding in reversed(self.blocked) if goal.id not in served}


class Meter(Cell):
    """Measures the goals of argus from the ledger, with no model."""

    prices: Prices = Prices()

    emits = (Case, Entry)
    supervision = Supervision(stuck_after=1800)  # It waits for the mutator, which may be rehearsing.
    guarded = True

    @handler
    async def measure(self, agenda: Agenda, ctx: Context[_MeterState]) -> None:
        require_sender(ctx, "charter")
        try:
            reach = await ctx.ask("mutator", Mutator.survey, Survey())
            await self._read(found := _TickReadings(agenda.charter, reach, ctx.now()), ctx)
        except ColonyError as error:
            ctx.emit(Entry("skipped", ReceiptFinding("meter_failed", str(error)[-500:]), agenda.cycle))
            return
        tunables = {cell: list(params) for cell, params in reach.params.items()}
        ctx.table(LAST_TICK).put(LastTick(found.now, found.readings, found.obstacles(), reach.busy, tunables))
        cycle = replace(agenda.cycle, readings=found.readings)
        obstacles, gaps = found.findings(observing=False), found.findings(observing=True)
        if not any(goal.enabled for goal in agenda.charter.goals):
            # An idle tick also comes this far, so that `colony charter check` knows the tunables.
            idle = ReceiptFinding("no_goal_enabled", "no goal was enabled at this tick")
            ctx.emit(Entry("idle", idle, cycle))
        elif reach.busy:
            ctx.emit(Entry("skipped", reach.busy, cycle))
        elif found.ready:
            goal, baseline = found.ready[ctx.state.cases % len(found.ready)]
            ctx.state.cases += 1
            cell = baseline.reading.cell
            revised = agenda.revised.get(goal.id, 0.0)
            ctx.emit(Case(cycle, found.now, agenda.charter, goal, baseline, reach.params[cell], revised))
        elif obstacles or not found.observed:
            why = obstacles + gaps
            ctx.emit(
                Entry(
                    "skipped",
                    ReceiptFinding(why[0].reason, join_sentences([each.detail for each in why])),
                    cycle,
                )
            )
        else:
            seen = [describe_reading(reading) for reading in found.observed] + [gap.detail for gap in gaps]
            ctx.emit(Entry("observed", ReceiptFinding("observe_only", join_sentences(seen)), cycle))

    async def _read(self, found: _TickReadings, ctx: Context[_MeterState]) -> None:
        nodes, own = (await ctx.graph()).nodes, hive_of(ctx.path)
        measurable = {node.path for node in nodes if node.type != "hive" and hive_of(node.path) != own}
        windows: dict[float, MetricWindow] = {}
        for goal in (goal for goal in found.charter.goals if goal.enabled):
            cells = subjects(goal, measurable, found.reach.params)
            if isinstance(cells, ReceiptFinding):
                found.blocked.append((goal, cells))
                continue
            for cell in cells:
                # Skip turns from before the last trial ended: they ran with other values.
                settled = 0 if goal.direction == "observe" else found.reach.settled.get(cell, 0)
                since = max(found.now - goal.window, settled)
                window = windows.setdefault(since, MetricWindow(ctx, self.prices, since))
                try:
                    finding = await self._read_one(goal, cell, window, found.now - since, found)
                except WindowPruned as pruned:
                    finding = ReceiptFinding("window_pruned", f"{goal.id}: {pruned}")
                found.blocked += [(goal, finding)] if finding else []

    async def _read_one(
        self, goal: Goal, cell: str, window: MetricWindow, seconds: float, found: _TickReadings
    ) -> ReceiptFinding | None:
        sample = await window.metric(goal, cell)
        found.readings.append(reading := GoalReading(goal.id, cell, goal.metric, sample.value, sample.count))
        if goal.direction == "observe":
            gap = why_too_few(goal, reading)
            found.observed += [] if gap else [reading]
            return gap
        gates, faults = await window.gates(goal, cell), await window.faults(cell)
        obstacle = why_not_ready(goal, reading, gates, found.reach.params)
        obstacle = obstacle or why_gate_is_unprovable(goal, gates, seconds, found.charter.trial_seconds(goal))
        if obstacle and obstacle.reason == "too_few_samples" and faults.value:
            failed = counted(round(faults.value * faults.count), "message")
            return ReceiptFinding(
                obstacle.reason, f"{obstacle.detail}. {cell} has failed on {failed} in the window"
            )
        if not obstacle:
            found.ready.append(
                (goal, Baseline(reading, faults.value or 0.0, self.prices, faults.count, gates))
            )
        return obstacle

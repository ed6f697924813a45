"""The meter: it reads every enabled goal, and puts at most one case to the judge."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from cells.argus.charter.model import Goal
from cells.argus.messages import Agenda, Baseline, Case, Entry, Finding, Reading, hive_of, only_from
from cells.argus.meter.readiness import described, listed, subjects, why_too_few, why_unfit
from cells.argus.meter.window import Pruned, Window
from cells.argus.metrics import Prices
from cells.argus.mutator.cell import Mutator, Reach, Survey
from colony import Cell, ColonyError, Context, State, handler


class _Rota(State):
    cases: int = 0


@dataclass
class _Round:
    readings: list[Reading] = field(default_factory=list)
    observed: list[Reading] = field(default_factory=list)
    fit: list[tuple[Goal, Baseline]] = field(default_factory=list)
    obstacles: list[Finding] = field(default_factory=list)
    gaps: list[Finding] = field(default_factory=list)
    """Why an observe-only goal saw nothing."""


class Meter(Cell):
    """Measures the goals of argus from the ledger, with no model."""

    prices: Prices = Prices()

    emits = (Case, Entry)
    guarded = True

    @handler
    async def measure(self, agenda: Agenda, ctx: Context[_Rota]) -> None:
        only_from(ctx, "charter")
        try:
            reach = await ctx.ask("mutator", Mutator.survey, Survey())
            now = ctx.now()
            found = await self._read(agenda, reach, now, ctx)
        except ColonyError as error:
            ctx.emit(Entry("skipped", Finding("meter_failed", str(error)[-500:]), agenda.cycle))
            return
        cycle = replace(agenda.cycle, readings=found.readings)
        if reach.busy:
            ctx.emit(Entry("skipped", reach.busy, cycle))
        elif found.fit:
            goal, baseline = found.fit[ctx.state.cases % len(found.fit)]
            ctx.state.cases += 1
            ctx.emit(Case(cycle, now, agenda.charter, goal, baseline, reach.params[baseline.reading.cell]))
        elif found.obstacles or not found.observed:
            why = found.obstacles + found.gaps
            ctx.emit(Entry("skipped", Finding(why[0].reason, listed([each.detail for each in why])), cycle))
        else:
            seen = [described(reading) for reading in found.observed] + [gap.detail for gap in found.gaps]
            ctx.emit(Entry("observed", Finding("observe_only", listed(seen)), cycle))

    async def _read(self, agenda: Agenda, reach: Reach, now: float, ctx: Context[_Rota]) -> _Round:
        nodes, own = (await ctx.graph()).nodes, hive_of(ctx.path)
        measurable = {node.path for node in nodes if node.type != "hive" and hive_of(node.path) != own}
        found, windows = _Round(), dict[float, Window]()
        for goal in (goal for goal in agenda.charter.goals if goal.enabled):
            observes = goal.direction == "observe"
            missed = found.gaps if observes else found.obstacles
            cells = subjects(goal, measurable, reach.params)
            if isinstance(cells, Finding):
                missed.append(cells)
                continue
            for cell in cells:
                # What came before the last trial ended was measured under other values.
                since = max(now - goal.window, 0 if observes else reach.settled.get(cell, 0))
                window = windows.setdefault(since, Window(ctx, self.prices, since))
                try:
                    await self._read_one(goal, cell, window, reach, found)
                except Pruned as pruned:
                    missed.append(Finding("window_pruned", f"{goal.id}: {pruned}"))
        return found

    async def _read_one(self, goal: Goal, cell: str, window: Window, reach: Reach, found: _Round) -> None:
        sample = await window.sample(goal.metric, cell)
        found.readings.append(reading := Reading(goal.id, cell, goal.metric, sample.value, sample.count))
        if goal.direction == "observe":
            if gap := why_too_few(goal, reading):
                found.gaps.append(gap)
            else:
                found.observed.append(reading)
        elif obstacle := why_unfit(goal, reading, await window.gates(goal, cell), reach.params):
            found.obstacles.append(obstacle)
        else:
            faults = await window.faults(cell)
            found.fit.append((goal, Baseline(reading, faults.value or 0.0, self.prices)))

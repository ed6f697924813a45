"""Warnings about a valid charter, from comparing it with a colony's cells and recorded traffic."""

from collections.abc import AsyncIterator

from cells.argus.charter_schema import Charter, Goal
from cells.argus.messages import hive_of
from cells.argus.meter.cell import LAST_TICK
from cells.argus.meter.readiness import unmatched_rules, why_gate_is_unfit
from cells.argus.metrics import SCORE, Prices, metric_named
from cells.argus.samples import pooled
from cells.argus.statistics.trial_plan import samples_needed
from cells.text import hint
from colony import Ledger

MAX_CELLS_READ = 256


async def warnings_for(charter: Charter, ledger: Ledger, argus: str) -> AsyncIterator[str]:
    graph = await ledger.graph()
    cells = [node.path for node in graph.nodes if node.type != "hive" and hive_of(node.path) != argus]
    wired = {edge.target for edge in graph.edges if edge.source == argus} & set(cells)
    has_edge_out = any(
        argus in (edge.source, hive_of(edge.source)) and argus not in (edge.target, hive_of(edge.target))
        for edge in graph.edges
    )
    for goal in charter.with_absolute_paths(argus).goals:
        for path in goal.cells_named:
            if path not in cells:
                yield f"{goal.id}: there is no cell at {path} outside argus; {hint(path, cells[:20])}"
        subjects = (
            [goal.cell] if goal.cell else sorted(wired) if wired and goal.direction != "observe" else cells
        )
        if not has_edge_out and goal.direction != "observe":
            yield f"{goal.id}: {argus} has no edge to a cell, so it can tune nothing; add one"
        elif goal.cell in (None, *cells) and (why := await _why_too_little_traffic(goal, subjects, ledger)):
            yield f"{goal.id}: {why}"
        if goal.direction != "observe" and (goal.cell or wired) and set(goal.cells_named) <= set(cells):
            async for why in _score_warnings(goal, subjects[:MAX_CELLS_READ], ledger):
                yield f"{goal.id}: {why}"
    if any(node.path == f"{argus}/meter" for node in graph.nodes):
        for last in await ledger.scan(f"{argus}/meter", LAST_TICK):
            for why in unmatched_rules(charter.with_absolute_paths(argus), last.tunables):
                yield why


async def _score_warnings(goal: Goal, subjects: list[str], ledger: Ledger) -> AsyncIterator[str]:
    """Check the scores that a goal names against those in the ledger."""
    named = [(None, goal.metric_name, goal.metric_cell), *((x, x.metric, x.cell) for x in goal.gates)]
    for gate, metric, cell in (each for each in named if each[1].startswith(SCORE)):
        stats = [await ledger.stats(path) for path in ([cell] if cell else subjects)]
        present = pooled(metric_named(metric).read(each, Prices()) for each in stats)
        if present.value is None and any(each.turns for each in stats):
            known = sorted({f"{SCORE}{name}" for each in stats for name in each.scores})
            fix = hint(metric, known) if known else f"if another cell scores it, write '{metric} of CELL'"
            yield f"{cell or ', '.join(subjects[:4])} has never reported {metric}; {fix}"
        elif gate and present.value is not None and (finding := why_gate_is_unfit(gate, present)):
            yield finding.detail


async def _why_too_little_traffic(goal: Goal, cells: list[str], ledger: Ledger) -> str | None:
    needed, peak = samples_needed(goal), 0
    for cell in cells[:MAX_CELLS_READ]:
        if (peak := max(peak, await ledger.peak_turns(cell, goal.window))) >= needed:
            return None
    need = f"min_samples is {needed:,}"
    fix = "lower min_samples or widen window_minutes"
    if needed > goal.min_samples:
        need, fix = f"min_samples is {goal.min_samples:,}, a trial needs {needed:,}", "widen window_minutes"
    return f"{need}, and no {goal.window_minutes:g}-minute window has seen more than {peak:,}; {fix}"

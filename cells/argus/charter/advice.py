"""What a colony says about a charter that is valid in itself."""

from collections.abc import AsyncIterator

from cells.argus.charter.model import Charter, Goal
from cells.argus.messages import hive_of
from cells.argus.probe.plan import samples_needed
from cells.words import hint
from colony import Ledger

MAX_CELLS_READ = 256


async def warnings_for(charter: Charter, ledger: Ledger, argus: str) -> AsyncIterator[str]:
    graph = await ledger.graph()
    cells = [node.path for node in graph.nodes if node.type != "hive" and hive_of(node.path) != argus]
    wired = {edge.target for edge in graph.edges if edge.source == argus} & set(cells)
    for goal in charter.beside(argus).goals:
        for path in goal.cells_named:
            if path not in cells:
                yield f"{goal.id}: there is no cell at {path} outside argus; {hint(path, cells[:20])}"
        subjects = (
            [goal.cell] if goal.cell else sorted(wired) if wired and goal.direction != "observe" else cells
        )
        if goal.cell in (None, *cells) and (why := await _why_starved(goal, subjects, ledger)):
            yield f"{goal.id}: {why}"


async def _why_starved(goal: Goal, cells: list[str], ledger: Ledger) -> str | None:
    needed, peak = samples_needed(goal), 0
    for cell in cells[:MAX_CELLS_READ]:
        if (peak := max(peak, await ledger.peak_turns(cell, goal.window))) >= needed:
            return None
    need = f"min_samples is {needed:,}"
    fix = "lower min_samples or widen window_minutes"
    if needed > goal.min_samples:
        need, fix = f"min_samples is {goal.min_samples:,}, a trial needs {needed:,}", "widen window_minutes"
    return f"{need}, and no {goal.window_minutes:g}-minute window has seen more than {peak:,}; {fix}"

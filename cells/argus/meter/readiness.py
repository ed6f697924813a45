"""Which cells a goal is about, and whether one is fit for a trial. No I/O."""

from collections.abc import Collection, Mapping

from cells.argus.charter.gates import Gate
from cells.argus.charter.model import Goal
from cells.argus.messages import Finding, Reading
from cells.argus.metrics import Sample
from cells.argus.probe.trial import samples_needed
from cells.words import counted, figure

MAX_CELLS_A_GOAL = 32


def subjects(goal: Goal, measurable: Collection[str], wired: Collection[str]) -> list[str] | Finding:
    """Return the cells to read for a goal, or why there are none."""
    for path in goal.cell, *(gate.cell for gate in goal.gates):
        if path and path not in measurable:
            return Finding("no_such_cell", f"{goal.id}: there is no cell at {path} outside argus")
    if goal.cell:
        return [goal.cell]
    cells = sorted(measurable if goal.direction == "observe" else wired)
    if len(cells) > MAX_CELLS_A_GOAL:
        why = f"{len(cells):,} cells fit, and a goal reads at most {MAX_CELLS_A_GOAL}; name its cell"
        return Finding("too_many_cells", f"{goal.id}: {why}")
    if cells:
        return cells
    if goal.direction == "observe":
        return Finding("no_such_cell", f"{goal.id}: there is no cell outside argus")
    return Finding("no_edge", f"{goal.id}: no edge leads from argus to a cell with tunable params")


def why_too_few(goal: Goal, reading: Reading) -> Finding | None:
    if reading.samples >= (needed := samples_needed(goal)):
        return None
    has = f"{reading.cell} has {counted(reading.samples, 'sample')} of {goal.metric}"
    return Finding("too_few_samples", f"{goal.id}: {has}, and needs {needed:,}")


def why_unfit(
    goal: Goal, reading: Reading, gates: Mapping[Gate, Sample], wired: Collection[str]
) -> Finding | None:
    """Say why no trial should begin. A gate that fails already could not tell the new value's harm."""
    if reading.cell not in wired:
        why = f"no edge leads from argus to {reading.cell}, or it has no tunable params"
        return Finding("no_edge", f"{goal.id}: {why}")
    if too_few := why_too_few(goal, reading):
        return too_few
    for gate, sample in gates.items():
        if sample.value is None:
            return Finding("gate_unmeasured", f"{goal.id}: nothing in the window measures the gate {gate}")
        if not gate.holds(sample.value):
            why = f"the gate {gate} fails before any change, at {figure(sample.value)}"
            return Finding("gate_failing", f"{goal.id}: {why}")
    return None


def described(reading: Reading) -> str:
    value = "unmeasured" if reading.value is None else figure(reading.value)
    return f"{reading.metric} of {reading.cell} is {value} over {counted(reading.samples, 'sample')}"


def listed(sentences: list[str], most: int = 4) -> str:
    rest = len(sentences) - most
    return "; ".join(sentences[:most]) + (f"; and {rest:,} more" if rest > 0 else "")

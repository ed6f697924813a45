"""A goal's metric and its gates, as charts. No I/O."""

import math
from collections.abc import Iterator, Sequence

from cells.argus.charter_schema import Goal
from cells.argus.page.receipts import TONES
from cells.argus.receipts.chain import ArgusReceipt
from cells.argus.receipts.formatting import describe_changes, metric_label
from cells.argus.receipts.series import GoalSeries, TrialReceipts, downsampled
from cells.text import figure
from colony.page import Chart, Period, Series

MAX_POINTS = 300
MAX_TRIALS = 100


def metric_chart(series: GoalSeries, end: float, *, is_now: bool) -> Chart:
    readings, trials = [x for x in series.readings if not math.isnan(x[1])], list(series.trials.values())
    points = downsampled(readings, MAX_POINTS)
    note = "A reading spans a window, so during a trial it mixes both values." * bool(trials)
    if len(points) < len(readings):
        note += f" Only the {len(points):,} highs and lows of {len(readings):,} readings are drawn."
    if trials[MAX_TRIALS:]:
        note += f" The latest {MAX_TRIALS} of {len(trials):,} trials are shaded."
    periods = [_period(x, end, is_now) for x in trials[-MAX_TRIALS:]]
    return Chart(
        metric_label(series.metric, series.cell), [Series("at each tick", points)], periods, note=note.strip()
    )


def _period(trial: TrialReceipts, end: float, is_now: bool) -> Period:
    effect = f", {x.metric} {x.pct:+.1f}%" if (x := trial.latest.effect) else ""
    tone, detail = TONES.get(trial.outcome, "plain"), describe_changes(trial.latest.changes, "→") + effect
    outcome = "running at the time" if trial.outcome == "running" and not is_now else trial.outcome
    return Period(*trial.period(end), f"trial, {outcome}", tone, detail)


def gate_charts(goal: Goal, receipts: Sequence[ArgusReceipt]) -> Iterator[Chart]:
    """Yield a chart for each gate. Only trials measure a gate, so each point is the end of a trial."""
    for gate in goal.gates:
        results = [(x.at, result) for x in receipts for result in x.gates if result.gate == str(gate)]
        shown = results[-MAX_TRIALS:]
        lines = {
            "under the new value": [(at, x.new) for at, x in shown if x.new is not None],
            "under the old value": [(at, x.old) for at, x in shown if x.old is not None],
            "the limit": [(at, x.limit) for at, x in shown if gate.factor and x.limit is not None],
        }
        if series := [Series(label, points) for label, points in lines.items() if points]:
            levels = [] if gate.factor else [(f"the limit, {figure(gate.offset)}", gate.offset)]
            which = (
                f"the latest {len(shown)} of {len(results):,} trials" if shown != results else "each trial"
            )
            yield Chart(str(gate), series, levels=levels, note=f"At the end of {which} that measured it.")

"""The chart of `colony receipts --plot`: each goal's metric over time, with its trials and what was kept."""

from __future__ import annotations

import importlib.util
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from cells.argus.receipts.formatting import describe_changes, metric_label
from cells.argus.receipts.series import GoalSeries, SeriesBuilder, TrialReceipts
from cells.text import short_line
from colony import ColonyError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PANELS = 8
MAX_LABELS = 12
_COLOURS = {"kept": "#009e73", "reverted": "#d55e00", "running": "#777777"}
_MARKERS = {"kept": "o", "reverted": "X", "running": "."}


class PlotFile:
    def __init__(self, target: Path) -> None:
        if target.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ColonyError(f"cannot draw into {target}; name a .png, .svg or .pdf file")
        if importlib.util.find_spec("matplotlib") is None:
            raise ColonyError("a plot needs matplotlib; run `pip install matplotlib`")
        self._target = target

    def draw(self, builder: SeriesBuilder) -> int:
        """Return how many series were left out. Those with trials come first."""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        if not (found := builder.series()):
            raise ColonyError("there is nothing to draw: no receipt has a reading; enable a goal")
        shown = found[:MAX_PANELS]
        with rc_context({"text.parse_math": False}):  # A name may have dollar signs.
            figure = Figure(figsize=(11, 0.5 + 3.5 * len(shown)), layout="constrained")
            for series, [axes] in zip(shown, figure.subplots(len(shown), squeeze=False), strict=True):
                _draw_series(series, axes, builder.end)
            try:
                figure.savefig(self._target)
            except OSError as error:
                raise ColonyError(f"cannot write {self._target}: {error.strerror}") from None
        return len(found) - len(shown)


def _plot_date(at: float) -> float:
    """Return a timestamp as matplotlib's days since the epoch, in local time."""
    offset = datetime.fromtimestamp(at).astimezone().utcoffset()
    return (at + (offset.total_seconds() if offset else 0)) / 86400


def _draw_series(series: GoalSeries, axes: Axes, now: float) -> None:
    from matplotlib import dates

    times, values = zip(*series.readings, strict=True)
    axes.plot(
        [*map(_plot_date, times)], values, color="#0072b2", marker=".", markersize=3, label="at each tick"
    )
    trials = list(series.trials.values())
    labelled = sorted(trials, key=lambda trial: trial.outcome == "kept")[-MAX_LABELS:]
    for trial in trials:
        _draw_trial(trial, axes, now, labelled=any(trial is each for each in labelled))
    for at in series.dropped:
        axes.axvline(_plot_date(at), color=_COLOURS["reverted"], linestyle=":", label="dropped in rehearsal")
    axes.xaxis.set_major_locator(locator := dates.AutoDateLocator())  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_title(short_line(f"{series.goal}: {metric_label(series.metric, series.cell)}", 100), loc="left")
    axes.set_ylabel(series.metric.split()[0])
    axes.margins(y=0.15)
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    axes.legend(once.values(), once.keys(), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_trial(trial: TrialReceipts, axes: Axes, now: float, *, labelled: bool) -> None:
    """Shade its time, and mark the new value's estimate with its interval."""
    end, outcome, colour = trial.latest, trial.outcome, _COLOURS[trial.outcome]
    began, ended = map(_plot_date, trial.period(now))
    axes.axvspan(began, ended, color=colour, alpha=0.15, linewidth=0, label=f"trial, {outcome}")
    if effect := end.effect:
        unit = (abs(effect.old) or abs(effect.new) or 1) / 100
        bars = [[max(effect.pct - effect.low_pct, 0) * unit], [max(effect.high_pct - effect.pct, 0) * unit]]
        axes.errorbar(
            ended,
            effect.new,
            bars,
            color=colour,
            fmt=_MARKERS[outcome],
            capsize=3,
            label=f"new value, {outcome}",
        )
    if labelled:
        text = describe_changes(end.changes, "→").split(" ", 1)[-1]
        text = short_line(text if len(text) <= 44 else f"{text[:12]}…{text[-31:]}", 60)
        where, backing = axes.get_xaxis_transform(), {"color": "white", "alpha": 0.8, "pad": 1}
        axes.text(
            (began + ended) / 2,
            0.02,
            text,
            transform=where,
            rotation=90,
            ha="center",
            fontsize=8,
            bbox=backing,
        )

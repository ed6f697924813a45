"""The probe cell: it runs a trial's blocks, and sends the verdict to the mutator."""

import secrets
from functools import partial
from typing import Any

from cells.argus.charter.cell import CharterCell, Show, ShowDrafts
from cells.argus.messages import Amended, ReceiptFinding, Trial, Verdict, draft_id, require_sender
from cells.argus.meter.window import MetricWindow
from cells.argus.mutator.cell import Hold, Mutator
from cells.argus.mutator.change_validation import draft_of, needs_approval, why_withdrawn
from cells.argus.probe.trial import TrialProgress
from cells.argus.probe.verdicts import PeriodMeasurement
from cells.argus.statistics.trial_plan import seconds_between_looks
from colony import Cell, Context, Message, State, handler


class _Look(Message):
    trial: int


def _without_a_trial(_: dict[str, Any]) -> dict[str, Any]:
    """Drop the old state. That is safe, since the mutator reverts any open trial at every start."""
    return {}


class _ProbeState(State):
    migrations = (_without_a_trial,)
    progress: TrialProgress | None = None


class TrialProbe(Cell):
    """Tries a change of argus against the old value, in randomised blocks."""

    seed: int | None = None
    """Makes the order of blocks repeatable."""

    emits = (Verdict,)
    guarded = True

    @handler
    async def begin(self, trial: Trial, ctx: Context[_ProbeState]) -> None:
        require_sender(ctx, "mutator")

        async def draw() -> str:
            return secrets.token_hex(8) if self.seed is None else f"{self.seed}/{trial.number}"

        # A durable step, so that a retry of this turn gets the same seed and asks for the same value.
        ctx.state.progress = TrialProgress.begin(trial, await ctx.step("seed", draw), ctx.now())
        await _look(ctx.state.progress, ctx, measure=True)

    @handler
    async def amended(self, _: Amended, ctx: Context[_ProbeState]) -> None:
        require_sender(ctx, "charter")
        if ctx.state.progress:
            await _look(ctx.state.progress, ctx, measure=False)

    @handler
    async def _due(self, look: _Look, ctx: Context[_ProbeState]) -> None:
        if ctx.state.progress is None:
            ctx.unschedule("look")
        elif ctx.state.progress.trial.number == look.trial:
            await _look(ctx.state.progress, ctx, measure=True)


async def _look(progress: TrialProgress, ctx: Context[_ProbeState], *, measure: bool) -> None:
    trial = progress.trial
    try:
        ending = await _why_withdrawn(trial, ctx) or (await _step(progress, ctx) if measure else None)
    except Exception as error:  # Fail closed: revert a value that cannot be measured.
        ending = ReceiptFinding("probe_failed", f"the probe could not measure: {str(error)[-500:]}")
    if ending:
        ctx.emit(ending if isinstance(ending, Verdict) else Verdict(trial.number, False, ending))
        ctx.state.progress = None
        ctx.unschedule("look")
    elif measure:
        pause = seconds_between_looks(trial.goal)
        ctx.schedule(_Look(trial.number), after=pause, every=pause, key="look")


async def _why_withdrawn(trial: Trial, ctx: Context[_ProbeState]) -> ReceiptFinding | None:
    charter = await ctx.ask("charter", CharterCell.show, Show())
    for change in trial.changes:
        if finding := why_withdrawn(charter, trial.goal, change):
            return finding
        if needs_approval(charter, change):
            draft = draft_of(
                change, await ctx.ask("charter", CharterCell.show_drafts, ShowDrafts(change.cell))
            )
            if not draft or draft.state != "approved":
                return ReceiptFinding(
                    "not_approved", f"the draft {draft_id(change)} lacks the operator's approval"
                )
    return None


async def _step(progress: TrialProgress, ctx: Context[_ProbeState]) -> Verdict | ReceiptFinding | None:
    if verdict := await progress.look(ctx.now(), partial(_read, progress.trial, ctx)):
        return verdict
    problem = await ctx.ask("mutator", Mutator.hold, Hold(progress.trial.number, progress.wants_new))
    progress.open_block(ctx.now())
    return problem


async def _read(trial: Trial, ctx: Context[_ProbeState], since: float, until: float) -> PeriodMeasurement:
    window, goal, cell = MetricWindow(ctx, trial.baseline.prices, since, until), trial.goal, trial.change.cell
    metric, gates = await window.metric(goal, cell), await window.gates(goal, cell)
    return PeriodMeasurement(metric, gates, await window.faults(cell), await window.dead_letters(cell))

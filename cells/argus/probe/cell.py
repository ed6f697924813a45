"""The probe: it runs a trial's blocks, and gives the mutator a verdict."""

import math
import random

from cells.argus.charter.cell import CharterCell, Show
from cells.argus.messages import Amended, Finding, Trial, Verdict, only_from
from cells.argus.meter.window import Window
from cells.argus.mutator.cell import Hold, Mutator
from cells.argus.mutator.vetting import why_withdrawn
from cells.argus.probe.trial import BLOCKS, Block, conclude, draw_order, harm, is_full, seconds_between_looks
from colony import Cell, Context, Message, State, handler


class _Look(Message):
    trial: int


class _Progress(State):
    trial: Trial | None = None
    order: list[bool] = []
    blocks: list[Block] = []
    since: float | None = None
    """When the present block began."""
    looks: int = 0


class Probe(Cell):
    """Tries a change of argus against the old value, in randomised blocks."""

    seed: int | None = None
    """Makes the order of blocks repeatable."""

    emits = (Verdict,)
    guarded = True

    @handler
    async def begin(self, trial: Trial, ctx: Context[_Progress]) -> None:
        only_from(ctx, "mutator")

        async def draw() -> list[bool]:
            return draw_order(random.Random(None if self.seed is None else f"{self.seed}/{trial.number}"))

        # Recorded, or another attempt would ask the mutator to hold the other value.
        ctx.state = _Progress(trial, await ctx.step("order", draw))
        await _look(trial, ctx, counts=True)

    @handler
    async def amended(self, _: Amended, ctx: Context[_Progress]) -> None:
        only_from(ctx, "charter")
        if ctx.state.trial:
            await _look(ctx.state.trial, ctx, counts=False)

    @handler
    async def _due(self, look: _Look, ctx: Context[_Progress]) -> None:
        if ctx.state.trial and ctx.state.trial.number == look.trial:
            await _look(ctx.state.trial, ctx, counts=True)


async def _look(trial: Trial, ctx: Context[_Progress], *, counts: bool) -> None:
    try:
        charter = await ctx.ask("charter", CharterCell.show, Show())
        ending = why_withdrawn(charter, trial.goal, trial.change) or (
            await _step(trial, ctx) if counts else None
        )
    except Exception as error:  # Fail closed: a value that cannot be watched does not stay.
        ending = Finding("probe_failed", f"the probe could not look: {str(error)[-500:]}")
    if ending:
        ctx.emit(ending if isinstance(ending, Verdict) else Verdict(trial.number, False, ending))
        ctx.state = _Progress()
        ctx.unschedule("look")
    elif counts:
        pause = seconds_between_looks(trial.goal)
        ctx.schedule(_Look(trial.number), after=pause, every=pause, key="look")


async def _step(trial: Trial, ctx: Context[_Progress]) -> Verdict | Finding | None:
    progress, goal, cell = ctx.state, trial.goal, trial.change.cell
    if progress.since is not None and progress.since > math.nextafter(ctx.now(), math.inf):
        return Finding("interrupted", "the clock was set back in mid-trial")
    window = Window(ctx, trial.baseline.prices, ctx.now() if progress.since is None else progress.since)
    metric, gates = await window.sample(goal.metric, cell), await window.gates(goal, cell)
    block = Block(progress.order[len(progress.blocks)], metric, [*gates.values()], await window.faults(cell))
    if progress.since is not None:
        progress.looks += 1
        if harmed := harm(trial, [*progress.blocks, block]):
            return harmed
        if is_full(goal, block, progress.looks):
            progress.blocks.append(block)
            progress.since = None
    if len(progress.blocks) == BLOCKS:
        return conclude(trial, progress.blocks)
    if ctx.now() >= trial.deadline:
        return Finding("out_of_time", f"the time ran out with {len(progress.blocks)} of {BLOCKS} blocks full")
    upset = await ctx.ask("mutator", Mutator.hold, Hold(trial.number, progress.order[len(progress.blocks)]))
    if progress.since is None:
        # A turn that ended at this very instant may have had the other value.
        progress.since, progress.looks = math.nextafter(ctx.now(), math.inf), 0
    return upset

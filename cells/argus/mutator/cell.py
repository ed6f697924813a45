"""The mutator: it vets a decision, sends the update, and owes the revert until the target acknowledges it.

The revert plan is on disk before the first update. Every update names the value that it expects to find,
so none overwrites an operator's.
"""

import math
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import replace

from cells.argus.charter.cell import CharterCell, Show
from cells.argus.charter.model import Value
from cells.argus.messages import Change, Decision, Entry, Finding, Outcome, Trial, Verdict, only_from
from cells.argus.mutator.vetting import same, why_refused
from cells.words import literal
from colony import (
    Cell,
    ColonyError,
    Context,
    Message,
    Started,
    State,
    Tune,
    Undeliverable,
    backoff,
    handler,
    seconds,
)

LONGEST_RETRY = 3600.0


class Survey(Message):
    """Ask for the mutator's `Reach`."""


class Reach(Struct, frozen=True):
    params: dict[str, dict[str, Any]]
    """The tunable params that its edges lead to, by cell."""
    settled: dict[str, float]
    """When each cell's last trial ended."""
    busy: Finding | None


class Hold(Message):
    """Have the new value stand, or else the old. The reply says why the trial cannot go on."""

    trial: int
    new: bool


class _Apply(Message):
    decision: Decision


class _Expire(Message):
    trial: int


class _Open(Struct):
    trial: Trial
    declared: dict[str, Any]
    """The target's params in the graph. An operator's edit shows there."""
    wired: list[str]
    shows_new: bool = False
    ending: Verdict | None = None
    obstacle: str = ""
    retries: int = 0


class _Desk(State):
    open: _Open | None = None
    settled: dict[str, float] = {}


class _Refused(Exception):
    """The target answered, and changed nothing."""


class _Unanswered(Exception):
    """The update may be lost, or may still be in the target's mail."""


class Mutator(Cell):
    """Sends the params updates of argus along its edges, and takes them back."""

    patience: str = "1m"
    """How long a target may take to acknowledge an update."""

    emits = (Entry, Trial, Tune)
    guarded = True

    def __post_init__(self) -> None:
        if not 0.01 <= seconds(self.patience) <= 600:
            raise ValueError("patience must be from 10ms to 10m")

    @handler
    async def survey(self, _: Survey, ctx: Context[_Desk]) -> Reach:
        # A time from a clock that has since gone back would leave the meter no samples until then.
        now = math.nextafter(ctx.now(), math.inf)
        ctx.state.settled = {cell: min(at, now) for cell, at in ctx.state.settled.items()}
        return Reach(ctx.tunables(), ctx.state.settled, _why_busy(ctx.state))

    @handler
    async def decide(self, decision: Decision, ctx: Context[_Desk]) -> None:
        only_from(ctx, "judge")
        case, change = decision.case, decision.change
        charter = await ctx.ask("charter", CharterCell.show, Show())
        declared = await _declared(ctx, change.cell)
        refusal = _why_busy(ctx.state) or why_refused(charter, case.goal, change, ctx.tunables())
        if not refusal and change.cell != (measured := case.baseline.reading.cell):
            refusal = Finding("out_of_bounds", f"the case is about {measured}, not {change.cell}")
        if refusal:
            ctx.emit(Entry("refused", refusal, case.cycle, case.goal.id, change))
            return
        deadline = ctx.now() + charter.trial_seconds(case.goal)
        trial = Trial(case.cycle.tick, case.goal, change, case.baseline, deadline)
        ctx.state.open = _Open(trial, declared or {}, list(ctx.tunables()))
        ctx.after_commit(_Apply(decision))

    @handler
    async def _apply(self, apply: _Apply, ctx: Context[_Desk]) -> None:
        case, change, open_ = apply.decision.case, apply.decision.change, ctx.state.open
        assert open_ is not None  # Nothing can end a trial before this turn.
        trial = open_.trial
        try:
            await self._show(open_, ctx, new=True)
        except _Refused as refusal:
            ctx.emit(
                Entry("refused", Finding("target_refused", str(refusal)), case.cycle, case.goal.id, change)
            )
            ctx.state.open = None
            return
        except _Unanswered as silence:
            finding = Finding("no_acknowledgement", str(silence))
            ctx.emit(Entry("refused", finding, case.cycle, case.goal.id, change, trial.number))
            await self._end(open_, Verdict(trial.number, False, finding), ctx)
            return
        finding = Finding("trial_started", apply.decision.why)
        ctx.emit(Entry("applied", finding, case.cycle, case.goal.id, change, trial.number))
        ctx.emit(trial)
        # The probe ends the trial by its deadline. This is for when the probe is gone.
        ctx.schedule(
            _Expire(trial.number), after=trial.deadline + trial.goal.window - ctx.now(), key="expire"
        )

    @handler
    async def hold(self, hold: Hold, ctx: Context[_Desk]) -> Finding | None:
        only_from(ctx, "probe")
        if (open_ := _running(ctx.state, hold.trial)) is None:
            return Finding("ended", "the trial is over")
        if upset := await self._hold(open_, ctx, new=hold.new):
            await self._end(open_, Verdict(hold.trial, False, upset), ctx)
        return upset

    @handler
    async def finish(self, verdict: Verdict, ctx: Context[_Desk]) -> None:
        only_from(ctx, "probe")
        if (open_ := _running(ctx.state, verdict.trial)) is None:
            return
        if not verdict.keep:
            await self._end(open_, verdict, ctx)
        elif upset := await self._hold(open_, ctx, new=True):
            await self._end(open_, Verdict(verdict.trial, False, upset, verdict.effect), ctx)
        else:
            _close(open_, "kept", verdict, ctx)

    @handler
    async def start(self, _: Started, ctx: Context[_Desk]) -> None:
        if open_ := ctx.state.open:
            finding = Finding("interrupted", "argus stopped in mid-trial")
            await self._end(open_, Verdict(open_.trial.number, False, finding), ctx)

    @handler
    async def _expire(self, expire: _Expire, ctx: Context[_Desk]) -> None:
        if (open_ := ctx.state.open) and open_.trial.number == expire.trial:
            finding = Finding("probe_failed", "the probe gave no verdict")
            await self._end(open_, Verdict(expire.trial, False, finding), ctx)

    async def _hold(self, open_: _Open, ctx: Context[_Desk], *, new: bool) -> Finding | None:
        change = open_.trial.change
        declared = await _declared(ctx, change.cell)
        if declared != open_.declared:
            # Before a crash, this very turn may have got as far as its update.
            open_.shows_new |= same(_present(ctx, change), change.new)
            return Finding(
                "operator_edit", f"{change.cell} was {'moved or removed' if declared is None else 'edited'}"
            )
        try:
            if new != open_.shows_new or not same(_present(ctx, change), _value(change, new=new)):
                await self._show(open_, ctx, new=new)
        except _Refused as refusal:
            return Finding("operator_edit", f"someone else has tuned {refusal}")
        except _Unanswered as silence:
            return Finding("no_acknowledgement", str(silence))
        return None

    async def _show(self, open_: _Open, ctx: Context[_Desk], *, new: bool) -> None:
        change = open_.trial.change
        expected = _value(change, new=open_.shows_new)
        try:
            with anyio.fail_after(seconds(self.patience)):
                await ctx.tune(
                    change.cell, Tune({change.param: _value(change, new=new)}, {change.param: expected})
                )
        except TimeoutError:
            open_.shows_new |= new
            raise _Unanswered(f"{change.cell} did not acknowledge within {self.patience}") from None
        except Undeliverable as error:
            raise _Unanswered(error.detail[-300:]) from None
        except ColonyError as error:
            if type(error) is not ColonyError:
                raise  # The colony is stopping, and this turn is taken again.
            raise _Refused(str(error)[:500]) from None
        if not new and same(_present(ctx, change), change.new):  # A retried turn gets a recorded reply.
            raise _Unanswered(f"{change.cell} has acknowledged an earlier update, not this one")
        open_.shows_new = new

    async def _end(self, open_: _Open, verdict: Verdict, ctx: Context[_Desk]) -> None:
        """Take the new value back, unless the operator has set the param since."""
        await _follow_a_move(open_, ctx)
        change, open_.ending = open_.trial.change, open_.ending or verdict
        declared = await _declared(ctx, change.cell)
        edited = declared is None or declared.get(change.param) != open_.declared.get(change.param)
        try:
            if open_.shows_new and not edited:
                await self._show(open_, ctx, new=False)
        except (_Refused, _Unanswered) as failure:
            present = _present(ctx, change)
            if isinstance(failure, _Unanswered) or same(present, change.new):
                open_.obstacle, open_.retries = str(failure), open_.retries + 1
                wait = backoff(open_.retries, seconds(self.patience), LONGEST_RETRY)
                ctx.schedule(_Expire(verdict.trial), after=wait, key="expire")
                return
            edited = not same(present, change.old)
        ending = open_.ending
        if edited and declared is not None:
            detail = f"{ending.finding.detail}; the operator's value of {change.param} stands"
            ending = Verdict(ending.trial, False, Finding(ending.finding.reason, detail), ending.effect)
        _close(open_, "reverted", ending, ctx)


def _value(change: Change, *, new: bool) -> Value | None:
    return change.new if new else change.old


def _present(ctx: Context[_Desk], change: Change) -> object:
    return ctx.tunables().get(change.cell, {}).get(change.param)


async def _declared(ctx: Context[_Desk], cell: str) -> dict[str, Any] | None:
    return next((node.params for node in (await ctx.graph()).nodes if node.path == cell), None)


async def _follow_a_move(open_: _Open, ctx: Context[_Desk]) -> None:
    """A moved cell takes its tuned values and its edges along, so the revert is owed at its new path."""
    change, wired = open_.trial.change, ctx.tunables()
    if change.cell not in wired:
        for path in wired.keys() - open_.wired:
            if (
                same(wired[path].get(change.param), change.new)
                and await _declared(ctx, path) == open_.declared
            ):
                was, open_.shows_new = open_.trial, True
                open_.trial = Trial(
                    was.number, was.goal, replace(change, cell=path), was.baseline, was.deadline
                )


def _running(desk: _Desk, number: int) -> _Open | None:
    return desk.open if desk.open and desk.open.trial.number == number and not desk.open.ending else None


def _why_busy(desk: _Desk) -> Finding | None:
    if desk.open is None:
        return None
    change = desk.open.trial.change
    what = f"{change.param} of {change.cell}"
    if desk.open.ending:
        why = f"{what} is not back at {literal(change.old)}: {desk.open.obstacle}"
        return Finding("revert_pending", f"{why}; mend that, or set {change.param} yourself")
    return Finding("trial_running", f"{what} is on trial")


def _close(open_: _Open, outcome: Outcome, verdict: Verdict, ctx: Context[_Desk]) -> None:
    trial, wired = open_.trial, ctx.tunables()
    ctx.emit(Entry(outcome, verdict.finding, None, trial.goal.id, trial.change, trial.number, verdict.effect))
    ctx.unschedule("expire")
    settled = {cell: at for cell, at in ctx.state.settled.items() if cell in wired}
    # A turn that ended at this very instant may have had the other value.
    ctx.state = _Desk(None, settled | {trial.change.cell: math.nextafter(ctx.now(), math.inf)})

"""The mutator cell: it validates a decision, updates the target, and retries a revert until acknowledged.

The revert plan is on disk before the first update. Every update names the value that it expects to find,
so none overwrites an operator's. A new value is provisional until it is kept, so removing argus undoes it.
"""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cells.argus.charter.cell import CloseDraft
from cells.argus.charter_schema import Value
from cells.argus.messages import (
    OUTAGE_REASONS,
    Decision,
    Entry,
    Outcome,
    ParamChange,
    ReceiptFinding,
    Trial,
    Verdict,
    require_sender,
)
from cells.argus.mutator.change_validation import same
from cells.argus.mutator.targets import (
    UpdateRefused,
    UpdateUnacknowledged,
    declared_params,
    present_values,
    update,
)
from cells.argus.mutator.trial_preparation import entry_for, prepare
from cells.text import literal
from colony import Cell, Context, Message, Started, State, Supervision, Tune, backoff, handler, seconds
from colony.views import RecordedTurn

LONGEST_RETRY = 3600.0
TURNS_READ = 200

_INTERRUPTED = {
    *("goal_disabled", "goal_changed", "out_of_bounds", "not_approved", "operator_edit"),
    *("interrupted", "no_acknowledgement", "probe_failed", "gate_failing"),
}
"""Reasons that end a trial without a result, so that its draft stays open."""


class Survey(Message):
    """Ask which params the mutator can tune, and whether it is busy."""


class TunableTargets(Struct, frozen=True):
    params: dict[str, dict[str, Any]]
    """The tunable params that its edges lead to, by cell."""
    settled: dict[str, float]
    """When each cell's last trial ended."""
    busy: ReceiptFinding | None


class ReadTurns(Message):
    """Ask for a target's latest turns under its present values. Reading them needs an edge to it."""

    cell: str


class Hold(Message):
    """Set the target to the new value, or to the old. The reply is None, or why the trial must end."""

    trial: int
    new: bool


class _Apply(Message):
    decision: Decision
    rehearsal: str = ""


class _Expire(Message):
    trial: int


class _OpenTrial(Struct):
    trial: Trial
    declared: dict[str, Any]
    """The target's params in the graph. An operator's edit shows there."""
    wired: list[str]
    shows_new: bool = False
    ending: Verdict | None = None
    obstacle: str = ""
    retries: int = 0
    pending: bool = False
    """The trial's first update has not been sent yet."""


class _MutatorState(State):
    open: _OpenTrial | None = None
    settled: dict[str, float] = {}


class Mutator(Cell):
    """Sends the params updates of argus along its edges, and reverts them."""

    patience: str = "1m"
    """How long a target may take to acknowledge an update."""

    emits = (Entry, Trial, Tune)
    supervision = Supervision(stuck_after=1800)  # A charter may give a rehearsal 25 minutes.
    guarded = True

    def __post_init__(self) -> None:
        if not 0.01 <= seconds(self.patience) <= 600:
            raise ValueError("patience must be from 10ms to 10m")

    @handler
    async def survey(self, _: Survey, ctx: Context[_MutatorState]) -> TunableTargets:
        # If the clock was set back, these times are in the future and the meter would find no samples.
        now = math.nextafter(ctx.now(), math.inf)
        ctx.state.settled = {cell: min(at, now) for cell, at in ctx.state.settled.items()}
        return TunableTargets(present_values(ctx), ctx.state.settled, _why_busy(ctx.state))

    @handler
    async def read_turns(self, read: ReadTurns, ctx: Context[_MutatorState]) -> list[RecordedTurn]:
        require_sender(ctx, "judge")
        return await ctx.recorded(read.cell, since=ctx.state.settled.get(read.cell, 0), limit=TURNS_READ)

    @handler
    async def decide(self, decision: Decision, ctx: Context[_MutatorState]) -> None:
        require_sender(ctx, "judge")
        if busy := _why_busy(ctx.state):
            ctx.emit(entry_for(decision, "refused", busy))
        elif isinstance(found := await prepare(decision, ctx), Entry):
            ctx.emit(found)
        else:
            trial, rehearsal = found
            declared = await declared_params(ctx, trial.change.cell) or {}
            ctx.state.open = _OpenTrial(trial, declared, list(ctx.tunables()), pending=True)
            ctx.after_commit(_Apply(decision, rehearsal))

    @handler
    async def _apply(self, apply: _Apply, ctx: Context[_MutatorState]) -> None:
        decision, open_ = apply.decision, ctx.state.open
        if open_ is None or open_.trial.number != decision.case.cycle.tick:
            finding = ReceiptFinding("interrupted", "argus stopped before the trial began")
            ctx.emit(entry_for(decision, "skipped", finding, apply.rehearsal))
            return
        trial, open_.pending = open_.trial, False
        try:
            await self._set_values(open_, trial.changes, ctx, new=True)
        except UpdateRefused as refusal:
            ctx.emit(
                entry_for(
                    decision, "refused", ReceiptFinding("target_refused", str(refusal)), apply.rehearsal
                )
            )
            _close_draft(trial, ctx)
            ctx.state.open = None
            return
        except UpdateUnacknowledged as error:
            finding = ReceiptFinding("no_acknowledgement", str(error))
            ctx.emit(entry_for(decision, "refused", finding, apply.rehearsal, trial.number))
            await self._revert(open_, Verdict(trial.number, False, finding), ctx)
            return
        ctx.emit(
            entry_for(
                decision,
                "applied",
                ReceiptFinding("trial_started", decision.why),
                apply.rehearsal,
                trial.number,
            )
        )
        ctx.emit(trial)
        # The probe ends the trial by its deadline. This timer is a fallback if the probe is gone.
        ctx.schedule(
            _Expire(trial.number), after=trial.deadline + trial.goal.window - ctx.now(), key="expire"
        )

    @handler
    async def hold(self, hold: Hold, ctx: Context[_MutatorState]) -> ReceiptFinding | None:
        require_sender(ctx, "probe")
        if (open_ := _running(ctx.state, hold.trial)) is None:
            return ReceiptFinding("ended", "the trial is over")
        if problem := await self._check_and_set(open_, ctx, new=hold.new):
            await self._revert(open_, Verdict(hold.trial, False, problem), ctx)
        return problem

    @handler
    async def finish(self, verdict: Verdict, ctx: Context[_MutatorState]) -> None:
        require_sender(ctx, "probe")
        if (open_ := _running(ctx.state, verdict.trial)) is None:
            return
        if not verdict.keep:
            await self._revert(open_, verdict, ctx)
        elif problem := await self._check_and_set(open_, ctx, new=True, keep=True):
            await self._revert(open_, replace(verdict, keep=False, finding=problem), ctx)
        else:
            _close(open_, "kept", verdict, ctx)

    @handler
    async def start(self, _: Started, ctx: Context[_MutatorState]) -> None:
        open_ = ctx.state.open
        if open_ and open_.pending and not _in_effect(open_.trial.changes, ctx, new=True):
            ctx.state.open = None
        elif open_:
            open_.shows_new |= open_.pending
            finding = ReceiptFinding("interrupted", "argus stopped in mid-trial")
            await self._revert(open_, Verdict(open_.trial.number, False, finding), ctx)

    @handler
    async def _expire(self, expire: _Expire, ctx: Context[_MutatorState]) -> None:
        if (open_ := ctx.state.open) and open_.trial.number == expire.trial:
            finding = ReceiptFinding("probe_failed", "the probe gave no verdict")
            await self._revert(open_, Verdict(expire.trial, False, finding), ctx)

    async def _check_and_set(
        self, open_: _OpenTrial, ctx: Context[_MutatorState], *, new: bool, keep: bool = False
    ) -> ReceiptFinding | None:
        changes, cell = open_.trial.changes, open_.trial.change.cell
        declared = await declared_params(ctx, cell)
        if declared != open_.declared:
            # An earlier attempt at this turn may have sent its update before a crash.
            open_.shows_new |= bool(_in_effect(changes, ctx, new=True))
            return ReceiptFinding(
                "operator_edit", f"{cell} was {'moved or removed' if declared is None else 'edited'}"
            )
        try:
            if keep or new != open_.shows_new or _in_effect(changes, ctx, new=new) != changes:
                await self._set_values(open_, changes, ctx, new=new, keep=keep)
        except UpdateRefused as refusal:
            if _in_effect(changes, ctx, new=open_.shows_new) == changes:
                return ReceiptFinding("target_refused", str(refusal))
            return ReceiptFinding("operator_edit", f"someone else has tuned {refusal}")
        except UpdateUnacknowledged as error:
            return ReceiptFinding("no_acknowledgement", str(error))
        return None

    async def _set_values(
        self,
        open_: _OpenTrial,
        changes: Sequence[ParamChange],
        ctx: Context[_MutatorState],
        *,
        new: bool,
        keep: bool = False,
    ) -> None:
        cell = open_.trial.change.cell
        values, expect = _values(changes, new=new), _values(changes, new=open_.shows_new)
        try:
            await update(ctx, cell, values, expect, self.patience, provisional=new and not keep)
        except UpdateUnacknowledged as error:
            open_.shows_new |= new and error.late
            raise
        if not new and _in_effect(changes, ctx, new=True):  # A retried turn gets a recorded reply.
            raise UpdateUnacknowledged(f"{cell} has acknowledged an earlier update, not this one")
        open_.shows_new = new

    async def _revert(self, open_: _OpenTrial, verdict: Verdict, ctx: Context[_MutatorState]) -> None:
        """Revert to the old values, except for any param that the operator has set since."""
        await _follow_moved_target(open_, ctx)
        changes, ending = open_.trial.changes, open_.ending or verdict
        open_.ending, declared = ending, await declared_params(ctx, open_.trial.change.cell)
        if declared is None:
            _close(open_, "reverted", ending, ctx)
            return
        unedited = [x for x in changes if declared.get(x.param) == open_.declared.get(x.param)]
        # If none has the new value, its update may still be in the target's mailbox.
        to_revert = _in_effect(unedited, ctx, new=True) or unedited
        try:
            if open_.shows_new and to_revert:
                await self._set_values(open_, to_revert, ctx, new=False)
        except (UpdateRefused, UpdateUnacknowledged) as failure:
            if isinstance(failure, UpdateUnacknowledged) or _in_effect(to_revert, ctx, new=True):
                open_.obstacle, open_.retries = str(failure), open_.retries + 1
                wait = backoff(open_.retries, seconds(self.patience), LONGEST_RETRY)
                ctx.schedule(_Expire(verdict.trial), after=wait, key="expire")
                return
        tunable = ctx.tunables().get(open_.trial.change.cell, {})
        reverted = _in_effect(unedited, ctx, new=False)
        retuned = [x for x in unedited if x.param in tunable and x not in reverted]
        if set_by_operator := [x.param for x in changes if x not in unedited or x in retuned]:
            detail = (
                f"{ending.finding.detail}; the operator's value of {' and '.join(set_by_operator)} stands"
            )
            ending = replace(ending, finding=ReceiptFinding(ending.finding.reason, detail))
        _close(open_, "reverted", ending, ctx)


def _values(changes: Sequence[ParamChange], *, new: bool) -> dict[str, Value | None]:
    return {change.param: change.new if new else change.old for change in changes}


def _in_effect(
    changes: Sequence[ParamChange], ctx: Context[_MutatorState], *, new: bool
) -> list[ParamChange]:
    """Return the changes whose param now has the new value (or the old, if `new` is false)."""
    present = present_values(ctx)
    return [x for x in changes if same(present.get(x.cell, {}).get(x.param), x.new if new else x.old)]


async def _follow_moved_target(open_: _OpenTrial, ctx: Context[_MutatorState]) -> None:
    """A moved cell keeps its tuned values and its edges, so send the revert to its new path."""
    wired = ctx.tunables()
    for path in wired.keys() - open_.wired if open_.trial.change.cell not in wired else ():
        moved = [replace(change, cell=path) for change in open_.trial.changes]
        if _in_effect(moved, ctx, new=True) == moved and await declared_params(ctx, path) == open_.declared:
            open_.trial, open_.shows_new = replace(open_.trial, change=moved[0], also=moved[1:]), True


def _running(state: _MutatorState, number: int) -> _OpenTrial | None:
    return state.open if state.open and state.open.trial.number == number and not state.open.ending else None


def _why_busy(state: _MutatorState) -> ReceiptFinding | None:
    if state.open is None:
        return None
    changes = state.open.trial.changes
    if state.open.ending:
        return ReceiptFinding("revert_pending", why_not_reverted(changes, state.open.obstacle))
    return ReceiptFinding("trial_running", f"{_params_are(changes)} on trial")


def why_not_reverted(changes: Sequence[ParamChange], obstacle: str) -> str:
    names, old = " and ".join(x.param for x in changes), " and ".join(literal(x.old) for x in changes)
    return f"{_params_are(changes)} not back at {old}: {obstacle}; fix that, or set {names} yourself"


def _params_are(changes: Sequence[ParamChange]) -> str:
    return f"{' and '.join(x.param for x in changes)} of {changes[0].cell} {'are' if changes[1:] else 'is'}"


def _close_draft(trial: Trial, ctx: Context[_MutatorState]) -> None:
    if trial.draft:
        ctx.tell("charter", CloseDraft(trial.draft, "tried"))


def _close(open_: _OpenTrial, outcome: Outcome, verdict: Verdict, ctx: Context[_MutatorState]) -> None:
    trial, wired = open_.trial, ctx.tunables()
    entry = Entry(outcome, verdict.finding, None, trial.goal.id, trial.change, trial.number, verdict.effect)
    entry = replace(entry, also=trial.also, settings=trial.settings, draft=trial.draft)
    ctx.emit(replace(entry, gates=verdict.gates, dead_letters=verdict.dead_letters))
    may_be_an_outage = verdict.finding.reason in OUTAGE_REASONS and not verdict.dead_letters
    if verdict.finding.reason not in _INTERRUPTED and not may_be_an_outage:
        _close_draft(trial, ctx)
    ctx.unschedule("expire")
    settled = {cell: at for cell, at in ctx.state.settled.items() if cell in wired}
    # Exclude a turn that ended at exactly this time: it may have run with the other value.
    ctx.state = _MutatorState(None, settled | {trial.change.cell: math.nextafter(ctx.now(), math.inf)})

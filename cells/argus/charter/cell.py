"""The charter cell: it stores the charter and drafts, applies the operator's acts, and starts each tick."""

from typing import Any, Literal

from msgspec.structs import replace
from pydantic import ValidationError

from cells.argus.charter_schema import Budget, Charter, Goal, Rule
from cells.argus.messages import (
    Act,
    Agenda,
    Amended,
    Cycle,
    Entry,
    Opened,
    PromptDraft,
    ReceiptFinding,
    hive_of,
    require_sender,
)
from cells.basic.timer import Tick
from cells.text import hint
from colony import Cell, ColonyError, Context, Message, State, Table, handler
from colony.words import counted

GOALS = Table("goals", Goal, key="id")
RULES = Table("rules", Rule)
BUDGET = Table("budget", Budget)
ACTS = Table("acts", Act, key="number")
DRAFTS = Table("drafts", PromptDraft, key="id")

MAX_ACTS_PER_RECEIPT = 16
MAX_NAME = 200
DRAFTS_KEPT = 64


class Load(Message):
    """Replace the whole charter. Only an operator may send it."""

    charter: Charter
    source: str = ""
    by: str = ""


class Enable(Message):
    """Turn a goal on or off. Only an operator may send it."""

    goal: str
    enabled: bool = True
    by: str = ""


class Show(Message):
    """Ask for the charter in force."""


class Review(Message):
    """Approve or deny a draft. Only an operator may send it."""

    draft: str
    approved: bool
    by: str = ""


class Drafted(Message):
    """The mutator has a draft that waits for approval."""

    draft: PromptDraft


class CloseDraft(Message):
    """Close a draft, because its trial has ended or the text that it would replace has changed."""

    draft: str
    state: Literal["tried", "outdated"]


class ShowDrafts(Message):
    """Ask for the drafts for one cell."""

    cell: str


class Done(Message):
    summary: str
    refused: bool = False


class _CharterState(State):
    charter: Charter | None = None
    """None until the operator's first act. Until then, the charter comes from the seed rows."""
    ticks: int = 0
    acts: int = 0
    acts_receipted: int = 0
    revised: dict[str, float] = {}


class CharterCell(Cell):
    """Holds the goals and rules of argus, which only the operator may change."""

    emits = (Agenda, Amended, Entry, Opened)
    guarded = True

    def seedable(self) -> list[Table[Any]]:
        return [GOALS, RULES, BUDGET]

    @handler
    async def tick(self, _: Tick, ctx: Context[_CharterState]) -> None:
        state = ctx.state
        acts = await ctx.table(ACTS).scan(after=state.acts_receipted, limit=MAX_ACTS_PER_RECEIPT)
        state.ticks += 1
        state.acts_receipted += len(acts)
        cycle = Cycle(state.ticks, acts)
        try:
            charter = await _current_charter(ctx)
        except ValueError as error:
            ctx.emit(Entry("skipped", ReceiptFinding("bad_charter", str(error)), cycle))
            return
        ctx.emit(Opened(cycle))
        ctx.emit(Agenda(cycle, charter.with_absolute_paths(hive_of(ctx.path)), state.revised))

    @handler
    async def show(self, _: Show, ctx: Context[_CharterState]) -> Charter:
        return (await _current_charter(ctx)).with_absolute_paths(hive_of(ctx.path))

    @handler
    async def load(self, load: Load, ctx: Context[_CharterState]) -> Done:
        goals = load.charter.goals
        enabled_ids = [goal.id for goal in goals if goal.enabled]
        named = ", ".join(enabled_ids[:8]) + (f" and {len(enabled_ids) - 8} more" if enabled_ids[8:] else "")
        did = f"loaded {load.source[-MAX_NAME:] or 'a charter'}: {counted(len(goals), 'goal')}, "
        before, revised = ctx.state.charter, ctx.state.revised
        ctx.state.charter = load.charter
        ctx.state.revised = {
            goal.id: revised.get(goal.id, 0.0)
            if before and before.trial_criteria(goal.id) == load.charter.trial_criteria(goal.id)
            else ctx.now()
            for goal in goals
        }
        return _record_act(ctx, load.by, did + f"{named or 'none'} enabled")

    @handler
    async def enable(self, enable: Enable, ctx: Context[_CharterState]) -> Done:
        state = "enabled" if enable.enabled else "disabled"
        try:
            charter = await _current_charter(ctx)
        except ValueError as error:
            return Done(str(error), refused=True)
        if (goal := charter.goal(enable.goal)) is None:
            known = (each.id for each in charter.goals)
            return Done(f"there is no goal {enable.goal!r:.80}; {hint(enable.goal, known)}", refused=True)
        if goal.enabled == enable.enabled:
            return Done(f"{goal.id} is {state} already")
        updated = goal.model_copy(update={"enabled": enable.enabled})
        goals = [updated if x is goal else x for x in charter.goals]
        ctx.state.charter = charter.model_copy(update={"goals": goals})
        return _record_act(ctx, enable.by, f"{state} {goal.id}")

    @handler
    async def review(self, review: Review, ctx: Context[_CharterState]) -> Done:
        drafts, state = ctx.table(DRAFTS), "approved" if review.approved else "denied"
        if (draft := await drafts.get(review.draft[:MAX_NAME])) is None:
            known = [each.id for each in await drafts.scan() if each.state == "waiting"]
            return Done(f"there is no draft {review.draft!r:.80}; {hint(review.draft, known)}", refused=True)
        if draft.state == state:
            return Done(f"the draft {draft.id} is {state} already")
        if draft.state in ("tried", "outdated"):
            why = (
                "has already been tried; to undo a kept text, edit the param"
                if draft.state == "tried"
                else "is for a text or a rule that has changed since"
            )
            return Done(f"the draft {draft.id} {why}", refused=True)
        drafts.put(replace(draft, state="approved" if review.approved else "denied"))
        what = f"the draft {draft.id} for {draft.change.param} of {draft.change.cell}"
        return _record_act(
            ctx, review.by, f"{state} {what}" + f", which was {draft.state}" * (draft.state != "waiting")
        )

    @handler
    async def drafted(self, drafted: Drafted, ctx: Context[_CharterState]) -> None:
        require_sender(ctx, "mutator")
        drafts = ctx.table(DRAFTS)
        known = sorted(await drafts.scan(), key=lambda x: (x.is_open, x.at))
        for old in known[: max(len(known) + 1 - DRAFTS_KEPT, 0)]:
            drafts.delete(old.id)
        drafts.put(replace(drafted.draft, state="waiting"))

    @handler
    async def close_draft(self, close: CloseDraft, ctx: Context[_CharterState]) -> None:
        require_sender(ctx, "judge", "mutator")
        if draft := await ctx.table(DRAFTS).get(close.draft):
            ctx.table(DRAFTS).put(replace(draft, state=close.state))

    @handler
    async def show_drafts(self, show: ShowDrafts, ctx: Context[_CharterState]) -> list[PromptDraft]:
        require_sender(ctx, "judge", "mutator", "probe")
        return [draft for draft in await ctx.table(DRAFTS).scan() if draft.change.cell == show.cell]


async def _current_charter(ctx: Context[_CharterState]) -> Charter:
    if ctx.state.charter is not None:
        return ctx.state.charter
    goals, rules = await ctx.table(GOALS).scan(), await ctx.table(RULES).scan()
    return seeded_charter(goals, rules, await ctx.table(BUDGET).scan(limit=2))


def seeded_charter(goals: list[Goal], rules: list[Rule], budgets: list[Budget]) -> Charter:
    if budgets[1:]:
        raise ValueError("the charter is seeded with several budgets; load another")
    try:
        return Charter(goals=goals, rules=rules, budget=budgets[0] if budgets else Budget())
    except ValidationError as error:
        raise ValueError(f"the seeds do not fit together: {error.errors()[0]['msg']}; load another") from None


def _record_act(ctx: Context[_CharterState], by: str, did: str) -> Done:
    """Record the operator's act. If a cell sent the message, raise, which rolls back the turn's changes."""
    if ctx.sender is not None:
        raise ColonyError(f"only the operator may change the charter, and {ctx.sender} is a cell")
    ctx.state.acts += 1
    ctx.table(ACTS).put(Act(ctx.state.acts, ctx.now(), by[:MAX_NAME] or "the operator", did))
    ctx.emit(Amended())
    return Done(did)

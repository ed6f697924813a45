"""Prepares a decision for its trial: checks it against the charter, rehearses it, and asks for approval."""

from typing import Any

from msgspec.structs import replace

from cells.argus.charter.cell import CharterCell, Drafted, Show, ShowDrafts
from cells.argus.charter_schema import Charter
from cells.argus.messages import Decision, Entry, Outcome, PromptDraft, ReceiptFinding, Trial, draft_id
from cells.argus.mutator.change_validation import draft_of, needs_approval, why_refused
from cells.argus.mutator.rehearsal import rehearse
from cells.argus.mutator.targets import present_values
from colony import Context


async def prepare(decision: Decision, ctx: Context[Any]) -> tuple[Trial, str] | Entry:
    """Return the trial and what its rehearsal found, or else the receipt that ends the tick."""
    case, change = decision.case, decision.change
    charter, approved, refusal = await _validate(decision, ctx)
    if refusal:
        return entry_for(decision, "refused", refusal)
    if approved:
        return _trial(decision, charter, ctx), approved.rehearsal
    rehearsed = await rehearse(case, decision.changes, ctx)
    charter, approved, refusal = await _validate(decision, ctx)  # Again: a rehearsal can take minutes.
    if refusal := refusal or rehearsed.refusal:
        return entry_for(decision, "refused", refusal, rehearsed.summary)
    if needs_approval(charter, change) and not approved:
        draft = PromptDraft(
            draft_id(change), ctx.now(), case.goal.id, change, decision.why, rehearsed.summary
        )
        ctx.tell("charter", Drafted(draft))
        why = f"{decision.why}; it waits for `colony charter approve {draft.id}`"
        return entry_for(decision, "proposed", ReceiptFinding("draft", why), rehearsed.summary)
    if rehearsed.outage:
        return entry_for(decision, "skipped", ReceiptFinding("rehearsal_failed", rehearsed.obstacle))
    return _trial(decision, charter, ctx), rehearsed.summary


def entry_for(
    decision: Decision,
    outcome: Outcome,
    finding: ReceiptFinding,
    rehearsal: str = "",
    trial: int | None = None,
) -> Entry:
    entry = Entry(outcome, finding, decision.case.cycle, decision.case.goal.id, decision.change, trial)
    return replace(
        entry, also=decision.also, settings=decision.settings, draft=decision.draft, rehearsal=rehearsal
    )


def _trial(decision: Decision, charter: Charter, ctx: Context[Any]) -> Trial:
    case, deadline = decision.case, ctx.now() + charter.trial_seconds(decision.case.goal)
    trial = Trial(case.cycle.tick, case.goal, decision.change, case.baseline, deadline)
    return replace(trial, also=decision.also, settings=decision.settings, draft=decision.draft)


async def _validate(
    decision: Decision, ctx: Context[Any]
) -> tuple[Charter, PromptDraft | None, ReceiptFinding | None]:
    """Return the charter in force, the approved draft that the decision is for, and why it is refused."""
    charter, change = await ctx.ask("charter", CharterCell.show, Show()), decision.change
    measured, params, refusal = decision.case.baseline.reading.cell, present_values(ctx), None
    for each in decision.changes:
        refusal = refusal or why_refused(charter, decision.case.goal, each, params)
        if not refusal and each.cell != measured:
            refusal = ReceiptFinding("out_of_bounds", f"the case is about {measured}, not {each.cell}")
        if not refusal and decision.also and needs_approval(charter, each):
            refusal = ReceiptFinding("out_of_bounds", f"a draft of {each.param} is tried alone")
    if refusal or not needs_approval(charter, change):
        return charter, None, refusal
    draft = draft_of(change, await ctx.ask("charter", CharterCell.show_drafts, ShowDrafts(change.cell)))
    if draft and (draft.state, draft.goal) != ("approved", decision.case.goal.id):
        why = f"the draft {draft.id} for {draft.goal} is {draft.state}"
        return charter, None, ReceiptFinding("not_approved", why)
    return charter, draft, None

"""The judge cell: for one case, it chooses a change, no action, or a proposal for the operator."""

from collections.abc import Sequence

import anyio

from cells.argus.charter.cell import CharterCell, CloseDraft, ShowDrafts
from cells.argus.charter_schema import Rule
from cells.argus.judge import drafting
from cells.argus.judge.allowed_steps import steps_for
from cells.argus.judge.relevant_receipts import relevant_receipts_of
from cells.argus.judge.search import suggest
from cells.argus.judge.step_prompt import JudgeAnswer, answer_type_for, step_messages
from cells.argus.messages import (
    OUTAGE_REASONS,
    Case,
    Decision,
    Entry,
    Outcome,
    ParamChange,
    PromptDraft,
    ReceiptFinding,
    draft_id,
    require_sender,
)
from cells.argus.meter.readiness import join_sentences, unmatched_rules
from cells.argus.mutator.cell import Mutator, ReadTurns
from cells.argus.mutator.change_validation import draft_of, why_outside
from cells.argus.receipts.cell import Recall, Receipts
from cells.argus.receipts.chain import ArgusReceipt
from colony import Cell, ColonyError, Context, State, Supervision, handler, seconds
from colony.llm import BadAnswer, ModelSpec
from colony.words import counted


class _JudgeState(State):
    rose: float = 0.0
    """When the judge last finished a case."""
    drafts: dict[str, list[float]] = {}
    """When it wrote drafts, by the text that they were to replace."""


class Judge(Cell):
    """Chooses the next change of argus."""

    model: ModelSpec | str | None = None
    """A model to choose the steps. With none, they come from what earlier trials measured."""
    draft_model: ModelSpec | str | None = None
    """The model that drafts prompts, if that is not `model`."""
    retry_after: str = "7d"
    """How long a trial's result counts."""

    emits = (Decision, Entry)
    supervision = Supervision(stuck_after=1800)  # A charter may give it 25 minutes.
    guarded = True
    touches_host = True

    def __post_init__(self) -> None:
        seconds(self.retry_after)

    @property
    def _step_model(self) -> ModelSpec | None:
        return ModelSpec(self.model, lanes=1) if isinstance(self.model, str) else self.model

    @property
    def _drafting_model(self) -> ModelSpec | None:
        if isinstance(self.draft_model, str):
            return ModelSpec(self.draft_model, lanes=1, tokens_per_lane=4096)
        return self.draft_model or self._step_model

    def models(self) -> Sequence[ModelSpec]:
        return [spec for spec in dict.fromkeys([self._step_model, self._drafting_model]) if spec]

    @handler
    async def judge(self, case: Case, ctx: Context[_JudgeState]) -> None:
        require_sender(ctx, "meter")
        if case.at < ctx.state.rose <= ctx.now():  # Ignore a future time: the clock was wrong.
            ctx.emit(_entry(case, "skipped", "judge_busy", "the judge was still on an earlier tick"))
            return
        timeout = case.charter.budget.judge_seconds
        try:
            with anyio.fail_after(timeout):
                ctx.emit(await self._decide(case, ctx))
        except TimeoutError:
            ctx.emit(_entry(case, "skipped", "judge_failed", f"no answer within {timeout:g} seconds"))
        except ColonyError as error:
            ctx.emit(_entry(case, "skipped", "judge_failed", str(error)[:500]))
        ctx.state.rose = ctx.now()

    async def _decide(self, case: Case, ctx: Context[_JudgeState]) -> Decision | Entry:
        cell, since = case.baseline.reading.cell, ctx.now() - seconds(self.retry_after)
        earlier = await ctx.ask("receipts", Receipts.recall, Recall(case.goal.id))
        recent = relevant_receipts_of(case, earlier, since)
        ctx.state.drafts = {key: times for key, times in ctx.state.drafts.items() if times[-1] > since}
        drafts, no_drafts = await _drafts_after_closing_stale(case, recent, ctx), []
        for param, present in case.params.items() if case.goal.is_for_a_score else ():
            if (rule := case.charter.rule(cell, param)) and rule.draft and isinstance(present, str):
                drafted = await self._draft(case, rule, present, drafts, ctx)
                if isinstance(drafted, Decision):
                    return drafted
                no_drafts.append(drafted)
        if self._step_model and (steps := steps_for(case, recent)):
            return await _ask_a_model(self._step_model, case, earlier, steps, ctx)
        if not self._step_model and (found := suggest(case, recent)):
            return Decision(case, found.changes[0], found.why, found.changes[1:])
        if no_drafts:
            return Entry("no_action", no_drafts[0], case.cycle, case.goal.id)
        why = [f"the rules and earlier trials leave no step for {cell}"]
        why += unmatched_rules(case.charter, {cell: case.params})
        return _entry(case, "no_action", "no_step_left", join_sentences(why))

    async def _draft(
        self, case: Case, rule: Rule, present: str, drafts: Sequence[PromptDraft], ctx: Context[_JudgeState]
    ) -> Decision | ReceiptFinding:
        """Return an approved draft or a new one, or else why there is neither."""
        cell, what = case.baseline.reading.cell, f"{rule.param} of {case.baseline.reading.cell}"
        for draft in drafts:
            if draft.is_open and (draft.goal, draft.change.param) == (case.goal.id, rule.param):
                if draft.state == "approved" or not rule.needs_approval:
                    return Decision(case, draft.change, draft.why)
                return ReceiptFinding(
                    "draft_waiting", f"a draft of {what} waits for `colony charter approve {draft.id}`"
                )
        if (spec := self._drafting_model) is None:
            return ReceiptFinding(
                "no_draft", f"it takes a model to draft {what}; give the judge a draft_model"
            )
        written = ctx.state.drafts.get(key := draft_id(ParamChange(cell, rule.param, present, present)), [])
        if len(written) >= case.charter.budget.drafts:
            why = f"{counted(len(written), 'draft')} of {what} came to nothing"
            return ReceiptFinding("no_draft", f"{why}; the next comes {self.retry_after} after the last")
        turns = await ctx.ask("mutator", Mutator.read_turns, ReadTurns(cell))
        if not (chosen := drafting.examples(case.goal, cell, turns, f"{key}/{case.cycle.tick}")):
            return ReceiptFinding(
                "no_draft", f"none of the latest {counted(len(turns), 'turn')} of {cell} scored badly"
            )
        max_tokens = min(drafting.tokens_for(rule), spec.tokens_per_lane // 2)
        try:
            reply = await ctx.model(spec).answer(
                drafting.request(case.goal, cell, present, chosen, spec.tokens_per_lane - max_tokens),
                drafting.schema(rule),
                max_tokens=max_tokens,
                temperature=0.7 * bool(written),
                seed=case.cycle.tick,
                priority="background",
            )
        except BadAnswer as error:
            ctx.state.drafts[key] = [*written, ctx.now()]
            return ReceiptFinding("no_draft", f"the draft of {what} is of no use: {str(error)[:300]}")
        ctx.state.drafts[key] = [*written, ctx.now()]
        change = ParamChange(
            cell, rule.param, present, drafting.without_secrets(reply.value["new_prompt"].strip(), present)
        )
        if change.new in ("", present) or draft_of(change, drafts):
            return ReceiptFinding("no_draft", f"the model wrote nothing new for {what}")
        read = counted(sum(is_bad for _, is_bad in chosen), "turn")
        mistake = drafting.without_secrets(reply.value["mistake"]).strip().rstrip(".")
        return Decision(case, change, f"drafted from {read} that scored badly: {mistake}")


async def _drafts_after_closing_stale(
    case: Case, recent: Sequence[ArgusReceipt], ctx: Context[_JudgeState]
) -> list[PromptDraft]:
    """Return the drafts for the case's cell, and close those that can no longer be tried."""
    cell, found = case.baseline.reading.cell, []
    for draft in await ctx.ask("charter", CharterCell.show_drafts, ShowDrafts(cell)):
        change, rule = draft.change, case.charter.rule(cell, draft.change.param)
        is_allowed = (
            case.charter.goal(draft.goal)
            and rule
            and rule.draft
            and not why_outside(rule, change.old, change.new)
        )
        if draft.is_open and not (is_allowed and change.old == case.params.get(change.param)):
            ctx.tell("charter", CloseDraft(draft.id, "outdated"))
        elif draft.is_open and any(x.draft == draft.id and x.reason in OUTAGE_REASONS for x in recent):
            ctx.tell("charter", CloseDraft(draft.id, "tried"))
        else:
            found.append(draft)
    return found


async def _ask_a_model(
    spec: ModelSpec,
    case: Case,
    earlier: Sequence[ArgusReceipt],
    steps: Sequence[ParamChange],
    ctx: Context[_JudgeState],
) -> Decision | Entry:
    reply = await ctx.model(spec).answer(
        step_messages(case, earlier, steps),
        answer_type_for(steps),
        # A charter may allow more tokens than a lane holds. Leave half of the lane for the prompt.
        max_tokens=min(case.charter.budget.judge_tokens, spec.tokens_per_lane // 2),
        priority="background",
        show_schema=False,
    )
    return _decision_from(case, reply.value)


def _decision_from(case: Case, answer: JudgeAnswer) -> Decision | Entry:
    why = answer.why.strip() or "the judge gave no reason"
    if answer.action == "no_action":
        return _entry(case, "no_action", "judge_declined", why)
    if answer.action == "propose":
        return _entry(case, "proposed", "topology_idea", why)
    if answer.value is None:
        return _entry(case, "skipped", "judge_failed", "the judge chose a change, and named no value")
    cell = answer.cell or case.baseline.reading.cell
    return Decision(case, ParamChange(cell, answer.param, answer.revert_to, answer.value), why)


def _entry(case: Case, outcome: Outcome, reason: str, detail: str) -> Entry:
    return Entry(outcome, ReceiptFinding(reason, detail), case.cycle, case.goal.id)

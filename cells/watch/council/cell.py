"""The watch's council cell: the queue of cases, the daily budget, and the daily patrol."""

import hashlib
import secrets

import anyio
from msgspec import Struct

from cells.alerts.gate.cell import Gate
from cells.alerts.gate.council_queries import Recall, RecalledIncidents
from cells.alerts.gate.council_scores import Corrected
from cells.alerts.gate.labels import Relabelled, name_of
from cells.alerts.incident_keys import blind_key, source_key
from cells.alerts.messages import Explained, Finding, Flag, Recovered, changed, weight
from cells.council import Seat, Skill
from cells.council.seat_cell import SITTING_SUPERVISION
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Patrol
from cells.watch.council import cause_queue
from cells.watch.council.case_budget import CaseBudget
from cells.watch.council.case_review import CaseReview
from cells.watch.council.cases import CouncilCase
from cells.watch.council.cause_queue import Inquire, NextInquiry
from cells.watch.council.examined_seats import ExaminedSeats, Grades
from cells.watch.council.params import CouncilParams
from cells.watch.council.recurrence import Follow, LookAgain, follow, look_again, remember_cleared
from cells.watch.council.state import CASES, Spent, WatchCouncilState, copy_labels
from cells.watch.council.tools import Tools
from colony import Context, Message, Started, handler, seconds
from colony.llm import Footprint, ModelError, ModelSpec
from colony.paths import seen_from

MAX_WAITING = 200
FLAG_GROUPING_DELAY = 2.0
"""How long a flag waits for others of its incident."""
_DAY = 86400.0
_THIS_PROCESS = secrets.token_hex(8)


class Sit(Message):
    pass


class Hear(Message):
    case: CouncilCase


class GoOnPatrol(Message):
    pass


class Load(Message):
    """Load the models and run their exams now, however long that takes."""


class CouncilLoaded(Struct, frozen=True):
    footprints: list[Footprint] = []
    """The memory that each language model uses."""
    skills: dict[str, Skill] = {}
    """By the exam and the model."""
    failure: str | None = None


class WatchCouncil(CouncilParams):
    """Judges flags and looks for their causes, within a budget."""

    emits = (Finding, Explained)
    supervision = SITTING_SUPERVISION
    # Every other param can change whether or when an alert is sent. Only `inquiries` may read these.
    tunable = ("cause_model", "cause_rounds", "cause_tokens", "cause_think")

    @handler
    async def flagged(self, flag: Flag, ctx: Context[WatchCouncilState]) -> None:
        if not flag.count or flag.ended:
            return  # The flag only updates a known state, or its fault has ended.
        if flag.kind == "blind":
            ctx.state.blind = [*ctx.state.blind[-999:], flag.key]
            ctx.emit(Finding(flag, "inconclusive", "the source is blind"))
        else:
            await _enqueue(flag, ctx, routine=False)

    @handler
    async def recovered(self, recovery: Recovered, ctx: Context[WatchCouncilState]) -> None:
        ctx.state.blind = [key for key in ctx.state.blind if key != recovery.key]

    @handler
    async def load(self, _: Load, ctx: Context[WatchCouncilState]) -> CouncilLoaded:
        try:
            footprints = [await ctx.model(spec).footprint() for spec in self.language_models()]
        except ModelError as error:
            return CouncilLoaded(failure=str(error))
        panel = self._panel(ctx)
        seats = [await panel.neighbours_seat(), *await panel.for_judgement()] if panel else []
        seats += await cause_queue.cause_panel(self, ctx).for_causes()
        failure = next((seat.skill.failure for seat in seats if seat and seat.skill.failure), None)
        return CouncilLoaded(footprints, ctx.state.cause_grades.skills, failure)

    @handler
    async def _started(self, _: Started, ctx: Context[WatchCouncilState]) -> None:
        """A `Tune` also restarts the cell, and that must not repeat an exam or reset a timer."""
        fixed = [getattr(self, name) for name in self.__struct_fields__ if name not in self.tunable]
        graded_in = hashlib.sha256(f"{_THIS_PROCESS} {fixed}".encode()).hexdigest()[:16]
        if ctx.state.graded_in == graded_in:
            return
        ctx.state.graded_in, ctx.state.grades, ctx.state.cause_grades = graded_in, Grades(), Grades()
        if ctx.state.waiting:
            ctx.schedule(Sit(), after=0, key="sit")
        if self.archive:
            ctx.schedule(GoOnPatrol(), every=_DAY)

    @handler
    async def _sit(self, _: Sit, ctx: Context[WatchCouncilState]) -> None:
        """Dequeue a case in a separate turn, so that a case that crashes the model is not retried."""
        ctx.state.hearing = bool(ctx.state.waiting)
        if waiting := ctx.state.waiting:
            ctx.after_commit(Hear(await _dequeue(max(waiting, key=waiting.__getitem__), ctx)))
            # A fallback: `_hear` moves this timer earlier, unless it crashes.
            ctx.schedule(Sit(), after=seconds(self.time) + 60, key="sit")
        else:
            cause_queue.resume_inquiries(ctx)

    @handler
    async def _hear(self, message: Hear, ctx: Context[WatchCouncilState]) -> None:
        case, state, hour, began = message.case, ctx.state, _hour(ctx), anyio.current_time()
        ctx.schedule(Sit(), after=0, key="sit")
        state.hearing = False
        recalled = await Tools(ctx, case.flags[0], self.archive, self.gate).recall(state.revision)
        labels, budget = await copy_labels(recalled, ctx), self._budget(ctx, case.routine)
        review = CaseReview(ctx, self._panel(ctx), labels, recalled, budget, self.archive, self.gate)
        for finding in await review.run(case):
            if finding.outcome == "nothing_wrong" and blind_key(finding.flag.source) in state.blind:
                finding = changed(finding, outcome="inconclusive", reason="the source is blind")
            if finding.outcome == "nothing_wrong" and self.archive:
                remember_cleared(finding.flag, ctx)
            ctx.emit(finding)
            _report_failed_seats(finding, ctx)
            if self.archive and self.gate and self.cause_members():
                cause_queue.add_inquiry(finding, case.routine, ctx)
        if self.can_sit():  # The time includes any exam, and the wait for a model that never answers.
            _charge(state.spent, hour, budget.tokens_spent, anyio.current_time() - began)

    @handler
    async def _next_inquiry(self, _: NextInquiry, ctx: Context[WatchCouncilState]) -> None:
        await cause_queue.begin_next(self.gate, ctx)

    @handler
    async def _inquire(self, message: Inquire, ctx: Context[WatchCouncilState]) -> None:
        hour, began = _hour(ctx), anyio.current_time()
        budget = self._budget(ctx, message.inquiry.routine, for_a_cause=True)
        await cause_queue.inquire(self, message, budget, ctx)
        _charge(ctx.state.cause_spent, hour, budget.tokens_spent, anyio.current_time() - began)

    @handler
    async def corrected(self, correction: Corrected, ctx: Context[WatchCouncilState]) -> None:
        """Accept scores only from the gate, which is where the operator's feedback arrives."""
        if self.gate and ctx.sender == seen_from(ctx.path, self.gate):
            ctx.score(correction.score, correction.value, at=correction.at)

    @handler
    async def _look_again(self, message: LookAgain, ctx: Context[WatchCouncilState]) -> None:
        await look_again(message, self.archive, ctx)

    @handler
    async def relabelled(self, _: Relabelled, ctx: Context[WatchCouncilState]) -> None:
        if self.gate:
            recalled = await ctx.ask(self.gate, Gate.recall, Recall("", revision=ctx.state.revision))
            await follow(await copy_labels(recalled, ctx), self.archive, ctx)

    @handler
    async def _follow(self, _: Follow, ctx: Context[WatchCouncilState]) -> None:
        await follow(await copy_labels(RecalledIncidents(), ctx), self.archive, ctx)

    @handler
    async def _patrol(self, _: GoOnPatrol, ctx: Context[WatchCouncilState]) -> None:
        # The model behind a remote name may have changed, so examine it again.
        embeddings = self.embedding_model()
        if _is_remote(self.members()) or (embeddings and embeddings.endpoint):
            ctx.state.grades = Grades()
        if _is_remote(self.cause_members()):
            ctx.state.cause_grades = Grades()

        async def now() -> float:
            return ctx.now()

        if self.patrol and self.archive:
            # The archive reports each anomaly once, so a retry must send the same request.
            for flag in await ctx.ask(self.archive, Archive.patrol, Patrol(await ctx.step("now", now))):
                await _enqueue(flag, ctx, routine=True)

    def _panel(self, ctx: Context[WatchCouncilState]) -> ExaminedSeats | None:
        if not self.can_sit():
            return None
        return ExaminedSeats(
            ctx, self.members(), self.embedding_model(), ctx.state.grades, seconds(self.time)
        )

    def _budget(
        self, ctx: Context[WatchCouncilState], routine: bool, *, for_a_cause: bool = False
    ) -> CaseBudget:
        """The patrol may use half of the daily budget. Searches for causes do not reduce judgement's."""
        state, share = ctx.state, 2 if routine else 1
        state.spent, state.cause_spent = _last_day(state.spent, ctx), _last_day(state.cause_spent, ctx)
        spent = [*state.spent.values(), *(state.cause_spent.values() if for_a_cause else ())]
        rounds, max_tokens = (
            (self.cause_rounds, self.cause_tokens) if for_a_cause else (self.rounds, self.tokens)
        )
        tokens = self.daily_tokens // share - sum(each for each, _ in spent)
        time = seconds(self.daily_time) / share - sum(each for _, each in spent)
        whose = "day's" if tokens < max_tokens or time < seconds(self.time) else "sitting's"
        limits = min(max_tokens, tokens), min(seconds(self.time), time)
        return CaseBudget(rounds, *limits, f"the {whose} budget is spent")


def _hour(ctx: Context[WatchCouncilState]) -> int:
    return int(ctx.now() // 3600)


def _last_day(spent: Spent, ctx: Context[WatchCouncilState]) -> Spent:
    return {then: each for then, each in spent.items() if abs(_hour(ctx) - then) <= 24}


def _charge(spent: Spent, hour: int, tokens: int, time: float) -> None:
    tokens_before, time_before = spent.get(hour, (0, 0.0))
    spent[hour] = tokens_before + tokens, time_before + time


def _is_remote(seats: list[Seat]) -> bool:
    return any(x.cell or (isinstance(x.model, ModelSpec) and x.model.endpoint) for x in seats)


async def _enqueue(flag: Flag, ctx: Context[WatchCouncilState], *, routine: bool) -> None:
    state, cases = ctx.state, ctx.table(CASES)
    if not state.waiting:
        ctx.schedule(Sit(), after=FLAG_GROUPING_DELAY, key="sit")
    # Only the council knows what the patrol found, so it must not be merged into another case.
    key = f"patrol {name_of(flag)}" if routine else flag.key
    case = await cases.get(key) or CouncilCase(key, routine=routine)
    case.add(flag)
    cases.put(case)
    state.waiting[key] = (0, 0) if routine else weight(case.flags[0])
    if len(state.waiting) > MAX_WAITING:
        least = await _dequeue(min(reversed(state.waiting), key=state.waiting.__getitem__), ctx)
        reason = "too many flags were waiting"
        ctx.emit(Finding(least.flags[0], "inconclusive", reason, least.count, own=least.routine))


def _report_failed_seats(finding: Finding, ctx: Context[WatchCouncilState]) -> None:
    """Put a seat that cannot vote in the digest, once a day."""
    now, reported = ctx.now(), ctx.state.told_failed
    for vote in finding.votes:
        if vote.verdict == "failed" and abs(now - reported.get(vote.seat, 0)) >= _DAY:
            reported[vote.seat] = now
            summary = f"the council's seat {vote.seat} could not vote: {vote.remark}"
            flag = Flag(
                ctx.path,
                0,
                now,
                "seat_failed",
                vote.seat,
                "warning",
                source_key(ctx.path, vote.seat),
                summary,
            )
            ctx.emit(Finding(changed(flag, floor="digest"), "inconclusive", "a seat failed", own=True))


async def _dequeue(key: str, ctx: Context[WatchCouncilState]) -> CouncilCase:
    case = await ctx.table(CASES).get(key)
    assert case is not None
    ctx.table(CASES).delete(key)
    del ctx.state.waiting[key]
    return case

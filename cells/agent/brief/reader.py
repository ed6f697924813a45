"""The cell that runs the council: once for the exam, and once for each excerpt."""

import math
from dataclasses import replace as changed

import anyio
from msgspec.structs import replace

from cells.agent.brief.excerpts import Excerpt
from cells.agent.brief.question import FAULTY, SOUND, code_exam, is_faulty
from cells.agent.brief.report import ExcerptReview, Remark, RemarkVerdict
from cells.agent.brief.seats import SEATS, Perspective
from cells.alerts.redaction import redact
from cells.council import Budget, Decision, Opinion, Question, Seat, Skill, convene, examined
from colony import Cell, Context, Message, Supervision, handler
from colony.llm import ModelError, ModelSpec

_MIN_BELIEF = 0.6
"""The least belief that gives a verdict other than `unsure`."""
_TOKENS_PER_SEAT = 2048


class Examine(Message):
    pass


class Read(Message):
    excerpt: Excerpt
    skill: Skill
    seconds: float
    seats: tuple[Perspective, ...] = SEATS


class ExcerptReader(Cell):
    model: str

    # A first download can take hours, and `read` has its own deadline.
    supervision = Supervision(attempts=1, timeout=math.inf, stuck_after=math.inf)

    @handler
    async def examine(self, _: Examine, ctx: Context[None]) -> Skill:
        try:  # Loaded first, so that a download does not count against the time for a question.
            await ctx.model(self._spec()).footprint()
        except ModelError as error:
            return Skill(0.0, failure=str(error))
        return (await examined(ctx, [Seat(model=self._spec())], code_exam()))[0].skill

    @handler
    async def read(self, request: Read, ctx: Context[None]) -> ExcerptReview:
        """All seats vote independently. If any finds a problem, each side then gives one reason."""
        deadline, question = anyio.current_time() + request.seconds, is_faulty(request.excerpt)
        seats = [Seat(x.brief, self._spec(), name=x.name, skill=request.skill) for x in request.seats]
        vote = await convene(ctx, seats, question, Budget(rounds=1, seconds=request.seconds))
        opinions, tokens = {x.seat: x for x in vote.opinions}, vote.tokens
        remarks = {x.name: _remark(x, request.excerpt, opinions[x.name]) for x in request.seats}
        if anyio.current_time() >= deadline:  # Do not report a seat that ran out of time as failed.
            return ExcerptReview([x for x in remarks.values() if x.verdict != "failed"], tokens)
        is_objected_to = any(x.verdict == "problem" for x in remarks.values())
        for verdict, choice in (("problem", FAULTY), ("sound", SOUND)) if is_objected_to else ():
            side = [x for x in seats if remarks[x.name].verdict == verdict]
            if side and (left := deadline - anyio.current_time()) > 0:
                explained = await _explain(ctx, side, question, left)
                tokens += explained.tokens
                for each in explained.opinions:
                    if each.claim and each.choice == choice:
                        cited, reason = each.claim.cites[0], redact(each.claim.text)
                        remarks[each.seat] = replace(
                            remarks[each.seat], line=cited.line, quote=cited.text.strip(), reason=reason
                        )
        return ExcerptReview(list(remarks.values()), tokens)

    def _spec(self) -> ModelSpec:
        return ModelSpec(self.model, len(SEATS), _TOKENS_PER_SEAT)


async def _explain(
    ctx: Context[None], side: list[Seat], question: Question[str], seconds: float
) -> Decision[str]:
    """A council explains only the winning verdict, so ask one side alone. Its votes are cached."""
    return await convene(ctx, side, changed(question, explain=True), Budget(rounds=1, seconds=seconds))


def _remark(seat: Perspective, excerpt: Excerpt, opinion: Opinion) -> Remark:
    place = seat.name, excerpt.path, excerpt.first, excerpt.last
    if not opinion.beliefs:
        return Remark(*place, "failed", reason=opinion.failure)
    verdict: RemarkVerdict = "unsure"
    if opinion.beliefs[FAULTY] >= _MIN_BELIEF:
        verdict = "problem"
    elif opinion.beliefs[SOUND] >= _MIN_BELIEF:
        verdict = "sound" if seat.may_praise else "nothing_found"
    return Remark(*place, verdict, belief=opinion.beliefs[FAULTY])

"""The cell in whose turns the council sits: once for the exam, and once for each excerpt."""

import math
from dataclasses import replace as changed

import anyio
from msgspec.structs import replace

from cells.agent.brief.question import FAULTY, SOUND, code_exam, is_faulty
from cells.agent.brief.report import Reading, Remark, Verdict
from cells.agent.brief.seats import SEATS, Perspective
from cells.agent.brief.tree import Excerpt
from cells.alerts.redaction import redact
from cells.council import Budget, Decision, Opinion, Question, Seat, Skill, convene, examined
from colony import Cell, Context, Message, Supervision, handler
from colony.llm import ModelError, ModelSpec

_SURE = 0.6
"""The belief that a verdict needs."""
_TOKENS_A_SEAT = 2048


class Examine(Message):
    pass


class Read(Message):
    excerpt: Excerpt
    skill: Skill
    seconds: float
    seats: tuple[Perspective, ...] = SEATS


class Reader(Cell):
    model: str

    # A first download can take hours, and a reading ends itself.
    supervision = Supervision(attempts=1, timeout=math.inf, stuck_after=math.inf)

    @handler
    async def examine(self, _: Examine, ctx: Context[None]) -> Skill:
        try:  # Loaded first, so that a download does not count against the time for a question.
            await ctx.model(self._spec()).footprint()
        except ModelError as error:
            return Skill(0.0, failure=str(error))
        return (await examined(ctx, [Seat(model=self._spec())], code_exam()))[0].skill

    @handler
    async def read(self, order: Read, ctx: Context[None]) -> Reading:
        """All seats vote, blind. Where one objects, each side then gives one reason."""
        deadline, question = anyio.current_time() + order.seconds, is_faulty(order.excerpt)
        seats = [Seat(x.brief, self._spec(), name=x.name, skill=order.skill) for x in order.seats]
        vote = await convene(ctx, seats, question, Budget(rounds=1, seconds=order.seconds))
        opinions, tokens = {x.seat: x for x in vote.opinions}, vote.tokens
        remarks = {x.name: _remark(x, order.excerpt, opinions[x.name]) for x in order.seats}
        if anyio.current_time() >= deadline:  # A seat that the time has cut short has not failed.
            return Reading([x for x in remarks.values() if x.verdict != "failed"], tokens)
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
        return Reading(list(remarks.values()), tokens)

    def _spec(self) -> ModelSpec:
        return ModelSpec(self.model, len(SEATS), _TOKENS_A_SEAT)


async def _explain(
    ctx: Context[None], side: list[Seat], question: Question[str], seconds: float
) -> Decision[str]:
    """A council explains only the verdict that wins, so a side sits alone. Its votes are still cached."""
    return await convene(ctx, side, changed(question, explain=True), Budget(rounds=1, seconds=seconds))


def _remark(seat: Perspective, excerpt: Excerpt, opinion: Opinion) -> Remark:
    place = seat.name, excerpt.path, excerpt.first, excerpt.last
    if not opinion.beliefs:
        return Remark(*place, "failed", reason=opinion.failure)
    verdict: Verdict = "unsure"
    if opinion.beliefs[FAULTY] >= _SURE:
        verdict = "problem"
    elif opinion.beliefs[SOUND] >= _SURE:
        verdict = "sound" if seat.may_praise else "nothing_found"
    return Remark(*place, verdict, belief=opinion.beliefs[FAULTY])

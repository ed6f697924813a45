"""Run one sitting: an independent first round, then more until there is a verdict or the budget is spent.

The seats run in lockstep, and their results are processed in the order of the seats. So a retried turn
makes the same calls, and gets their recorded answers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from cells.council.ballots import BallotAnswer, OtherSeatReason
from cells.council.decision import Decision, Opinion
from cells.council.explanations import explain, fill_in, give_reasons, value_of
from cells.council.question import Budget, Question
from cells.council.seat_tools import Lookup, LookupFailed, lookups_of
from cells.council.seats import Seat, prepare_seats
from cells.council.sitting_state import SittingState
from cells.text import one_line
from colony import Context, Undeliverable

T = TypeVar("T")

_LAST_BELIEF_SHARE = 1 / 3
"""How much of its last belief a seat keeps. With none, a small model can be talked out of anything."""


async def convene(
    ctx: Context[Any], seats: Sequence[Seat], question: Question[T], budget: Budget | None = None
) -> Decision[T]:
    """Hold a sitting in this turn. After a restart it resumes from its last recorded call.

    A seat that fails is named in the decision, and raises nothing. Cancellation cancels every call.
    """
    budget = budget or Budget()
    return await _Sitting(SittingState(ctx, prepare_seats(seats), question, budget.tokens), budget).run()


class _Sitting:
    def __init__(self, state: SittingState, budget: Budget) -> None:
        self._state, self._budget = state, budget
        self._lookups: dict[str, dict[str, Lookup]] = {}
        self._last_input: dict[str, tuple[int, list[OtherSeatReason]]] = {}
        """What each seat saw at its last vote: the number of lines, and the other seats' reasons."""

    async def run(self) -> Decision[Any]:
        state, began = self._state, anyio.current_time()
        verdict, limit, claim, follow_up = None, "", None, ""
        with anyio.move_on_after(self._budget.seconds) as clock:
            limit = await self._deliberate()
            if (result := state.tally()).exit != "inconclusive":
                verdict, limit = await fill_in(state, str(result.choice))
                if state.question.explain and verdict is not None:
                    claim, follow_up = await explain(state, str(result.choice))
        if clock.cancelled_caught:
            limit = f"the sitting's {self._budget.seconds:.3g} seconds ran out"
            for seat in state.voters:
                if seat.name not in state.last:
                    state.note(Opinion(seat.name, 1, state.weight(seat), failure=limit))
            if (result := state.tally()).exit != "inconclusive" and state.question.kind.details is None:
                verdict = value_of(state, str(result.choice))
        result = state.tally()
        reason = (
            result.reason if verdict is not None or limit in result.reason else f"{limit}; {result.reason}"
        )
        exit = "inconclusive" if verdict is None else result.exit
        details = result.beliefs, claim, follow_up, state.opinions, state.evidence.all()
        return Decision(exit, verdict, reason, *details, state.tokens, anyio.current_time() - began)

    async def _deliberate(self) -> str:
        """Run the rounds. Return a description of the limit that stopped them, if one did."""
        state = self._state
        for number in range(1, self._budget.rounds + 1):
            if number > 1:
                model_seats = [x for x in state.voters if not x.judge]
                can_learn = len(model_seats) > 1 or any(x.tools for x in model_seats)
                if not (can_learn and any(state.last[x.name].beliefs for x in model_seats)):
                    break
                if len(model_seats) > 1:
                    await give_reasons(state, model_seats)
                state.evidence.share()
            seats = [x for x in state.voters if number == 1 or not x.judge]
            looked = await self._call_tools(seats, number) if number > 1 or state.question.look_first else {}
            if number == 1 or not state.is_spent:
                await self._vote(seats, number, looked)
            if state.tally().exit != "inconclusive":
                break
            if state.is_spent:
                return f"the sitting's {self._budget.tokens:,} tokens are spent"
        return ""

    async def _call_tools(self, seats: list[Seat], number: int) -> dict[str, list[str]]:
        """Let the seats call their tools, and return each seat's calls."""
        state = self._state
        made: dict[str, list[str]] = {seat.name: [] for seat in seats}
        seats = [seat for seat in seats if seat.tools and not seat.judge]
        for seat in seats if self._budget.looks else ():
            if seat.name not in self._lookups:
                try:
                    self._lookups[seat.name] = await lookups_of(state.ctx, seat.tools)
                except (Undeliverable, LookupFailed) as error:
                    self._lookups[seat.name] = {}
                    state.evidence.failing[f"of {seat.name}"] = one_line(str(error), 200)
        for _ in range(self._budget.looks):
            ballots = {
                x.name: state.ballot(x, number, task="look", offers=[y.offer for y in tools.values()])
                for x in seats
                if (tools := self._lookups[x.name]) and not state.is_spent
            }
            answers, asking = await state.ask(ballots), seats
            seats = []
            for seat in asking:
                answer = answers.get(seat.name, BallotAnswer())
                lookup = self._lookups[seat.name].get(answer.tool)
                if lookup and (call := await state.evidence.look_up(seat.name, lookup, answer.arguments)):
                    made[seat.name].append(call)
                    seats.append(seat)
        return made

    async def _vote(self, seats: list[Seat], number: int, looked: Mapping[str, list[str]]) -> None:
        state = self._state
        ballots, answers = (
            {seat.name: state.ballot(seat, number) for seat in seats},
            dict[str, BallotAnswer](),
        )
        for name, ballot in list(ballots.items()):
            seen, last = (len(ballot.lines) + len(ballot.found), ballot.others), state.last.get(name)
            if last and last.beliefs and seen == self._last_input.get(name):  # Same input, so the same vote.
                state.note(replace(last, round=number, looked=looked.get(name, [])))
                del ballots[name]
            self._last_input[name] = seen
        try:
            await state.ask(ballots, answers)
        finally:  # If the time runs out, the votes that have come still count.
            for seat in (x for x in seats if x.name in answers):
                answer, last = answers[seat.name], state.last.get(seat.name)
                opinion = Opinion(seat.name, number, state.weight(seat), looked=looked.get(seat.name, []))
                if answer.failure:
                    state.note(replace(opinion, failure=one_line(answer.failure, 200)))
                    continue
                beliefs = seat.skill.beliefs(
                    dict(zip(ballots[seat.name].options, answer.scores, strict=True))
                )
                if last and last.beliefs:
                    beliefs = {
                        x: y + _LAST_BELIEF_SHARE * (last.beliefs.get(x, 0) - y) for x, y in beliefs.items()
                    }
                state.note(replace(opinion, beliefs=beliefs))

"""One sitting: a blind round, then further rounds while the question is open and the budget lasts.

The seats move in step, and their results are taken in the order of the seats. So a turn that is run again
makes the same calls, and gets their recorded answers.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from cells.council.ballots import Cast, Heard
from cells.council.decision import Decision, Opinion
from cells.council.explaining import explain, fill_in, give_reasons, value_of
from cells.council.lookups import Lookup, LookupFailed, lookups_of
from cells.council.poll import Poll
from cells.council.question import Budget, Question
from cells.council.seats import Seat, seated
from cells.text import one_line
from colony import Context, Undeliverable

T = TypeVar("T")

_EARLIER = 1 / 3
"""How much of its last belief a seat keeps. With none, a small model can be talked out of anything."""


async def convene(
    ctx: Context[Any], seats: Sequence[Seat], question: Question[T], budget: Budget | None = None
) -> Decision[T]:
    """Hold a sitting in this turn. After a restart it goes on from its last recorded call.

    A seat that fails is named in the decision, and raises nothing. Cancellation cancels every call.
    """
    budget = budget or Budget()
    return await _Sitting(Poll(ctx, seated(seats), question, budget.tokens), budget).hold()


class _Sitting:
    def __init__(self, poll: Poll, budget: Budget) -> None:
        self._poll, self._budget = poll, budget
        self._lookups: dict[str, dict[str, Lookup]] = {}
        self._read: dict[str, tuple[int, list[Heard]]] = {}
        """How many lines each seat had at its last vote, and whose reasons."""

    async def hold(self) -> Decision[Any]:
        poll, began = self._poll, anyio.current_time()
        verdict, limit, claim, follow_up = None, "", None, ""
        with anyio.move_on_after(self._budget.seconds) as clock:
            limit = await self._deliberate()
            if (count := poll.tally()).exit != "inconclusive":
                verdict, limit = await fill_in(poll, str(count.choice))
                if poll.question.explain and verdict is not None:
                    claim, follow_up = await explain(poll, str(count.choice))
        if clock.cancelled_caught:
            limit = f"the sitting's {self._budget.seconds:.3g} seconds ran out"
            for seat in poll.voters:
                if seat.name not in poll.last:
                    poll.note(Opinion(seat.name, 1, poll.weight(seat), failure=limit))
            if (count := poll.tally()).exit != "inconclusive" and poll.question.kind.details is None:
                verdict = value_of(poll, str(count.choice))
        count = poll.tally()
        reason = count.reason if verdict is not None or limit in count.reason else f"{limit}; {count.reason}"
        exit = "inconclusive" if verdict is None else count.exit
        said = count.beliefs, claim, follow_up, poll.opinions, poll.evidence.all()
        return Decision(exit, verdict, reason, *said, poll.tokens, anyio.current_time() - began)

    async def _deliberate(self) -> str:
        """Return which limit ended it, if one did."""
        poll = self._poll
        for number in range(1, self._budget.rounds + 1):
            if number > 1:
                talkers = [x for x in poll.voters if not x.judge]
                can_learn = len(talkers) > 1 or any(x.tools for x in talkers)
                if not (can_learn and any(poll.last[x.name].beliefs for x in talkers)):
                    break
                if len(talkers) > 1:
                    await give_reasons(poll, talkers)
                poll.evidence.share()
            seats = [x for x in poll.voters if number == 1 or not x.judge]
            looked = await self._look(seats, number) if number > 1 or poll.question.look_first else {}
            if number == 1 or not poll.is_spent:
                await self._vote(seats, number, looked)
            if poll.tally().exit != "inconclusive":
                break
            if poll.is_spent:
                return f"the sitting's {self._budget.tokens:,} tokens are spent"
        return ""

    async def _look(self, seats: list[Seat], number: int) -> dict[str, list[str]]:
        """Return the calls that each seat has made."""
        poll = self._poll
        made: dict[str, list[str]] = {seat.name: [] for seat in seats}
        seats = [seat for seat in seats if seat.tools and not seat.judge]
        for seat in seats if self._budget.looks else ():
            if seat.name not in self._lookups:
                try:
                    self._lookups[seat.name] = await lookups_of(poll.ctx, seat.tools)
                except (Undeliverable, LookupFailed) as error:
                    self._lookups[seat.name] = {}
                    poll.evidence.failing[f"of {seat.name}"] = one_line(str(error), 200)
        for _ in range(self._budget.looks):
            ballots = {
                x.name: poll.ballot(x, number, task="look", offers=[y.offer for y in tools.values()])
                for x in seats
                if (tools := self._lookups[x.name]) and not poll.is_spent
            }
            casts, asking = await poll.ask(ballots), seats
            seats = []
            for seat in asking:
                cast = casts.get(seat.name, Cast())
                lookup = self._lookups[seat.name].get(cast.tool)
                if lookup and (call := await poll.evidence.look_up(seat.name, lookup, cast.arguments)):
                    made[seat.name].append(call)
                    seats.append(seat)
        return made

    async def _vote(self, seats: list[Seat], number: int, looked: Mapping[str, list[str]]) -> None:
        poll = self._poll
        ballots, casts = {seat.name: poll.ballot(seat, number) for seat in seats}, dict[str, Cast]()
        for name, ballot in list(ballots.items()):
            read, last = (len(ballot.lines) + len(ballot.found), ballot.others), poll.last.get(name)
            if last and last.beliefs and read == self._read.get(name):  # It would only say the same.
                poll.note(replace(last, round=number, looked=looked.get(name, [])))
                del ballots[name]
            self._read[name] = read
        try:
            await poll.ask(ballots, casts)
        finally:  # If the time runs out, the votes that have come still count.
            for seat in (x for x in seats if x.name in casts):
                cast, last = casts[seat.name], poll.last.get(seat.name)
                opinion = Opinion(seat.name, number, poll.weight(seat), looked=looked.get(seat.name, []))
                if cast.failure:
                    poll.note(replace(opinion, failure=one_line(cast.failure, 200)))
                    continue
                beliefs = seat.skill.beliefs(dict(zip(ballots[seat.name].options, cast.scores, strict=True)))
                if last and last.beliefs:
                    beliefs = {x: y + _EARLIER * (last.beliefs.get(x, 0) - y) for x, y in beliefs.items()}
                poll.note(replace(opinion, beliefs=beliefs))

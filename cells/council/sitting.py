"""One sitting: a blind round, then further rounds while the question is open and the budget lasts.

The seats move in step, and their results are taken in the order of the seats. So a turn that is run again
makes the same calls, and gets their recorded answers.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import anyio
from msgspec.structs import replace

from cells.council.ballots import NO_LINE, Ballot, Cast, Claim, Heard, Line
from cells.council.claims import claim_of, follow_up_of
from cells.council.decision import Decision, Opinion
from cells.council.evidence import Evidence
from cells.council.lookups import Lookup, LookupFailed, lookups_of
from cells.council.question import Budget, Question
from cells.council.seats import Seat, ask, seated
from cells.council.tally import Tally, tally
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
    return await _Sitting(ctx, seated(seats), question, budget or Budget()).hold()


class _Sitting(Generic[T]):
    def __init__(self, ctx: Context[Any], seats: list[Seat], question: Question[T], budget: Budget) -> None:
        self._ctx, self._seats, self._question, self._budget = ctx, seats, question, budget
        self._evidence = Evidence(question.lines(), question.most_lines)
        self._voters = [seat for seat in seats if seat.skill.weight > 0]
        self._opinions: list[Opinion] = []
        self._last = {
            x.name: Opinion(x.name, 1, 0.0, failure=one_line(x.skill.failure, 200))
            for x in seats
            if x.skill.failure
        }
        self._opinions += self._last.values()
        self._lookups: dict[str, dict[str, Lookup]] = {}
        self._read: dict[str, tuple[int, list[Heard]]] = {}
        """How many lines each seat had at its last vote, and whose reasons."""
        self._tokens = 0
        self._claim: Claim | None = None
        self._follow_up = ""

    async def hold(self) -> Decision[T]:
        began, verdict, limit = anyio.current_time(), None, ""
        with anyio.move_on_after(self._budget.seconds) as clock:
            limit = await self._deliberate()
            if (count := self._tally()).exit != "inconclusive":
                verdict, limit = await self._verdict(str(count.choice))
                if self._question.explain and verdict is not None:
                    await self._explain(str(count.choice))
        if clock.cancelled_caught:
            limit = f"the sitting's {self._budget.seconds:.3g} seconds ran out"
            for seat in self._voters:
                if seat.name not in self._last:
                    self._note(Opinion(seat.name, 1, self._weight(seat), failure=limit))
            if (count := self._tally()).exit != "inconclusive" and self._question.kind.details is None:
                verdict = self._value(str(count.choice), {})
        count = self._tally()
        reason = count.reason if verdict is not None or limit in count.reason else f"{limit}; {count.reason}"
        exit = "inconclusive" if verdict is None else count.exit
        said = count.beliefs, self._claim, self._follow_up, self._opinions, self._evidence.all()
        return Decision(exit, verdict, reason, *said, self._tokens, anyio.current_time() - began)

    async def _deliberate(self) -> str:
        """Return which limit ended it, if one did."""
        for number in range(1, self._budget.rounds + 1):
            if number > 1:
                talkers = [x for x in self._voters if not x.judge]
                can_learn = len(talkers) > 1 or any(x.tools for x in talkers)
                if not (can_learn and any(self._last[x.name].beliefs for x in talkers)):
                    break
                if len(talkers) > 1:
                    await self._give_reasons(talkers)
                self._evidence.share()
            seats = [x for x in self._voters if number == 1 or not x.judge]
            looked = await self._look(seats, number) if number > 1 or self._question.look_first else {}
            if number == 1 or not self._is_spent:
                await self._vote(seats, number, looked)
            if self._tally().exit != "inconclusive":
                break
            if self._is_spent:
                return f"the sitting's {self._budget.tokens:,} tokens are spent"
        return ""

    async def _look(self, seats: list[Seat], number: int) -> dict[str, list[str]]:
        """Return the calls that each seat has made."""
        made: dict[str, list[str]] = {seat.name: [] for seat in seats}
        seats = [seat for seat in seats if seat.tools and not seat.judge]
        for seat in seats if self._budget.looks else ():
            if seat.name not in self._lookups:
                try:
                    self._lookups[seat.name] = await lookups_of(self._ctx, seat.tools)
                except (Undeliverable, LookupFailed) as error:
                    self._lookups[seat.name] = {}
                    made[seat.name].append(f"its tools failed: {one_line(str(error), 200)}")
        for _ in range(self._budget.looks):
            ballots = {
                x.name: self._ballot(x, number, task="look", offers=[y.offer for y in tools.values()])
                for x in seats
                if (tools := self._lookups[x.name]) and not self._is_spent
            }
            casts, asking = await self._ask(ballots), seats
            seats = []
            for seat in asking:
                cast = casts.get(seat.name, Cast())
                lookup = self._lookups[seat.name].get(cast.tool)
                if lookup and (call := await self._evidence.look_up(seat.name, lookup, cast.arguments)):
                    made[seat.name].append(call)
                    seats.append(seat)
        return made

    async def _vote(self, seats: list[Seat], number: int, looked: Mapping[str, list[str]]) -> None:
        ballots, casts = {seat.name: self._ballot(seat, number) for seat in seats}, dict[str, Cast]()
        for name, ballot in list(ballots.items()):
            read, last = (len(ballot.lines) + len(ballot.found), ballot.others), self._last.get(name)
            if last and last.beliefs and read == self._read.get(name):  # It would only say the same.
                self._note(replace(last, round=number, looked=looked.get(name, [])))
                del ballots[name]
            self._read[name] = read
        try:
            await self._ask(ballots, casts)
        finally:  # If the time runs out, the votes that have come still count.
            for seat in (x for x in seats if x.name in casts):
                cast, last = casts[seat.name], self._last.get(seat.name)
                opinion = Opinion(seat.name, number, self._weight(seat), looked=looked.get(seat.name, []))
                if cast.failure:
                    self._note(replace(opinion, failure=one_line(cast.failure, 200)))
                    continue
                beliefs = seat.skill.beliefs(dict(zip(ballots[seat.name].options, cast.scores, strict=True)))
                if last and last.beliefs:
                    beliefs = {x: y + _EARLIER * (last.beliefs.get(x, 0) - y) for x, y in beliefs.items()}
                self._note(replace(opinion, beliefs=beliefs))

    async def _give_reasons(self, seats: list[Seat]) -> None:
        ballots = {
            x.name: self._ballot(x, last.round, task="explain", choice=last.choice)
            for x in seats
            if (last := self._last[x.name]).choice and self._can_explain(x, last.choice)
        }
        for name, cast in (await self._ask(ballots)).items():
            self._add_claim(name, claim_of(cast, ballots[name]))

    async def _verdict(self, choice: str) -> tuple[T | None, str]:
        """Return the verdict as a value of its type, or else why there is none."""
        if (schema := self._question.kind.details) is None:
            return self._value(choice, {}), ""
        why = "no seat could fill in the verdict"
        for seat in self._speakers(choice):
            ballot = self._ballot(seat, self._round, task="explain", choice=choice, details=schema)
            cast = (await self._ask({seat.name: ballot}))[seat.name]
            try:
                if not cast.failure:
                    return self._value(choice, cast.details), ""
                why = f"{seat.name} could not fill in the verdict: {one_line(cast.failure, 200)}"
            except ValueError as error:
                why = f"{seat.name} could not fill in the verdict: {one_line(str(error), 200)}"
            if self._is_spent:
                break
        return None, why

    async def _explain(self, choice: str) -> None:
        """Ask the seats in turn, until one gives a reason that passes the checks."""
        asked: set[tuple[str, str]] = set()
        for seat in self._speakers(choice):
            if self._claim or self._is_spent:
                return
            if (seat.source, seat.brief) in asked or not self._can_explain(seat, choice):
                continue
            asked.add((seat.source, seat.brief))
            follow_up = self._question.follow_up
            ballot = self._ballot(seat, self._round, task="explain", choice=choice, follow_up=follow_up)
            if ballot.lettered and not seat.skill.weight:  # It would talk about any of the lines.
                ballot = ballot.with_only(choice)
            cast = (await self._ask({seat.name: ballot}))[seat.name]
            self._claim = claim_of(cast, ballot)
            self._follow_up = follow_up_of(cast, ballot, self._claim) or self._follow_up
            if self._claim and (last := self._last.get(seat.name)) and last.choice == choice:
                self._add_claim(seat.name, self._claim)

    def _speakers(self, choice: str) -> list[Seat]:
        """Those that hold the choice come first, by weight. A seat with no say may explain too."""
        self._evidence.share()

        def rank(seat: Seat) -> tuple[bool, float]:
            last = self._last.get(seat.name)
            return (
                (last.choice == choice, last.weight * last.beliefs[last.choice or ""])
                if last
                else (False, 1e9)
            )

        able = [
            x for x in self._seats if not x.judge and (x.name not in self._last or self._last[x.name].beliefs)
        ]
        return sorted(able, key=rank, reverse=True)

    def _can_explain(self, seat: Seat, choice: str) -> bool:
        is_no_line = self._question.kind.is_line and choice == NO_LINE
        return bool(self._evidence.shared or self._evidence.found_by(seat.name)) and not is_no_line

    def _ballot(self, seat: Seat, number: int, **more: Any) -> Ballot:
        earlier = {x.seat: x for x in self._opinions if x.round < number and x.seat != seat.name}
        # A bare vote is not passed on: a model would follow it, and the agreement would prove nothing.
        others = [Heard(x.seat, x.choice, x.claim.text) for x in earlier.values() if x.choice and x.claim]
        evidence = self._evidence
        own = {"brief": seat.brief, "others": others, "looked": evidence.calls_by(seat.name)}
        return self._question.ballot(
            seat.name, number, evidence.shared, evidence.found_by(seat.name), **own, **more
        )

    async def _ask(
        self, ballots: Mapping[str, Ballot], casts: dict[str, Cast] | None = None
    ) -> dict[str, Cast]:
        came = {} if casts is None else casts

        async def ask_one(seat: Seat) -> None:
            came[seat.name] = await ask(self._ctx, seat, ballots[seat.name])
            self._tokens += min(max(came[seat.name].tokens, 0), self._budget.tokens)

        async with anyio.create_task_group() as tasks:
            for seat in self._seats:
                if seat.name in ballots:
                    tasks.start_soon(ask_one, seat)
        return came

    def _note(self, opinion: Opinion) -> None:
        self._opinions.append(opinion)
        self._last[opinion.seat] = opinion

    def _add_claim(self, name: str, claim: Claim | None) -> None:
        place = self._opinions.index(self._last[name])
        self._opinions[place] = self._last[name] = replace(self._last[name], claim=claim)

    def _weight(self, seat: Seat) -> float:
        """Seats on one examined model share its weight, since they make the same mistakes."""
        sharing = Counter(x.source for x in self._voters if x.skill.asked)
        return seat.skill.weight / (sharing[seat.source] if seat.skill.asked else 1)

    def _tally(self) -> Tally:
        question = self._question
        all_clear = None if question.all_clear is None else question.kind.option_of(question.all_clear)
        count = tally(list(self._last.values()), question.sure, all_clear)
        no_line = question.kind.is_line and count.choice == NO_LINE
        return count._replace(exit="inconclusive") if no_line else count

    def _value(self, choice: str, details: dict[str, Any]) -> Any:
        if self._question.kind.is_line:
            lines: list[Line] = self._evidence.all()
            return lines[self._question.options(lines).index(choice)]
        return self._question.kind.value(choice, details)

    @property
    def _round(self) -> int:
        return max((x.round for x in self._opinions), default=1)

    @property
    def _is_spent(self) -> bool:
        return self._tokens >= self._budget.tokens

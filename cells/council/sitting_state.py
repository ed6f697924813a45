"""A sitting's state: the votes and tokens so far. Every request to a seat goes through it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import anyio
from msgspec.structs import replace

from cells.council.ballots import NO_LINE, Ballot, BallotAnswer, Claim, OtherSeatReason
from cells.council.decision import Opinion
from cells.council.evidence import Evidence
from cells.council.question import Question
from cells.council.seats import Seat, ask
from cells.council.tally import Tally, tally
from cells.text import one_line
from colony import Context


class SittingState:
    def __init__(
        self, ctx: Context[Any], seats: list[Seat], question: Question[Any], max_tokens: int
    ) -> None:
        self.ctx, self.seats, self.question, self._max_tokens = ctx, seats, question, max_tokens
        self.evidence = Evidence(question.lines(), question.most_lines)
        self.voters = [seat for seat in seats if seat.skill.weight > 0]
        self.opinions: list[Opinion] = []
        self.last: dict[str, Opinion] = {}
        self.tokens = 0
        for seat in seats:
            if seat.skill.failure:
                self.note(Opinion(seat.name, 1, 0.0, failure=one_line(seat.skill.failure, 200)))

    @property
    def round(self) -> int:
        return max((each.round for each in self.opinions), default=1)

    @property
    def is_spent(self) -> bool:
        return self.tokens >= self._max_tokens

    def ballot(self, seat: Seat, round_number: int, **more: Any) -> Ballot:
        earlier = {x.seat: x for x in self.opinions if x.round < round_number and x.seat != seat.name}
        # A vote with no reason is not shared: a model would follow it, and the agreement would prove nothing.
        others = [
            OtherSeatReason(x.seat, x.choice, x.claim.text) for x in earlier.values() if x.choice and x.claim
        ]
        own = {"brief": seat.brief, "others": others, "looked": self.evidence.calls_by(seat.name)}
        shared, found = self.evidence.shared, self.evidence.found_by(seat.name)
        return self.question.ballot(seat.name, round_number, shared, found, think=seat.think, **own, **more)

    async def ask(
        self, ballots: Mapping[str, Ballot], answers: dict[str, BallotAnswer] | None = None
    ) -> dict[str, BallotAnswer]:
        """Ask the seats concurrently. If this is cancelled, `answers` has those that had arrived."""
        received = {} if answers is None else answers

        async def ask_one(seat: Seat) -> None:
            received[seat.name] = await ask(self.ctx, seat, ballots[seat.name])
            self.tokens += min(max(received[seat.name].tokens, 0), self._max_tokens)

        async with anyio.create_task_group() as tasks:
            for seat in self.seats:
                if seat.name in ballots:
                    tasks.start_soon(ask_one, seat)
        return received

    def note(self, opinion: Opinion) -> None:
        self.opinions.append(opinion)
        self.last[opinion.seat] = opinion

    def add_claim(self, seat: str, claim: Claim | None) -> None:
        place = self.opinions.index(self.last[seat])
        self.opinions[place] = self.last[seat] = replace(self.last[seat], claim=claim)

    def weight(self, seat: Seat) -> float:
        """Seats on one examined model share its weight, since they make the same mistakes."""
        sharing = Counter(x.source for x in self.voters if x.skill.asked)
        return seat.skill.weight / (sharing[seat.source] if seat.skill.asked else 1)

    def tally(self) -> Tally:
        question = self.question
        all_clear = None if question.all_clear is None else question.kind.option_of(question.all_clear)
        result = tally(list(self.last.values()), question.sure, all_clear)
        failed = "".join(f"; the tool {name} failed: {why}" for name, why in self.evidence.failing.items())
        is_undecided = self.is_no_line(result.choice) or (failed and result.exit == "nothing_wrong")
        return result._replace(
            exit="inconclusive" if is_undecided else result.exit, reason=result.reason + failed
        )

    def is_no_line(self, choice: str | None) -> bool:
        return self.question.kind.is_line and choice == NO_LINE

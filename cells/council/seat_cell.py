"""A seat as a cell of its own, so that it can run on the machine that has its model."""

from cells.council.ballots import Ballot, BallotAnswer
from cells.council.model_voter import Voter
from colony import Cell, Context, Supervision, handler
from colony.llm import ModelSpec

TOKENS_PER_SEAT = 2048

SITTING_SUPERVISION = Supervision(bugs=(Exception,), stuck_after=3900, timeout=86400)
"""A sitting times out within an hour, and records a model's failure as a failed vote instead of raising.
The first download of a model can take longer."""


def spec_for(model: str | ModelSpec, seats: int) -> ModelSpec:
    return ModelSpec(model, seats, TOKENS_PER_SEAT) if isinstance(model, str) else model


class SeatCell(Cell):
    """Votes for a council that names it as a seat."""

    model: str | ModelSpec

    supervision = SITTING_SUPERVISION

    def models(self) -> list[ModelSpec]:
        return [spec_for(self.model, 1)]

    @handler
    async def vote(self, ballot: Ballot, ctx: Context[None]) -> BallotAnswer:
        if not (ballot.question and ballot.options):
            return BallotAnswer(
                failure="the ballot has no question; the council may run an older version of colony"
            )
        return await Voter(ctx.model(self.models()[0]), ballot).answer()

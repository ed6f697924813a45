"""A seat as a cell of its own, so that it can live beside its model on another machine."""

from cells.watch.council.ballots import Ballot, Cast, failure
from cells.watch.council.roles import ROLES
from cells.watch.supervision import SITTING
from colony import Cell, Context, Started, State, handler
from colony.llm import Model, ModelSpec

_TOKENS_A_SEAT = 2048


def spec_for(model: str | ModelSpec, seats: int) -> ModelSpec:
    return ModelSpec(model, seats, _TOKENS_A_SEAT) if isinstance(model, str) else model


async def cast_with(model: Model, scores: list[float], ballot: Ballot) -> Cast:
    from cells.watch.council.voting import (
        Voting,
    )  # It brings pydantic, which a watch with no model does without.

    return await Voting(ballot, model, scores).cast()


class Scales(State):
    yardsticks: dict[str, list[float]] = {}


class SeatCell(Cell):
    """Votes for a council that names it as a seat."""

    model: str | ModelSpec

    supervision = SITTING

    def models(self) -> list[ModelSpec]:
        return [spec_for(self.model, 1)]

    @handler
    async def vote(self, ballot: Ballot, ctx: Context[Scales]) -> Cast:
        if ballot.role not in ROLES or not ballot.lines:
            return Cast(failure(ballot, f"a ballot needs lines and one of the roles {', '.join(ROLES)}"))
        scores = ctx.state.yardsticks.setdefault(ballot.role, [])
        return await cast_with(ctx.model(self.models()[0]), scores, ballot)

    @handler
    async def _started(self, _: Started, ctx: Context[Scales]) -> None:
        ctx.state.yardsticks = {}

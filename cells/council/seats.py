"""A council's seats, and how to send a ballot to each kind."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from cells.council.ballots import Ballot, BallotAnswer, Line
from cells.council.model_voter import Voter
from cells.council.seat_cell import SeatCell, spec_for
from cells.council.skill import Skill
from cells.text import cause
from colony import Context, Undeliverable
from colony.llm import ModelSpec

if TYPE_CHECKING:
    from cells.council.seat_tools import AnyTool

MAX_SEATS = 16
_HUGE = 1e9

Judge = Callable[[Sequence[Line]], Awaitable[Mapping[str, float]]]


@dataclass(frozen=True)
class Seat:
    """One voter in a council. It has exactly one of `model`, `cell` and `judge`."""

    brief: str = ""
    """Who it is and what it attends to, as in "You are the treasurer."."""
    model: str | ModelSpec | None = None
    tools: Sequence["AnyTool"] = ()
    """Functions that only read, or the paths of cells that have tools."""
    _: KW_ONLY
    name: str = ""
    cell: str | None = None
    """The path of a `seat` cell, or of a `remote` cell that forwards to one."""
    judge: Judge | None = None
    """Code that votes: it takes the evidence, and gives the probability of each option."""
    skill: Skill = field(default_factory=Skill)
    think: int = 0
    """The most tokens that its model may think before each vote. It does not think in an exam."""

    def __post_init__(self) -> None:
        if sum(x is not None for x in (self.model, self.cell, self.judge)) != 1:
            raise ValueError("a seat needs one of a model, a cell and a judge")
        if isinstance(self.tools, str) or callable(self.tools):
            raise TypeError(f"tools is the one tool {self.tools!r:.80}; pass a list")

    @property
    def source(self) -> str:
        """Seats with the same source have the same model behind them."""
        if isinstance(self.model, ModelSpec):
            return f"{self.model.name} at {self.model.endpoint}" if self.model.endpoint else self.model.name
        return self.model or self.cell or self.name


def prepare_seats(seats: Sequence[Seat]) -> list[Seat]:
    """Name each seat, and turn each model name into a `ModelSpec` with one lane per seat that uses it."""
    most = MAX_SEATS + 1  # The watch adds a seat of its own to those in its params.
    if not 1 <= len(seats) <= most:
        raise ValueError(f"a council has 1 to {most} seats, not {len(seats)}")
    named = [replace(seat, name=seat.name or f"seat {place}") for place, seat in enumerate(seats, 1)]
    if len({seat.name for seat in named}) < len(named):
        raise ValueError("two seats have the same name")
    return [
        replace(x, model=spec_for(x.model, sum(y.model == x.model for y in named))) if x.model else x
        for x in named
    ]


async def ask(ctx: Context[Any], seat: Seat, ballot: Ballot) -> BallotAnswer:
    """If the seat fails or its scores are invalid, the answer has a `failure`."""
    try:
        if seat.judge:
            answer = await _ask_judge(seat.judge, ballot)
        elif isinstance(seat.model, ModelSpec):
            answer = await Voter(ctx.model(seat.model), ballot).answer()
        else:
            answer = await ctx.ask(str(seat.cell), SeatCell.vote, ballot)
    except Undeliverable as error:
        return BallotAnswer(failure=str(error))
    scores = answer.scores
    usable = len(scores) == len(ballot.options) and all(x < _HUGE for x in scores) and max(scores) > -_HUGE
    if ballot.task == "vote" and not (answer.failure or usable):
        return BallotAnswer(answer.tokens, "the model gave no usable answer")
    return answer


async def _ask_judge(judge: Judge, ballot: Ballot) -> BallotAnswer:
    try:
        probabilities = await judge([*ballot.lines, *ballot.found])
        if unknown := [option for option in probabilities if option not in ballot.options]:
            return BallotAnswer(
                failure=f"the judge gave {unknown[0]!r:.80}; the options are {ballot.options}"
            )
        return BallotAnswer(
            scores=[math.log(probabilities[x]) if probabilities.get(x) else -math.inf for x in ballot.options]
        )
    except Exception as error:  # The other seats may still settle the question.
        return BallotAnswer(failure=cause(error))

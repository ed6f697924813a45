"""A council as a cell, for a colony.toml. It asks one fixed question about each `Matter` that it gets."""

from dataclasses import replace
from typing import Annotated

from msgspec import Meta, Struct

from cells.council.ballots import Example
from cells.council.decision import Decision
from cells.council.exam import Exam, examined
from cells.council.question import MAX_LINE_CHARACTERS, MAX_LINES, MAX_ROUNDS, Budget, Question
from cells.council.seat_cell import SITTING_SUPERVISION
from cells.council.seats import MAX_SEATS, Seat, prepare_seats
from cells.council.sitting import convene
from cells.council.skill import Skill
from colony import Cell, Context, Message, Started, State, handler, seconds
from colony.llm import ModelSpec

Text = Annotated[str, Meta(max_length=MAX_LINE_CHARACTERS)]


class Matter(Message):
    """Something for a council to decide."""

    subject: Text = ""
    evidence: Annotated[list[Text], Meta(max_length=MAX_LINES)] = []


class Decided(Message):
    """A council's decision on a matter."""

    subject: str
    decision: Decision[str]


class SeatParams(Struct, frozen=True, forbid_unknown_fields=True):
    brief: Text = ""
    name: str = ""
    model: str | ModelSpec | None = None
    """None means the council's model."""
    cell: str | None = None
    tools: Annotated[list[str], Meta(max_length=16)] = []
    """The paths of cells that have tools, such as a `files` cell."""


class Skills(State):
    by_source: dict[str, Skill] = {}


class Council(Cell):
    """Has several seats answer one question about each matter, within a budget."""

    question: Text
    verdict: list[str]
    seats: Annotated[list[SeatParams], Meta(min_length=1, max_length=MAX_SEATS)]
    model: str | ModelSpec | None = None
    all_clear: str | None = None
    sure: float = 0.6
    examples: list[Example] = []
    exam: list[Example] = []
    rounds: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)] = 2
    looks: int = 2
    tokens: int = 20_000
    time: str = "10m"

    emits = (Decided,)
    supervision = SITTING_SUPERVISION

    def __post_init__(self) -> None:
        if self._budget().seconds > 3600:
            raise ValueError("time may be at most 1h")
        self._seats()
        self._question(Matter())
        if self.exam:
            Exam(self._question(Matter()), self.exam)

    def models(self) -> list[ModelSpec]:
        return list(dict.fromkeys(seat.model for seat in self._seats() if isinstance(seat.model, ModelSpec)))

    def addressees(self) -> list[str]:
        return [path for seat in self.seats for path in (seat.cell, *seat.tools) if path]

    @handler
    async def decide(self, matter: Matter, ctx: Context[Skills]) -> Decision[str]:
        """Reply with the decision, and emit it if the cell has an outgoing edge."""
        question = self._question(matter)
        decision = await convene(ctx, await self._examined(ctx), question, self._budget())
        if any(edge.source == ctx.path for edge in (await ctx.graph()).edges):
            ctx.emit(
                Decided(matter.subject, decision),
                hop={"exit": decision.exit, "verdict": decision.verdict or ""},
            )
        return decision

    @handler
    async def _started(self, _: Started, ctx: Context[Skills]) -> None:
        ctx.state.by_source = {}

    async def _examined(self, ctx: Context[Skills]) -> list[Seat]:
        seats, known = self._seats(), ctx.state.by_source
        if not self.exam:
            return seats
        exam, new = Exam(self._question(Matter()), self.exam), [x for x in seats if x.source not in known]
        results = (
            {x.source: x.skill for x in await examined(ctx, new, exam, timeout=seconds(self.time))}
            if new
            else {}
        )
        known |= {source: skill for source, skill in results.items() if not skill.failure}
        return [replace(seat, skill=(known | results)[seat.source]) for seat in seats]

    def _seats(self) -> list[Seat]:
        return prepare_seats(
            [
                Seat(x.brief, x.model or (None if x.cell else self.model), x.tools, name=x.name, cell=x.cell)
                for x in self.seats
            ]
        )

    def _question(self, matter: Matter) -> Question[str]:
        return Question(
            self.question,
            self.verdict,
            matter.evidence,
            subject=matter.subject,
            all_clear=self.all_clear,
            sure=self.sure,
            examples=self.examples,
        )

    def _budget(self) -> Budget:
        return Budget(self.rounds, self.tokens, seconds(self.time), self.looks)

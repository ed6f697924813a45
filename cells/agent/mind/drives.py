"""The layer of a mind that proposes actions. It has no tools, and its output goes only to the ego."""

from typing import Annotated

from msgspec import Meta, field

from cells.agent.memory.cell import Recall
from cells.agent.memory.terms import term_overlap, terms
from cells.agent.messages import Percept
from cells.agent.mind.memory_view import MemoryView
from cells.agent.mind.prompts import remembered, user
from cells.agent.mind.thinker import THINKING_SUPERVISION, CannotThink, think
from cells.agent.params import duration
from cells.agent.periodic import Round, resume
from cells.text import one_line
from colony import Cell, Context, Started, State, handler
from colony.llm import ChatMessage

_MAX_PROPOSALS = 12
_SAME_PROPOSAL_OVERLAP = 0.8
_PROMPT = "You are one drive of an agent. Propose, in one sentence, the next small thing that it should do."

Name = Annotated[str, Meta(min_length=1, max_length=40)]
Want = Annotated[str, Meta(min_length=1, max_length=500)]


class DrivesState(State):
    last: float | None = None
    rounds: int = 0
    proposed: list[str] = []
    latest: list[str] = []
    """The last three that were made from trusted threads alone. Only these are shown to the model."""


class Drives(Cell):
    """Proposes what the ego might do, one drive at a time."""

    wants: Annotated[dict[Name, Want], Meta(max_length=16)] = field(default_factory=dict)
    every: str = "4h"
    thinker: str = "thinker"
    memory: str = "memory"

    emits = (Percept,)
    supervision = THINKING_SUPERVISION

    def __post_init__(self) -> None:
        duration("every", self.every)

    @handler
    async def _started(self, _: Started, ctx: Context[DrivesState]) -> None:
        ctx.state.last = resume(ctx, ctx.state.last, duration("every", self.every))

    @handler
    async def _propose(self, _: Round, ctx: Context[DrivesState]) -> None:
        if not self.wants:
            ctx.unschedule("round")
            return
        state = ctx.state
        state.last, state.rounds = ctx.now(), state.rounds + 1
        name, want = list(self.wants.items())[(state.rounds - 1) % len(self.wants)]
        found = await MemoryView(ctx, self.memory, trusted=True).recall(Recall(limit=6))
        known = remembered(found.threads, found.now) or "- nothing yet"
        before = "".join(f"\n- {proposal}" for proposal in state.latest)
        already = f"\nAlready proposed:{before}" if before else ""
        asked = f"The agent remembers:\n{known}{already}\nYou want: {want}"
        try:
            said = await think(ctx, self.thinker, [ChatMessage("system", _PROMPT), user(asked)], 60)
        except CannotThink:  # The thinker tells the operator, and the next round tries again.
            return
        proposal = one_line(said, 300)
        if proposal and all(
            term_overlap(terms(proposal), terms(other)) < _SAME_PROPOSAL_OVERLAP for other in state.proposed
        ):
            ctx.emit(Percept(f"Your {name} proposes", proposal))
        state.proposed = [*state.proposed[1 - _MAX_PROPOSALS :], proposal]
        state.latest = [*state.latest[-2:], proposal]

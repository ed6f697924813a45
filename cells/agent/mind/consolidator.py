"""The layer of a mind that works in the background, and sums up what the ego has done."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from cells.agent.memory.cell import Recall
from cells.agent.memory.ranking import best
from cells.agent.memory.terms import terms
from cells.agent.memory.threads import Thread
from cells.agent.mind.memory_view import MemoryView
from cells.agent.mind.prompts import user
from cells.agent.mind.thinker import THINKING_SUPERVISION, CannotThink, think
from cells.agent.mind.tool_schemas import record, text
from cells.agent.params import duration
from cells.agent.periodic import Round, resume
from colony import Cell, Context, Started, State, handler
from colony.llm import ChatMessage

_GROUPS_PER_PASS = 3
_LARGEST_GROUP = 5
_PROMPT = 'Sum up these notes in one. Keep names and numbers. Answer as JSON: {"topic": ..., "summary": ...}'
_SCHEMA = record(topic=text(60), summary=text(400))


class Summary(Struct, frozen=True):
    topic: str
    summary: str


class ConsolidatorState(State):
    last: float | None = None


def groups_of(threads: Sequence[Thread], before: float) -> list[list[Thread]]:
    """Group older episodes by topic, oldest first. Trusted and untrusted ones never share a group."""
    left = sorted((x for x in threads if x.kind == "episode" and x.renewed <= before), key=lambda x: x.number)
    groups: list[list[Thread]] = []
    while left and len(groups) < _GROUPS_PER_PASS:
        first = left.pop(0)
        near = [
            x for x in left if x.trusted == first.trusted and len(terms(x.topic) & terms(first.topic)) >= 2
        ]
        if related := best(f"{first.topic} {first.text}", near, _LARGEST_GROUP - 1):
            groups.append([first, *related])
            left = [thread for thread in left if thread not in related]
    return groups


def is_grounded(summary: str, group: Sequence[Thread]) -> bool:
    """A summary must add no new number, and at least half of its words must come from the notes."""
    said, known = terms(summary), frozenset[str]().union(*(thread.terms for thread in group))
    invented = said - known
    return bool(said) and 2 * len(invented) <= len(said) and not any(word.isdigit() for word in invented)


class Consolidator(Cell):
    """Sums up an agent's older episodes, which then go to the archive whole."""

    every: str = "6h"
    thinker: str = "thinker"
    memory: str = "memory"

    supervision = THINKING_SUPERVISION

    def __post_init__(self) -> None:
        duration("every", self.every)

    @handler
    async def _started(self, _: Started, ctx: Context[ConsolidatorState]) -> None:
        ctx.state.last = resume(ctx, ctx.state.last, duration("every", self.every))

    @handler
    async def _consolidate(self, _: Round, ctx: Context[ConsolidatorState]) -> None:
        ctx.state.last, period = ctx.now(), duration("every", self.every)
        found = await MemoryView(ctx, self.memory, trusted=False).recall(Recall(limit=1000))
        for group in groups_of(found.threads, found.now - period):
            notes = "\n".join(f"- {thread.topic}: {thread.text}" for thread in group)
            try:
                said = await think(
                    ctx, self.thinker, [ChatMessage("system", _PROMPT), user(notes)], 500, _SCHEMA
                )
                summed_up = msgspec.json.decode(said, type=Summary)
            except (CannotThink, msgspec.DecodeError):  # The episodes stay, and the next pass tries again.
                return
            ctx.score("grounded", grounded := is_grounded(summed_up.summary, group))
            if grounded:
                view = MemoryView(ctx, self.memory, trusted=all(thread.trusted for thread in group))
                numbers, sources = tuple(x.number for x in group), [y for x in group for y in x.sources]
                await view.remember(summed_up.topic, summed_up.summary, "summary", numbers, sources)

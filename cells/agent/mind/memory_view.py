"""A mind's only access to its memory and history, which keeps trusted and untrusted text apart.

A model repeats what it reads, so whatever it writes after reading untrusted text is untrusted too. A
trusted view reads only what trusted views wrote. An untrusted view reads everything, but changes nothing
that is trusted.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from cells.agent.memory.cell import Memory, Recall, RecalledThreads, Remember
from cells.agent.memory.threads import Source
from cells.agent.mind.provenance import merged
from cells.agent.mind.state import EgoState, TrustedHistory
from colony import Context


class MemoryView(NamedTuple):
    ctx: Context[Any]
    memory: str
    trusted: bool

    async def recall(self, request: Recall) -> RecalledThreads:
        if self.trusted:
            request = replace(request, only="trusted")
        elif request.only != "untrusted":
            request = replace(request, renew=False)
        return await self.ctx.ask(self.memory, Memory.recall, request)

    async def remember(
        self,
        topic: str,
        text: str,
        kind: Literal["note", "episode", "summary"] = "note",
        replaces: tuple[int, ...] = (),
        sources: Iterable[Source] = (),
    ) -> None:
        note = Remember(topic, text, kind, list(replaces), self.trusted, merged(sources))
        await self.ctx.ask(self.memory, Memory.remember, note)

    def reads(self, state: EgoState) -> EgoState | TrustedHistory:
        return state.trusted if self.trusted else state

    def writes(self, state: EgoState) -> list[EgoState | TrustedHistory]:
        return [state, state.trusted] if self.trusted else [state]

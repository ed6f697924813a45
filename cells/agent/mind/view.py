"""The one way for a layer of a mind to read and write what outlasts a turn.

A model repeats what it reads, so whatever it writes after reading a stranger's text is untrusted too. A
trusted view reads only what trusted views wrote. An untrusted one reads everything, and changes none of that.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from cells.agent.memory.cell import Memory, Recall, Recalled, Remember
from cells.agent.memory.threads import Source
from cells.agent.mind.sources import merged
from cells.agent.mind.state import Past, Self
from colony import Context


class View(NamedTuple):
    ctx: Context[Any]
    memory: str
    trusted: bool

    async def recall(self, wish: Recall) -> Recalled:
        if self.trusted:
            wish = replace(wish, only="trusted")
        elif wish.only != "untrusted":
            wish = replace(wish, renew=False)
        return await self.ctx.ask(self.memory, Memory.recall, wish)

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

    def reads(self, me: Self) -> Self | Past:
        return me.trusted if self.trusted else me

    def writes(self, me: Self) -> list[Self | Past]:
        return [me, me.trusted] if self.trusted else [me]

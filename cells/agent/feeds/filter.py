"""The news filter cell: passes selected feed items on to a mind."""

from random import Random
from typing import Annotated

from msgspec import Meta

from cells.agent.feeds.messages import News
from cells.agent.feeds.selection import format_picks, select_items
from cells.agent.memory.cell import Memory, Recall
from cells.agent.messages import Percept
from colony import Cell, Context, handler


class NewsFilter(Cell):
    """Passes the news that matches an agent's live threads, and a few items at random."""

    max_matches: Annotated[int, Meta(ge=1, le=12)] = 8
    random: Annotated[int, Meta(ge=0, le=5)] = 3
    memory: str = "memory"

    emits = (Percept,)

    @handler
    async def news(self, news: News, ctx: Context[None]) -> None:
        found = await ctx.ask(self.memory, Memory.recall, Recall(limit=1000))
        picks, crowded_out = select_items(
            news.items, found.threads, self.max_matches, self.random, Random(ctx.envelope.id)
        )
        if picks:
            ctx.emit(Percept("News", format_picks(news, picks, crowded_out, found.now), foreign=True))

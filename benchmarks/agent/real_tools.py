"""A real model answers through the tool loop: `python -m benchmarks.agent.real_tools [MODEL]`.

Each fact is drawn at random and is in no message, so only a tool can have given it.
"""

import sys
from random import SystemRandom

import anyio
from pydantic import BaseModel, Field

from cells.models import DEMO_MODEL
from colony import Cell, Context, Message, handler, open_colony
from colony.llm import ChatMessage, ModelSpec
from colony.tools import BudgetSpent, ToolError, run_tools

CITIES = dict(zip((5521, 8730), SystemRandom().sample(["Riga", "Porto", "Bergen", "Turin"], 2), strict=True))
BRIEF = ChatMessage("system", "You work for a shop. Use a tool to look things up, and then answer.")


def parcel_status(order: int) -> str:
    """Say where the parcel of an order is."""
    if order not in CITIES:
        raise ToolError(f"there is no order {order}")
    return f"The parcel is in {CITIES[order]}."


def opening_hours() -> str:
    """Say when the shop is open."""
    return "From 9 to 17."


class Location(BaseModel):
    city: str = Field(max_length=30)


class Where(Message):
    order: int
    typed: bool


class Clerk(Cell):
    model: str

    @handler
    async def where(self, where: Where, ctx: Context[None]) -> bool:
        said = [BRIEF, ChatMessage("user", f"Where is the parcel of order {where.order}?")]
        spec, tools = ModelSpec(self.model, lanes=1), [parcel_status, opening_hours]
        answer: type[object] = Location if where.typed else str
        try:
            done = await run_tools(ctx, spec, said, tools, answer, max_tokens=80, lane="clerk")
        except BudgetSpent as error:
            print(error, flush=True)
            return False
        used = [f"{result.tool}({result.arguments}): {result.text}" for result in done.results]
        print(f"{done.value!r}\n  {done.calls} calls, cut short: {done.cut_short}, {used}", flush=True)
        return CITIES[where.order] in str(done.value)


async def main(model: str) -> None:
    async with open_colony() as colony:
        clerk = await colony.spawn("/clerk", Clerk(model))
        right = [await clerk.ask(Clerk.where, Where(x, typed)) for x in CITIES for typed in (False, True)]
    print(f"{sum(right)} of {len(right)} answers have the tool's fact")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1] if sys.argv[1:] else DEMO_MODEL)

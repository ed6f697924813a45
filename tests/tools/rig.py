"""A cell that runs whatever a test gives it, and a model's calls in short."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from colony import Cell, Colony, Context, Message, handler
from colony.llm import ModelSpec
from colony.testing import ScriptedModel, simulate

SPEC = ModelSpec("scripted", tokens_per_lane=4096)
DAY = 86400

Body = Callable[[Context[Any]], Awaitable[Any]]


class Go(Message):
    pass


def call(name: str, /, **arguments: object) -> dict[str, object]:
    return {"name": name, "arguments": arguments}


def told(model: ScriptedModel) -> list[str]:
    """The last message of each call after the first."""
    return [request.messages[-1].content for request in model.requests[1:]]


@asynccontextmanager
async def running(body: Body, model: ScriptedModel, *args: Any, **options: Any) -> AsyncIterator[Colony]:
    """A colony in which each `Go` to /agent runs `body`."""

    class Agent(Cell):
        @handler
        async def go(self, _: Go, ctx: Context[None]) -> None:
            await body(ctx)

    async with simulate(*args, model=model, cells=[Agent], **options) as colony:
        await colony.spawn("/agent", Agent())
        yield colony


async def outcome(body: Body, model: ScriptedModel) -> Any:
    """Return what `body` returns, or the dead letter that its message becomes within an hour."""
    values = []

    async def keep(ctx: Context[Any]) -> None:
        values.append(await body(ctx))

    async with running(keep, model) as colony:
        await colony.tell("/agent", Go())
        await anyio.sleep(3600)
        [only] = [*values, *await colony.ledger.dead_letters()]
        return only

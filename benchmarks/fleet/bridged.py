"""Two colonies on disk, each in a process of its own."""

import logging
import time
from pathlib import Path
from typing import Any

import anyio

from colony import Cell, Context, Message, State, handler, open_colony

logging.getLogger("colony").setLevel(logging.ERROR)  # Or each absent peer is reported.


class Job(Message):
    payload: bytes


class Count(Message):
    pass


class Jobs(State):
    handled: int = 0


class Sink(Cell):
    @handler
    async def take(self, _: Job, ctx: Context[Jobs]) -> int:
        ctx.state.handled += 1
        return ctx.state.handled

    @handler
    async def count(self, _: Count, ctx: Context[Jobs]) -> int:
        return ctx.state.handled


class Caller(Cell):
    @handler
    async def count(self, count: Count, ctx: Context[None]) -> int:
        return await ctx.ask("far", Sink.count, count)

    @handler
    async def call(self, job: Job, ctx: Context[None]) -> float:
        began = time.perf_counter()
        await ctx.ask("far", Sink.take, job)
        return time.perf_counter() - began


def _bridge(url: str, node: str, peer: str, absent: int, **more: object) -> dict[str, Any]:
    peers = [peer, *(f"absent-{number}" for number in range(absent))]
    return {"type": "bridge", "params": {"node": node, "peers": peers, "nats": {"servers": [url]}, **more}}


async def far(url: str, folder: Path, absent: int) -> None:
    cells = {
        "bridge": _bridge(url, "far", "near", absent, exports={"sink": "sink"}),
        "sink": {"type": "Sink"},
    }
    async with open_colony(folder / "far.db", root={"cells": cells}, cells=[Sink]):
        await anyio.sleep_forever()


async def near(
    url: str, folder: Path, absent: int, payload: bytes, messages: int, asks: int
) -> tuple[float, list[float]]:
    """Return the seconds until all `messages` are handled and on the far disk, and those of each ask."""
    cells = {
        "bridge": _bridge(url, "near", "far", absent),
        "far": {"type": "remote", "params": {"peer": "far", "export": "sink", "timeout": "5m"}},
    }
    async with open_colony(folder / "near.db", root={"cells": cells}) as colony:
        caller = await colony.spawn("/caller", Caller())
        await caller.ask(Caller.count, Count())
        trips = [await caller.ask(Caller.call, Job(payload)) for _ in range(asks)]
        began = time.perf_counter()
        for _ in range(messages):
            await colony.tell("/far", Job(payload))
        if (handled := await caller.ask(Caller.count, Count())) != asks + messages:
            raise RuntimeError(f"{asks + messages:,} were sent and {handled:,} handled")
        return time.perf_counter() - began, trips

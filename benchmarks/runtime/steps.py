"""Workflows of durable steps on colony. Each step is on disk before the next begins.

Every contender runs the same workflow: it starts from 0, and each step adds one to the last step's result.
Each first runs as many workflows of one step, untimed, to open its connections and fill its caches.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from benchmarks.runtime.flow import TTL, links, scratch
from colony import Cell, Colony, Context, Message, State, handler, open_colony


class Run(Message):
    steps: int


class Chain(Message):
    left: int
    value: int = 0


class Report(Message):
    pass


class Result(State):
    value: int = 0


async def add_one(value: int) -> int:
    return value + 1


class Workflow(Cell):
    @handler
    async def run(self, run: Run, ctx: Context[Result]) -> int:
        value = 0
        for _ in range(run.steps):
            value = await ctx.step("add_one", add_one, value)
        ctx.state.value = value
        return value

    @handler
    async def chain(self, chain: Chain, ctx: Context[Result]) -> None:
        if chain.left:
            ctx.after_commit(Chain(chain.left - 1, await add_one(chain.value)))
        else:
            ctx.state.value = chain.value

    @handler
    async def report(self, report: Report, ctx: Context[Result]) -> int:
        return ctx.state.value


def in_one_turn(workflows: int, steps: int) -> float:
    """Return steps a second, where a workflow is one turn that calls `ctx.step`."""

    async def run(colony: Colony, steps: int) -> None:
        refs = [colony.ref(f"c{n}", Workflow) for n in range(workflows)]
        results = await asyncio.gather(*(ref.ask(Workflow.run, Run(steps)) for ref in refs))
        assert results == [steps] * workflows

    return _measure(run, workflows, steps)


def in_chained_turns(workflows: int, steps: int) -> float:
    """Return steps a second, where a step is a turn that starts the next through `ctx.after_commit`."""

    async def run(colony: Colony, steps: int) -> None:
        for n in range(workflows):
            await colony.tell(f"c{n}", Chain(steps))
        await colony.wait_idle()
        await colony.flush()

    return _measure(run, workflows, steps)


def _measure(run: Callable[[Colony, int], Awaitable[None]], workflows: int, steps: int) -> float:
    async def main(path: Path) -> float:
        async with open_colony(path, cells=[Workflow], ttl=TTL) as colony:
            await colony.apply(links(workflows, (), Workflow))
            await run(colony, 1)
            began = time.perf_counter()
            await run(colony, steps)
            seconds = time.perf_counter() - began
            # Otherwise the next boot could finish the work outside the timing.
            assert (await colony.ledger.totals()).waiting == 0
        async with open_colony(path, cells=[Workflow]) as colony:
            for n in range(workflows):
                assert await colony.ref(f"c{n}", Workflow).ask(Workflow.report, Report()) == steps
        return workflows * steps / seconds

    with scratch() as folder:
        return asyncio.run(main(Path(folder, "colony.db")))

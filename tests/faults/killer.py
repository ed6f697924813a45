"""A program whose colony has one message that ends the process, among four that do not."""

import os
import signal
import sys

import anyio

from colony import Cell, Context, Message, State, handler, open_colony


class Do(Message):
    how: str


class Count(State):
    value: int = 0


class Doer(Cell):
    @handler
    async def do(self, do: Do, ctx: Context[Count]) -> int:
        if do.how == "exit":
            os._exit(9)
        if do.how == "thread":
            await ctx.step("kill", lambda: os.kill(os.getpid(), signal.SIGKILL))
        ctx.state.value += do.how == "count"
        return ctx.state.value


class Feeder(Cell):
    @handler
    async def do(self, do: Do, ctx: Context[Count]) -> None:
        if not ctx.state.value:
            ctx.state.value = 1
            for how in "count", "count", do.how, "count", "count":
                ctx.tell("/doer", Do(how))


async def main(path, how):
    async with open_colony(path) as colony:
        doer = await colony.spawn("/doer", Doer())
        await (await colony.spawn("/feeder", Feeder())).tell(Feeder.do, Do(how))
        await colony.wait_idle()
        count = await doer.ask(Doer.do, Do("read"))
        print(count, *(f"{x.code} {x.body['how']}" for x in await colony.ledger.dead_letters()))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])

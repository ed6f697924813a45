"""A keyed cell whose handler does what each message says."""

from contextlib import asynccontextmanager

import anyio

from colony import Cell, Context, Message, Retry, State, Table, handler
from tests.server.rig import served

ODD_KEY = "<b>a/b?c&d=%00'\x1b[2J\n é"


class Order(Message):
    customer: str
    do: str = "count"
    pieces: tuple[str, ...] = ()


class Approval(Message):
    customer: str


class Orders(State):
    count: int = 0


SEEN = Table("seen", Order, key="do")


def desk():
    """Return a new class. Setting `go` ends a "hold" order, and `began` lists the `do` of every attempt."""

    class Desk(Cell):
        keyed_by = "customer"
        awaits = (Approval,)

        @handler
        async def order(self, order: Order, ctx: Context[Orders]) -> int:
            Desk.began.append(order.do)
            Desk.contexts.append(dict(ctx.envelope.context))
            for piece in order.pieces:
                ctx.stream(piece)
            match order.do:
                case "hold":
                    await Desk.go.wait()
                case "flood":
                    while not Desk.go.is_set():
                        ctx.stream("x" * 500_000)
                        await anyio.sleep(0.005)
                case "wait":
                    await ctx.wait_for(Approval, timeout=7 * 86400)
                case "bug":
                    raise ValueError("no such order\nsecond line")
                case "bugs":
                    async with anyio.create_task_group():
                        raise KeyError("inner")
                case "down":
                    raise ConnectionError("the bank is down")
                case "closed":
                    raise Retry("closed", after=3600)
            ctx.state.count += 1
            ctx.table(SEEN).put(order)
            return ctx.state.count

    Desk.go, Desk.began, Desk.contexts = anyio.Event(), [], []
    return Desk


@asynccontextmanager
async def served_desk(path=None):
    async with served(path) as (colony, client):
        await colony.spawn("/desk", (cls := desk())())
        yield colony, client, cls


def refusal(response):
    return response.status_code, response.json()["error_code"]

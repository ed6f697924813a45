"""Cells whose traces include steps, model calls, failures and waits."""

import anyio
from pydantic import BaseModel

from colony import Cell, Context, Message, Supervision, handler
from colony.llm import ChatMessage, ModelSpec

SPEC = ModelSpec("tiny.gguf", 2, 200_000)
CREDENTIAL = "a credential from the bank"


class Order(Message):
    text: str
    customer: str = "ada"


class Paid(Message):
    customer: str = "ada"


class Mood(BaseModel):
    angry: bool


class Shop(Cell):
    emits = (Order,)

    @handler
    async def order(self, order: Order, ctx: Context[None]) -> None:
        ctx.emit(order, context={"channel": order.text[:200]})


async def log_in(key: str) -> tuple[str, bytes]:
    await anyio.sleep(0.02)
    return CREDENTIAL, key.encode()


class Billing(Cell):
    """Its second step fails at the first `failures` attempts."""

    failures: int = 1
    login: str = ""

    supervision = Supervision(stuck_after=100)

    @handler
    async def order(self, order: Order, ctx: Context[None]) -> None:
        async def charge() -> None:
            if ctx.attempt <= self.failures:
                raise ConnectionError(f"the bank refused {order.text} {self.login}")

        await ctx.step("log in", log_in, self.login)
        await ctx.step("charge", charge)


class Writer(Cell):
    """Has a conversation of two calls, and then asks for a `Mood`."""

    login: str = ""

    keyed_by = "customer"

    @handler
    async def order(self, order: Order, ctx: Context[None]) -> None:
        model = ctx.model(SPEC)
        said = [ChatMessage("system", f"You answer customers. {self.login}"), ChatMessage("user", order.text)]
        first = await model.chat(said, lane="desk", think=True)
        said += [ChatMessage("assistant", first.value), ChatMessage("user", "Shorter.")]
        await model.chat(said, lane="desk")
        await model.answer(said, Mood)


class Slow(Cell):
    seconds: int

    @handler
    async def order(self, _: Order) -> None:
        await anyio.sleep(self.seconds)


class Broken(Cell):
    @handler
    async def order(self, order: Order, ctx: Context[None]) -> None:
        await ctx.step("log in", log_in, "")
        raise ValueError(f"cannot read {order.text[:200]}")


class Patient(Cell):
    awaits = (Paid,)

    @handler
    async def order(self, _: Order, ctx: Context[None]) -> None:
        await ctx.wait_for(Paid, timeout=3600)


class Count(Message):
    left: int


class Countdown(Cell):
    pause: float = 0

    @handler
    async def count(self, count: Count, ctx: Context[None]) -> None:
        if count.left:
            await anyio.sleep(self.pause)
            ctx.after_commit(Count(count.left - 1))


CELLS = [Shop, Billing, Writer, Slow, Broken, Patient, Countdown]


def shop(**recipients):
    """A root document in which /shop sends each order to these cells, each a type and its params."""
    cells = {name: {"type": kind, "params": params} for name, (kind, params) in recipients.items()}
    return {"cells": {"shop": {"type": "Shop"}, **cells}, "edges": [{"from": "shop", "to": x} for x in cells]}

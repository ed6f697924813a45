"""What keys, kept mail and asks at a limit cost, and idempotency keys across a move."""

import tracemalloc

import anyio

from colony import Cell, Context, Message, State, handler
from colony.runtime import asks
from colony.testing import simulate


class Job(Message):
    id: int
    load: bytes = b""


class Decision(Message):
    id: int
    load: bytes = b""


class Count(State):
    count: int = 0


class Shop(Cell):
    @handler
    async def job(self, _: Job, ctx: Context[Count]) -> int:
        ctx.state.count += 1
        return ctx.state.count


async def test_an_idempotency_key_follows_a_cell_that_moves():
    async with simulate() as colony:
        ref = await colony.spawn("/shop", Shop())
        assert await ref.ask(Shop.job, Job(1), idempotency_key="k") == 1
        await colony.apply({"diff": {"move_nodes": [{"match": {"name": "shop"}, "to": "store"}]}})
        assert await ref.ask(Shop.job, Job(1), idempotency_key="k") == 1


class Waiter(Cell):
    keyed_by = "id"
    awaits = (Decision,)

    @handler
    async def job(self, _: Job, ctx: Context[None]) -> None:
        await ctx.wait_for(Decision)


async def test_a_wait_does_not_read_all_kept_mail_at_once(autojump_clock, tmp_path):
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/w", Waiter())
        for _ in range(100):
            await colony.tell("/w", Decision(1, bytes(1 << 20)))
        await colony.flush()
        tracemalloc.start()
        await ref.ask(Waiter.job, Job(1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak >> 20 < 32


class Tier(Cell):
    to: str = ""
    keyed_by = "id"

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        await (ctx.ask(self.to, Tier.job, it) if self.to else anyio.sleep(1))


class Narrow(Tier):
    concurrency = 128


class Narrower(Tier):
    concurrency = 64


async def test_an_ask_of_a_full_cell_is_not_quadratic_in_the_concurrency(autojump_clock, monkeypatch):
    calls, vertex = [0], asks.vertex

    def counted(*arguments):
        calls[0] += 1
        return vertex(*arguments)

    monkeypatch.setattr(asks, "vertex", counted)
    async with simulate() as colony:
        await colony.spawn("/c", Narrower())
        await colony.spawn("/b", Narrow("/c"))
        ref = await colony.spawn("/a", Tier("/b"))
        for number in range(1000):
            await ref.tell(Tier.job, Job(number))
        await colony.wait_idle()
    assert calls[0] // 1000 < 1000

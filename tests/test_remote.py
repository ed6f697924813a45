"""`connect`, with keys, waits and idempotency keys."""

from contextlib import asynccontextmanager

import anyio
import psutil
import pytest

from colony import Cell, ColonyError, Context, Undeliverable, connect, handler, open_colony, open_ledger
from colony.runtime import runtime
from tests.runtime.rig import Job, codes, on_both_backends
from tests.server.keyed_cell import Approval, Order, desk
from tests.server.rig import until


@asynccontextmanager
async def connected(file, *, running):
    async with open_colony(file) as colony:
        await colony.spawn("/desk", (cls := desk())())
        if running:
            async with connect(file) as remote:
                yield remote, cls
    if not running:
        async with connect(file, cells=[cls]) as remote:
            yield remote, cls


@pytest.mark.parametrize("running", [True, False])
@on_both_backends
async def test_a_repeat_is_the_first_message_and_a_forgotten_key_starts_afresh(tmp_path, running):
    async with connected(tmp_path / "c.db", running=running) as (remote, cls):
        assert len({await remote.tell("/desk", Order("7"), idempotency_key="a") for _ in range(2)}) == 1
        assert [await remote.ask("/desk", cls.order, Order("7"), idempotency_key=x) for x in "abb"] == [
            1,
            2,
            2,
        ]
        with pytest.raises(Undeliverable, match="idempotency_mismatch"):
            await remote.tell("/desk", Order("7", "other"), idempotency_key="a")
        with pytest.raises(ValueError, match="an idempotency key is"):
            await remote.tell("/desk", Order("7"), idempotency_key="")
        with pytest.raises(ValueError, match="not empty"):
            await remote.forget("/desk", "")
        await remote.forget("desk", 7)
        assert await remote.ask("/desk", cls.order, Order("7")) == 1


@pytest.mark.parametrize("do", ["wait", "closed"])
@on_both_backends
async def test_with_no_colony_every_ask_that_is_held_up_ends_and_is_kept(tmp_path, do):
    async with connected(file := tmp_path / "c.db", running=False) as (remote, cls):
        await remote.tell("/desk", Order("ada", do))
        for _ in range(3):
            with pytest.raises(ColonyError, match="kept for the next run"):
                await remote.ask("/desk", cls.order, Order("ada"))
        with pytest.raises(ColonyError, match=r"kept for the next run|once that is handled"):
            await remote.forget("/desk", "ada")
        assert await remote.ask("/desk", cls.order, Order("bob")) == 1
    async with open_ledger(file) as ledger:
        assert ((await ledger.key("/desk", "ada")).mail, await ledger.dead_letters()) == (5, [])


@pytest.mark.parametrize("members", [{}, {"concurrency": 4}])
async def test_with_no_colony_an_ask_whose_own_turn_waits_ends(tmp_path, members):
    async def nap(self, job: Job, ctx: Context[None]) -> None:
        await ctx.sleep(3600)

    cls = type(Cell)("Napper", (Cell,), {"nap": handler(nap), "__module__": __name__} | members)
    async with open_colony(file := tmp_path / "c.db") as colony:
        await colony.spawn("/napper", cls())
    async with connect(file, cells=[cls]) as remote:
        for _ in range(2):
            with anyio.fail_after(30), pytest.raises(ColonyError, match="kept for the next run"):
                await remote.ask("/napper", cls.nap, Job())


@pytest.mark.parametrize("do", ["wait", "closed"])
async def test_with_no_colony_a_cell_that_asks_a_held_one_ends_and_has_not_failed(tmp_path, monkeypatch, do):
    monkeypatch.setattr(runtime, "GRACE", 0.1)

    class Front(Cell):
        @handler
        async def front(self, job: Job, ctx: Context[None]) -> int:
            return await ctx.ask("desk", cls.order, Order("ada"))

    async with open_colony(file := tmp_path / "c.db") as colony:
        await colony.spawn("/desk", (cls := desk())())
        await colony.spawn("/front", Front())
        first = await colony.tell("/desk", Order("ada", do))
        await colony.wait_idle()
    for _ in range(4):
        async with connect(file, cells=[cls, Front]) as remote:
            with anyio.fail_after(30), pytest.raises(ColonyError, match="kept for the next run"):
                await remote.ask("/front", Front.front, Job())
    async with open_colony(file, cells=[cls, Front]) as colony:
        await colony.give_up(first)
        assert await colony.ref("/front", Front).ask(Front.front, Job()) == 5
        assert (await codes(colony), (await colony.ledger.stats("/front")).failures) == (["given_up"], 0)


@on_both_backends
async def test_a_caller_that_gives_up_leaves_no_descriptor_and_stops_no_turn(tmp_path):
    async with connected(tmp_path / "c.db", running=True) as (remote, cls):
        await remote.ask("/desk", cls.order, Order("bob"))
        before = psutil.Process().num_fds()
        async with anyio.create_task_group() as tasks:
            for key in "abcde":
                tasks.start_soon(remote.ask, "/desk", cls.order, Order(key, "wait"))
            await until(lambda: len(cls.began) == 6)
            tasks.cancel_scope.cancel()
        await until(lambda: psutil.Process().num_fds() <= before)
        with pytest.raises(TimeoutError, match="once that is handled"):
            await remote.forget("/desk", "b", timeout=0.2)
        await remote.tell("/desk", Approval("a"))
        assert await remote.ask("/desk", cls.order, Order("a")) == 2

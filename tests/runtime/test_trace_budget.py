import anyio
import pytest

from colony import Cell, Context, handler
from colony.testing import simulate
from tests.runtime.rig import Job, Service, codes
from tests.specimens import Add, Note, Read, edges

turns = []


@pytest.fixture(autouse=True)
def no_turns_yet():
    turns.clear()


def note_turn():
    turns.append(None)
    assert len(turns) < 20_000, "the trace does not end"


class Pager(Cell):
    """Its message has no fields, so that each page's is the same as the last."""

    by: str

    emits = (Read,)

    @handler
    async def page(self, read: Read, ctx: Context[None]) -> None:
        note_turn()
        ctx.after_commit(Note())
        if len(turns) < 100:
            {"commit": ctx.after_commit, "tell": lambda x: ctx.tell(ctx.path, x), "edge": ctx.emit}[self.by](
                read
            )

    @handler
    async def _send(self, _: Note) -> None:
        pass


@pytest.mark.parametrize("by", ["commit", "tell", "edge"])
async def test_paging_costs_no_hops(by, autojump_clock):
    root = {"cells": {"p": {"type": "Pager", "params": {"by": by}}}, "edges": edges(("p", "p"))}
    async with simulate(root=root, cells=[Pager], ttl=3) as colony:
        await colony.tell("/p", Read())
        await colony.wait_idle()
        assert (len(turns), await codes(colony)) == (100, [])


class Talker(Cell):
    @handler
    async def talk(self, add: Add, ctx: Context[None]) -> None:
        note_turn()
        if add.amount:
            ctx.tell(ctx.sender or "b", Add(add.amount - 1))


async def test_a_long_conversation_is_not_cut(autojump_clock):
    root = {"cells": {"a": {"type": "Talker"}, "b": {"type": "Talker"}}}
    async with simulate(root=root, cells=[Talker], trace_budget=5) as colony:
        await colony.tell("/a", Add(2000))
        await colony.wait_idle()
        assert (len(turns), await codes(colony)) == (2001, [])


class Brancher(Cell):
    by: str = "edges"
    delay: float = 0.0

    emits = (Job,)

    @handler
    async def branch(self, job: Job, ctx: Context[None]) -> None:
        note_turn()
        if self.delay:
            await anyio.sleep(self.delay)
        for n in range(2):
            match self.by:
                case "edges" | "own edge":
                    ctx.emit(job)
                case "tells":
                    ctx.tell("b" if ctx.path == "/a" else "a", job)
                case "asks":
                    await ctx.ask("b", Brancher.call_back, Add(n))
                case "self":
                    ctx.after_commit(Job(load=bytes(20_000)))

    @handler
    async def call_back(self, _: Add, ctx: Context[None]) -> None:
        ctx.tell("a", Job())


def pair(by, **params):
    cell = {"type": "Brancher", "params": {"by": by, **params}}
    wiring = edges(("a", "a")) if by == "own edge" else edges(("a", "b"), ("b", "a"))
    return {"cells": {"a": cell, "b": cell}, "edges": wiring}


@pytest.mark.parametrize("by", ["edges", "own edge", "tells", "asks", "self"])
async def test_a_branching_cycle_ends_and_leaves_its_cells_at_work(by, autojump_clock):
    async with simulate(root=pair(by), cells=[Brancher], trace_budget=100) as colony:
        await colony.tell("/a", Job())
        await colony.wait_idle()
        assert set(await codes(colony)) == {"trace_budget_spent"}
        assert (await colony.ledger.totals()).waiting == 0 and 100 < len(turns) < 500


async def test_restarts_do_not_renew_the_budget(tmp_path, autojump_clock):
    for boot in range(8):
        root = pair("edges", delay=1)
        async with simulate(tmp_path / "c.db", root=root, cells=[Brancher], trace_budget=100) as colony:
            if not boot:
                await colony.tell("/a", Job())
            await anyio.sleep(40)
            await colony.flush()
            waiting = (await colony.ledger.totals()).waiting
    assert waiting == 0


async def test_many_cycles_at_once_all_end(autojump_clock):
    async with simulate(root=pair("edges"), cells=[Brancher], trace_budget=2) as colony:
        for _ in range(400):
            await colony.tell("/a", Job())
        await colony.wait_idle()
        assert len(turns) < 400 * 20


async def test_a_cycle_behind_a_thousand_branching_cells_ends(autojump_clock):
    root, count = pair("edges"), 1030
    root["cells"] |= {f"r{n}": {"type": "relay"} for n in range(count)} | {"sink": {"type": "Worker"}}
    for n in range(count):
        root["edges"] += edges((f"r{n}", "sink"), (f"r{n}", f"r{n + 1}" if n + 1 < count else "a"))
    async with simulate(root=root, cells=[Brancher, Service().Worker], trace_budget=100) as colony:
        await colony.tell("/r0", Job())
        await colony.wait_idle()
        assert len(turns) < 500


class Splitter(Cell):
    emits = (Job,)

    @handler
    async def split(self, job: Job, ctx: Context[None]) -> None:
        for _ in range(12):
            ctx.emit(job)


async def test_fan_out_in_a_pipeline_is_not_cut(autojump_clock):
    service = Service()
    cells = {name: {"type": "Splitter"} for name in "abc"} | {"d": {"type": "Worker"}}
    root = {"cells": cells, "edges": edges("ab", "bc", "cd")}
    async with simulate(root=root, cells=[Splitter, service.Worker], trace_budget=10) as colony:
        await colony.tell("/a", Job())
        await colony.wait_idle()
        assert (len(service.done), await codes(colony)) == (12**3, [])

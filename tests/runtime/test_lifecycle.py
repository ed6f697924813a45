"""Upgrading, replacing, removing and purging cells."""

import gc
import sqlite3
import tracemalloc
from contextlib import closing

import anyio
import msgspec
import pytest

from colony import (
    Cell,
    ColonyError,
    Context,
    MutationRejected,
    Retry,
    State,
    Table,
    Undeliverable,
    connect,
    handler,
)
from colony.testing import simulate
from tests.runtime.rig import Job, Service, codes, held, replacing
from tests.specimens import Add, Counter, Note, add


def account(param=("limit", int, 100), field=("balance", int, 0)):
    state = msgspec.defstruct("Books", [field], bases=(State,))

    @handler
    async def add(self, _: Add, ctx: Context[state]) -> str:
        setattr(ctx.state, field[0], getattr(ctx.state, field[0]) + field[1](1))
        return str(getattr(ctx.state, field[0]))

    return msgspec.defstruct("Account", [param], bases=(Cell,), namespace={"add": add})


def document(**params):
    return {"cells": {name: {"type": "Account", "params": params} for name in "ab"}}


@pytest.fixture
async def db(tmp_path):
    async with simulate(tmp_path / "c.db", root=document(limit=5), cells=[old := account()]) as colony:
        await colony.ref("/a", old).ask(old.add, Add())
    return tmp_path / "c.db"


@pytest.mark.parametrize("param", [("cap", str, ""), ("limit", str, "")], ids=["renamed", "retyped"])
@pytest.mark.parametrize("way_out", ["document", "apply", "spawn"])
async def test_a_changed_param_is_refused_by_name_and_each_suggested_fix_works(db, param, way_out):
    new, params = account(param), {param[0]: "five"}
    for root in None, document(limit=5):
        with pytest.raises(ColonyError, match="limit"):
            async with simulate(db, root=root, cells=[new]):
                pass
    if way_out == "apply":
        async with connect(db, cells=[new]) as remote:
            for name in "ab":
                await remote.apply(replacing(name, "Account", **params))
    elif way_out == "spawn":
        async with simulate(db) as colony:
            for name in "ab":
                await colony.spawn(name, new(**params))
    async with simulate(
        db, root=document(**params) if way_out == "document" else None, cells=[new]
    ) as colony:
        assert await colony.ref("/a", new).ask(new.add, Add()) == "2"


async def test_a_retyped_field_is_refused_by_name_and_each_suggested_fix_works(db):
    retyped = account(field=("balance", str, ""))
    for root in None, document(limit=5), document(limit=6):
        with pytest.raises(ColonyError, match="balance"):
            async with simulate(db, root=root, cells=[retyped]):
                pass
    async with simulate(db) as colony:
        with pytest.raises(ColonyError, match="balance"):
            await colony.spawn("/a", retyped(5))
        with pytest.raises(ColonyError, match="balance"):
            colony.ref("/a", retyped)
    for cls, reply in (account(field=("text", str, "")), "1"), (account(), "2"):
        async with simulate(db, cells=[cls]) as colony:
            assert await colony.ref("/a", cls).ask(cls.add, Add()) == reply


done = []


class Successor(Cell):
    @handler
    async def work(self, job: Job) -> int:
        done.append(job.number)
        return -job.number


@pytest.mark.parametrize("size", [0, 200_000], ids=["in memory", "on disk"])
@pytest.mark.parametrize("trouble", [Retry(after=86400), anyio.sleep_forever], ids=["postponed", "hung"])
@pytest.mark.parametrize("by", ["diff", "revert", "document"])
async def test_mail_stays_with_a_replaced_cell(tmp_path, size, trouble, by, autojump_clock):
    done.clear()
    service, replies = Service({0: trouble}), []
    cells, first = [service.Worker, Successor], "Successor" if by == "revert" else "Worker"

    async def ask():
        replies.append(await service.ask(12))

    async with simulate(
        tmp_path / "c.db", root={"cells": {"worker": {"type": first}}}, cells=cells
    ) as colony:
        if by == "revert":
            receipt = await colony.apply(replacing("worker", "Worker"))
        await service.start(colony)
        for number in range(12):
            await colony.tell("/worker", Job(number, bytes(size)))
        await anyio.sleep(400)
        if by != "document":
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(ask)
                await anyio.sleep(1)
                await (
                    colony.revert(receipt.id)
                    if by == "revert"
                    else colony.apply(replacing("worker", "Successor"))
                )
            assert (replies, done.pop()) == ([-12], 12)
    root = {"cells": {"worker": {"type": "Successor"}}} if by == "document" else None
    async with simulate(tmp_path / "c.db", root=root, cells=cells) as colony:
        await colony.wait_idle()
        assert (done, await codes(colony), await held(colony)) == (list(range(12)), [], [])


async def test_mail_that_a_replacement_does_not_handle_is_dead_and_its_asker_is_told(autojump_clock):
    service = Service({0: Retry(after=86400)})

    async def ask():
        with pytest.raises(Undeliverable, match="cell_removed"):
            await service.ask(1)

    async with simulate(cells=[Counter]) as colony, anyio.create_task_group() as tasks:
        await service.start(colony, 0)
        tasks.start_soon(ask)
        await anyio.sleep(1)
        receipt = await colony.apply(replacing("worker", "Counter"))
        await colony.wait_idle()
        assert await codes(colony) == ["cell_removed"] * 2
        service.errors.clear()
        await colony.revert(receipt.id)
        await colony.retry("all")
        await colony.wait_idle()
        assert service.done == [0, 1]


NOTES = Table("notes", Note, key="text")


class Diary(State):
    text: str = ""


class Session(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[Diary]) -> tuple[int, int]:
        ctx.state.text += note.text
        ctx.table(NOTES).put(Note(str(len(ctx.state.text))))
        return len(ctx.state.text), len(await ctx.table(NOTES).scan())


def naming(operation, *names):
    return {"diff": {operation: [{"match": {"name": name}} for name in names]}}


async def test_a_removed_cell_holds_no_memory_even_through_a_ref(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        refs = [await colony.spawn(f"/chat/s{n}", Session()) for n in range(20)]
        tracemalloc.start()
        try:
            for ref in refs:
                await ref.ask(Session.note, Note("x" * 200_000))
            await colony.apply(naming("remove_nodes", *(ref.path[1:] for ref in refs)))
            gc.collect()
            assert tracemalloc.get_traced_memory()[0] < 1_000_000
        finally:
            tracemalloc.stop()


async def test_a_removed_cell_resumes_with_its_state_and_rows_until_it_is_purged(tmp_path, autojump_clock):
    async def visit(colony):
        reply = await (await colony.spawn("/chat/s", Session())).ask(Session.note, Note("x"))
        return reply, await colony.apply(naming("remove_nodes", "chat/s"))

    async with simulate(tmp_path / "c.db") as colony:
        assert [(await visit(colony))[0] for _ in range(2)] == [(1, 1), (2, 2)]
    async with simulate(tmp_path / "c.db") as colony:
        reply, removal = await visit(colony)
        assert reply == (3, 3)
        await colony.apply(naming("purge_nodes", "chat"))
        with closing(sqlite3.connect(tmp_path / "c.db")) as db:
            assert not db.execute("SELECT node FROM instances UNION SELECT node FROM cell_rows").fetchall()
        with pytest.raises(MutationRejected, match="purged"):
            await colony.revert(removal.id)
        with pytest.raises(MutationRejected, match="nothing has been removed"):
            await colony.apply(naming("purge_nodes", "chat"))
    async with simulate(tmp_path / "c.db") as colony:
        assert (await visit(colony))[0] == (1, 1)


async def test_one_diff_removes_purges_and_adds_a_cell_afresh(tmp_path, autojump_clock):
    diff = naming("remove_nodes", "s")["diff"] | naming("purge_nodes", "s")["diff"]
    for _ in range(2):
        async with simulate(tmp_path / "c.db") as colony:
            for _ in range(2):
                assert await (await colony.spawn("/s", Session())).ask(Session.note, Note("x")) == (1, 1)
                await colony.apply({"diff": diff | {"add_nodes": [add("s", "Session")]}})

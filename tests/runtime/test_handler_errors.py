"""No one message can end the colony, or keep it from booting."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import anyio
import pytest

from colony import (
    Cell,
    ColonyError,
    Context,
    Message,
    Ref,
    Retry,
    Supervision,
    Table,
    Undeliverable,
    background,
    handler,
    open_colony,
)
from colony.runtime import delivery, turn
from colony.testing import simulate
from tests.runtime.rig import Job, Service, codes, letters, on_both_backends
from tests.specimens import Add, Counter, Note, add, edges

BAD = "caf\udce9"
NOTES = Table("notes", Note, key="text")


class Text(str):
    """As numpy's and many parsers' strings are."""


def throw(error):
    raise error


DEEDS = {
    "put": lambda ctx, x: ctx.table(NOTES).put(Note(x)),
    "delete": lambda ctx, x: ctx.table(NOTES).delete(x),
    "get": lambda ctx, x: ctx.table(NOTES).get(x),
    "scan": lambda ctx, x: ctx.table(NOTES).scan(after=x),
    "table": lambda ctx, x: ctx.table(Table(x, Note)).put(Note()),
    "tell": lambda ctx, x: ctx.tell(x, Note()),
    "ask": lambda ctx, x: ctx.ask(x, Counter.add, Add()),
    "stats": lambda ctx, x: ctx.stats(x),
    "body": lambda ctx, x: ctx.emit(Note(x)),
    "hop name": lambda ctx, x: ctx.emit(Note(), hop={x: 1}),
    "context value": lambda ctx, x: ctx.emit(Note(), context={"a": x}),
    "route": lambda ctx, x: ctx.emit_plain(x, {}),
    "field": lambda ctx, x: ctx.emit_plain("Note", {x: 1}),
    "timer": lambda ctx, x: ctx.schedule(Add(), after=1e6, key=x),
    "unschedule": lambda ctx, x: ctx.unschedule(x),
    "score": lambda ctx, x: ctx.score(x, 1),
    "step": lambda ctx, x: ctx.step(x, anyio.sleep, 0),
    "bug": lambda ctx, x: throw(ValueError(x)),
    "outage": lambda ctx, x: throw(OSError(x)),
    "code": lambda ctx, x: throw(Undeliverable(x, x)),
}


@pytest.mark.parametrize(
    "text", [BAD, "a\0b", Text("Odd"), "x" * 70_000], ids=["bytes", "nul", "sub", "long"]
)
async def test_no_string_that_a_handler_passes_ends_the_colony(tmp_path, text, autojump_clock):
    class Doer(Counter):
        emits = (Message,)
        supervision = Supervision(retry_for=1, stuck_after=0.5, restarts=1000)

        @handler
        async def do(self, note: Note, ctx: Context) -> None:
            if pending := DEEDS[note.text](ctx, text):
                await pending

    for boot in range(2):
        async with simulate(tmp_path / "c.db") as colony:
            doer = await colony.spawn("/doer", Doer())
            for deed in DEEDS:
                await doer.tell(Doer.do, Note(deed))
            assert await doer.ask(Doer.add, Add()) == boot + 1
            assert await letters(colony)


async def test_no_string_from_outside_ends_the_colony(tmp_path, autojump_clock):
    for boot in range(2):
        async with simulate(tmp_path / "c.db") as colony:
            counter = await colony.spawn("/counter", Counter())
            for call in (
                lambda: colony.tell(BAD, Add()),
                lambda: colony.tell("/counter", Add(), context={BAD: BAD}),
                lambda: colony.spawn(BAD, Counter()),
                lambda: colony.apply({"diff": {"add_nodes": [add("x", BAD)]}}),
                lambda: colony.apply({"diff": {"purge_nodes": [{"match": {"name": BAD}}]}}),
                lambda: colony.apply(f'{{"diff": {{"{BAD}": 1}}}}'),
                lambda: colony.retry("all", code=BAD),
            ):
                with pytest.raises((ColonyError, ValueError)):
                    await call()
            assert await colony.drop("all", cell=BAD, type=BAD) == 0
            assert await counter.ask(Counter.add, Add()) == boot + 1


class Mute(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Lookalike(Exception):
    def __getattr__(self, name):
        return {}[name]


class Empty(Exception):
    def __len__(self):
        return 0


class Busy(Retry):
    def __init__(self):
        pass


class Refused(Undeliverable):
    def __init__(self):
        pass


def with_wait(after):
    error = Retry()
    error.after = after
    return error


ODD = {
    "base": BaseException,
    "generator exit": GeneratorExit,
    "cancelled": asyncio.CancelledError,
    "stop": StopIteration,
    "memory": MemoryError,
    "group": lambda: BaseExceptionGroup("", [SystemExit(), Mute()]),
    "mute": Mute,
    "lookalike": Lookalike,
    "empty": Empty,
    "busy": Busy,
    "refused": Refused,
    "text wait": lambda: with_wait("5"),
    "nan wait": lambda: with_wait(float("nan")),
    "syntax": lambda: SyntaxError("bad", (1, "2", "3", 4)),
}


class Touchy(Message):
    odd: str
    armed = []

    def __post_init__(self):
        if self.armed:
            raise ODD[self.odd]()


@pytest.mark.parametrize("odd", ODD)
@on_both_backends
async def test_whatever_a_cell_raises_is_only_its_own_failure(odd):
    runs = anyio.Semaphore(0)

    @asynccontextmanager
    async def broken():
        raise ODD[odd]()
        yield

    class Odd(Counter):
        supervision = Supervision(attempts=2, backoff=0.001)

        @handler
        async def work(self, job: Job, ctx: Context) -> None:
            if job.number:
                await ctx.resource(broken)
            else:
                raise ODD[odd]()

        @handler
        async def touch(self, _: Touchy) -> None:
            pass

        @background
        async def watch(self, me: Ref) -> None:
            runs.release()
            raise ODD[odd]()

    async with open_colony() as colony:
        cell, touchy = await colony.spawn("/odd", Odd()), Touchy(odd)
        await cell.tell(Odd.work, Job(0))
        await cell.tell(Odd.work, Job(1))
        await cell.tell(Odd.touch, touchy)
        Touchy.armed.append(True)
        try:
            assert await cell.ask(Odd.add, Add()) == 1
        finally:
            Touchy.armed.clear()
        assert await codes(colony) == ["handler_failed", "handler_failed", "undecodable"]
        await runs.acquire()
        await runs.acquire()


@on_both_backends
async def test_a_resource_that_fails_between_turns_or_as_it_closes_is_opened_again():
    opened, fail = [], anyio.Event()

    @asynccontextmanager
    async def connection():
        async def pump():
            await (anyio.sleep_forever() if opened[1:] else fail.wait())
            raise ConnectionError

        try:
            async with anyio.create_task_group() as tasks:
                opened.append(closed := anyio.Event())
                tasks.start_soon(pump)
                yield len(opened)
        finally:
            closed.set()
            raise Mute

    class User(Cell):
        @handler
        async def use(self, _: Add, ctx: Context[None]) -> int:
            return await ctx.resource(connection)

    async with open_colony() as colony:
        user = await colony.spawn("/user", User())
        assert await user.ask(User.use, Add()) == 1
        fail.set()
        await opened[0].wait()
        assert await user.ask(User.use, Add()) == 2


def test_a_handler_that_cancels_its_own_asyncio_task_fails_only_its_turn():
    async def cancel():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    async def main():
        async with open_colony() as colony:
            await service.start(colony, 0)
            assert (await service.ask(1), await codes(colony)) == (1, ["handler_failed"])

    service = Service({0: cancel}, backoff=0)
    asyncio.run(main())


def test_cancelling_every_asyncio_task_is_no_failure_of_a_turn(tmp_path):
    async def hang():
        began.set()
        await anyio.sleep_forever()

    async def run(*numbers):
        async with open_colony(tmp_path / "c.db") as colony:
            await service.start(colony, *numbers)
            await colony.flush()
            await colony.wait_idle()

    async def main():
        task = asyncio.create_task(run(0))
        await began.wait()
        return task

    service, began = Service({0: hang}, attempts=1), asyncio.Event()
    assert asyncio.run(main()).cancelled()
    service.errors.clear()
    asyncio.run(run())
    assert service.done == [0]


def fan(count, kind):
    cells = {"hub": {"type": "relay"}} | {f"s{n}": {"type": kind} for n in range(count)}
    return {"cells": cells, "edges": edges(*(("hub", f"s{n}") for n in range(count)))}


def bodies(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM bodies").fetchone()[0]


async def test_a_large_message_to_many_cells_is_stored_once_until_the_last_is_done(tmp_path, autojump_clock):
    service, db = Service({0: KeyError}, attempts=1), tmp_path / "c.db"
    async with simulate(db, root=fan(100, "Worker"), cells=[service.Worker]):
        pass
    async with simulate(db) as colony:
        await colony.tell("/hub", Job(0, bytes((4 << 20) - 100)))
        await colony.wait_idle()
        await colony.flush()
        assert ((await colony.ledger.totals()).waiting, bodies(db)) == (100, 1)
    async with simulate(db, cells=[service.Worker]) as colony:
        await colony.wait_idle()
        assert (len(await letters(colony)), bodies(db)) == (100, 1)
        assert (await colony.ledger.totals()).bytes < 24 << 20
        service.errors.clear()
        await colony.retry("all", cell="/s7")
        assert await colony.drop("all") == 99
        await colony.wait_idle()
        await colony.flush()
        assert (service.done, bodies(db)) == ([0], 0)


async def test_dead_letters_that_share_a_body_count_it_once_against_the_quota(tmp_path, autojump_clock):
    service = Service({0: KeyError}, attempts=1)
    root = fan(50, "Worker")
    async with simulate(tmp_path / "c.db", root=root, cells=[service.Worker], quota=4 << 20) as colony:
        await colony.tell("/hub", Job(0, bytes(100_000)))
        for _ in range(60):
            await colony.tell("/s0", Job(1, bytes(100_000)))
            await colony.flush()
        totals = await colony.ledger.totals()
        assert (totals.dead_letters, totals.dead_letters_lost) == (50, 0)


class Labeller(Cell):
    emits = (Job,)

    @handler
    async def label(self, add: Add, ctx: Context[None]) -> None:
        for _ in range(add.amount):
            ctx.emit(Job(), hop={"label": "x" * 16_000})


@pytest.mark.parametrize(
    ("emissions", "reached", "dead"),
    [(2, 40, set()), (10, 80, {"trace_budget_spent"}), (100, 0, {"handler_failed"})],
)
async def test_headers_count_against_what_a_turn_may_send(
    emissions, reached, dead, monkeypatch, autojump_clock
):
    monkeypatch.setattr(turn, "MAX_BYTES_A_TURN", 1 << 20)
    monkeypatch.setattr(delivery, "MAX_HEADER_BYTES_A_TURN", 1 << 20)
    service, root = Service(), fan(20, "Worker")
    root["cells"]["hub"]["type"] = "Labeller"
    async with simulate(root=root, cells=[Labeller, service.Worker]) as colony:
        await colony.tell("/hub", Add(emissions))
        await colony.wait_idle()
        assert (len(service.done), set(await codes(colony))) == (reached, dead)

"""Concurrent turns, and rate limits."""

from contextlib import asynccontextmanager

import anyio
import pytest

from colony import Cell, Context, Message, State, Table, Undeliverable, handler
from colony.runtime import mailbox, turn_slow_paths
from colony.testing import simulate
from tests.runtime.rig import Job, codes, replacing
from tests.runtime.stage import cell_that
from tests.specimens import Note


def limited(body, name="Lookup", **limits):
    async def work(self, job: Job, ctx: Context[None]) -> int:
        return await body(job, ctx)

    members = {
        "work": handler(work),
        "__module__": __name__,
        "__annotations__": {"version": int},
        "version": 0,
    }
    return type(Cell)(name, (Cell,), members | limits)


class Gauge:
    def __init__(self, seconds=0.5):
        self.seconds, self.now, self.most, self.starts, self.done = seconds, 0, 0, [], []

    async def __call__(self, job, ctx):
        self.starts.append(anyio.current_time())
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            await anyio.sleep(self.seconds)
        finally:
            self.now -= 1
        self.done.append(job.number)
        return job.number


async def ask_each(ref, cls, numbers):
    replies = {}

    async def ask(number):
        replies[number] = await ref.ask(cls.work, Job(number), timeout=100)

    async with anyio.create_task_group() as tasks:
        for number in numbers:
            tasks.start_soon(ask, number)
    return replies


async def test_twenty_callers_of_a_slow_lookup_are_answered_sixteen_at_once(autojump_clock):
    cls = limited(gauge := Gauge(), concurrency=16)
    async with simulate() as colony:
        assert await ask_each(await colony.spawn("/a", cls()), cls, range(20)) == {n: n for n in range(20)}
        assert (gauge.most, anyio.current_time()) == (16, pytest.approx(1))


async def test_mail_beyond_memory_is_handled_once_by_concurrent_turns(autojump_clock, monkeypatch, tmp_path):
    for module in mailbox, turn_slow_paths:
        monkeypatch.setattr(module, "MAILBOX_BYTES", 1000)
    cls = limited(gauge := Gauge(), concurrency=8)
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/a", cls())
        for number in range(200):
            await ref.tell(cls.work, Job(number))
        await anyio.sleep(3.2)
    async with simulate(tmp_path / "c.db", cells=[cls]) as colony:
        await colony.wait_idle()
    assert (sorted(gauge.done), gauge.most) == (list(range(200)), 8)


async def test_a_message_that_hangs_or_fails_holds_up_no_other(autojump_clock):
    async def body(job, ctx):
        if job.number == 0:
            await anyio.sleep_forever()
        if job.number == 1:
            raise ConnectionError
        return job.number

    cls = limited(body, concurrency=2)
    async with simulate() as colony:
        ref = await colony.spawn("/a", cls())
        hung, _ = [await ref.tell(cls.work, Job(number)) for number in range(2)]
        await anyio.sleep(100)
        assert await ask_each(ref, cls, range(2, 9)) == {n: n for n in range(2, 9)}
        await colony.give_up(hung)
        assert await codes(colony) == ["given_up"]


async def test_the_door_waits_for_every_turn_under_way_and_starts_no_other(autojump_clock):
    cls = limited(gauge := Gauge(2), concurrency=4)
    async with simulate() as colony:
        ref = await colony.spawn("/a", cls())
        for number in range(10):
            await ref.tell(cls.work, Job(number))
        await anyio.sleep(1)
        await colony.apply(replacing("a", "Lookup", version=1))
        assert anyio.current_time() == pytest.approx(2)
        await colony.wait_idle()
        assert (sorted(gauge.done), len(gauge.starts), gauge.most) == (list(range(10)), 10, 4)


async def test_one_turns_failure_leaves_a_resource_open_for_those_that_use_it(autojump_clock):
    events = []

    @asynccontextmanager
    async def connection():
        events.append(("open", anyio.current_time()))
        try:
            yield
        finally:
            events.append(("close", anyio.current_time()))

    async def body(job, ctx):
        await ctx.resource(connection)
        await anyio.sleep(job.number)
        if job.number == 1 and ctx.attempt == 1:
            raise OSError
        return 0

    cls = limited(body, concurrency=2)
    async with simulate() as colony:
        await ask_each(await colony.spawn("/a", cls()), cls, [1, 5])
        await anyio.sleep(1)
        assert events == [("open", 0), ("open", pytest.approx(1.05)), ("close", 5)]


async def test_a_concurrent_cell_asks_itself_at_its_limit(autojump_clock):
    async def body(job, ctx):
        await anyio.sleep(1)
        return job.number and 1 + await ctx.ask(ctx.path, cls.work, Job(job.number - 1))

    cls = limited(body, concurrency=2)
    async with simulate() as colony:
        assert await ask_each(await colony.spawn("/a", cls()), cls, range(6)) == {n: n for n in range(6)}


async def test_a_cycle_through_a_concurrent_cell_is_refused_and_crossing_asks_are_not(autojump_clock):
    async def front(job, ctx):
        await anyio.sleep(1)
        return await ctx.ask("/b", back.work, job) if job.number else 0

    async def behind(job, ctx):
        await anyio.sleep(2)
        return await ctx.ask("/a", serial.work, Job(0)) if job.number == 1 else 0

    serial, back = limited(front, "Front"), limited(behind, concurrency=4)
    async with simulate() as colony:
        a, b = await colony.spawn("/a", serial()), await colony.spawn("/b", back())
        await a.tell(serial.work, Job(2))
        assert await b.ask(back.work, Job(1)) == 0
        with pytest.raises(Undeliverable, match="ask_cycle"):
            await a.ask(serial.work, Job(1))


@pytest.mark.parametrize("limits", [{}, {"concurrency": 8}, {"keyed_by": "number"}])
async def test_no_period_has_more_turns_than_the_rate_limit_allows(limits, autojump_clock):
    cls = limited(gauge := Gauge(0.1), rate_limit=(5, 10), **limits)
    async with simulate() as colony:
        ref = await colony.spawn("/a", cls())
        for number in range(1, 24):
            await ref.tell(cls.work, Job(number))
        await colony.wait_idle()
    assert len(gauge.done) == 23 and gauge.starts[-1] < 41
    assert min(b - a for a, b in zip(gauge.starts, gauge.starts[5:], strict=False)) == pytest.approx(10)


async def test_concurrent_turns_may_not_share_state_or_write_rows():
    class Count(State):
        value: int = 0

    class Shared(Cell):
        concurrency = 4

        @handler
        async def note(self, _: Note, ctx: Context[Count]) -> None: ...

    async def put(job, ctx):
        ctx.table(Table("jobs", Job)).put(job)

    cls = limited(put, concurrency=4)
    async with simulate() as colony:
        with pytest.raises(TypeError, match="Shared has concurrency = 4 and the state Count"):
            await colony.spawn("/a", Shared())
        with pytest.raises(Undeliverable, match="would overwrite each other's rows of 'jobs'"):
            await (await colony.spawn("/a", cls())).ask(cls.work, Job())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("concurrency", 0),
        ("concurrency", 2.5),
        ("rate_limit", 10),
        ("rate_limit", (0, 1)),
        ("keyed_by", ("a",)),
    ],
)
async def test_a_limit_that_makes_no_sense_is_refused_by_name(name, value):
    async with simulate() as colony:
        with pytest.raises(TypeError, match=f"Lookup.{name} is"):
            await colony.spawn("/a", limited(None, **{name: value})())


async def test_asking_several_gives_the_replies_that_came_and_a_retry_gets_the_same(autojump_clock):
    async def fails(job, ctx):
        raise KeyError

    seen, cells = [], {"a": Gauge(1), "b": Gauge(20), "c": fails, "d": Gauge(2)}
    classes = {name: limited(body, name.upper()) for name, body in cells.items()}

    async def chair(ctx):
        seen.append(await ctx.ask_all([*cells, "nobody"], classes["a"].work, Job(7), timeout=5))
        if len(seen) == 1:
            assert anyio.current_time() == pytest.approx(5)
            await anyio.sleep(60)
            raise OSError

    async with simulate() as colony:
        for name, cls in classes.items():
            await colony.spawn(name, cls())
        await colony.spawn("/chair", cell_that(chair)())
        await colony.tell("/chair", Note())
        await colony.wait_idle()
    assert seen == [{"a": 7, "d": 7}] * 2
    assert [len(cells[name].starts) for name in "abd"] == [1, 1, 1]


async def test_params_that_have_the_names_of_settings_stay_params():
    class Moved(Message):
        renamed_from: str = "a.txt"

    class Applied(State):
        migrations: list[str] = []

    class Crawler(Cell):
        concurrency: int = 4
        rate_limit: float = 0.5

        @handler
        async def moved(self, it: Moved, ctx: Context[Applied]) -> tuple[int, float, list[str]]:
            ctx.state.migrations.append(it.renamed_from)
            return self.concurrency, self.rate_limit, ctx.state.migrations

    class Mistaken(Cell):
        rate_limit: tuple[int, float] = (600, 60)

    async with simulate() as colony:
        assert await (await colony.spawn("/a", Crawler())).ask(Crawler.moved, Moved()) == (4, 0.5, ["a.txt"])
        with pytest.raises(TypeError, match="annotated, which makes it a param, not a limit"):
            await colony.spawn("/b", Mistaken())

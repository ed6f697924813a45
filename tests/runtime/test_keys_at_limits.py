"""Keys and concurrent turns when a limit or the cache is full."""

import anyio
import pytest

from colony import Cell, Context, Message, handler
from colony.runtime import key_loader
from colony.testing import simulate
from tests.runtime.rig import codes, replacing

DAY = 86400
seen, running = [], set()


@pytest.fixture(autouse=True)
def afresh():
    seen.clear()
    running.clear()


class Job(Message):
    who: str
    load: bytes = b""
    order: str = "o"


class Part(Message):
    who: str
    load: bytes = b""


class Flaky(Cell):
    keyed_by = "who"
    concurrency = 1

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        await ctx.ask("/a", Flaky.part, Part("callee"))
        seen.append(it.who)

    @handler
    async def part(self, it: Part, ctx: Context[None]) -> None:
        if ctx.attempt == 1:
            raise ConnectionError("once")


class Other(Cell):
    keyed_by = "who"

    @handler
    async def job(self, it: Job) -> None:
        pass


@pytest.mark.parametrize("others", [0, 30])
async def test_an_exempt_key_that_leaves_memory_is_still_exempt(others, autojump_clock, monkeypatch):
    monkeypatch.setattr(key_loader, "CACHE_BYTES", 20_000)
    async with simulate() as colony:
        ref, other = await colony.spawn("/a", Flaky()), await colony.spawn("/b", Other())
        await ref.tell(Flaky.job, Job("caller"))
        await anyio.sleep(0.01)
        for number in range(others):
            await other.tell(Other.job, Job(str(number)))
        await anyio.sleep(DAY)
        assert (seen, await codes(colony)) == (["caller"], [])


class Fanner(Cell):
    keyed_by = "who"
    concurrency = 1
    rate_limit = (3, 10)

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        await anyio.sleep(1)
        async with anyio.create_task_group() as tasks:
            for who in "bc":
                tasks.start_soon(ctx.ask, "/a", Fanner.part, Part(who))
        seen.append(it.who)

    @handler
    async def part(self, it: Part) -> None:
        pass


async def test_two_exempt_keys_both_pass_once_the_rate_allows(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Fanner())
        for who in "xy":
            await ref.tell(Fanner.part, Part(who))
        await ref.tell(Fanner.job, Job("a"))
        await ref.tell(Fanner.part, Part("z"))
        await anyio.sleep(DAY)
        assert seen == ["a"]


class Pool(Cell):
    concurrency = 2

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        running.add(it.who)
        seen.append(len(running))
        await anyio.sleep(1)
        if it.who == "0":
            await ctx.ask("/a", Pool.part, Part(""))
        await anyio.sleep(1)
        running.remove(it.who)

    @handler
    async def part(self, it: Part) -> None:
        await anyio.sleep(1)


async def test_only_the_awaited_turn_exceeds_the_concurrency(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Pool())
        for number in range(500):
            await ref.tell(Pool.job, Job(str(number)))
        await colony.wait_idle()
        assert max(seen) <= 2


class Slow(Cell):
    keyed_by = "who"
    concurrency = 2

    @handler
    async def job(self, it: Job) -> None:
        await anyio.sleep(100)


async def test_a_backlog_of_large_messages_stays_within_the_cache(autojump_clock, tmp_path):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/a", Slow())
    async with simulate(tmp_path / "c.db") as colony:
        pass
    async with simulate(tmp_path / "c.db", cells=[Slow]) as colony:
        for number in range(80):
            await colony.tell("/a", Job(str(number), number.to_bytes(4) * (1 << 18)))
        await anyio.sleep(1)
    async with simulate(tmp_path / "c.db", cells=[Slow]) as colony:
        await anyio.sleep(50)
        in_memory = sum(x.mailbox.bytes for x in colony._runtime.directory.at("/a").keys.values())
        assert in_memory >> 20 <= (key_loader.CACHE_BYTES >> 20) + 4


class ByOrder(Cell):
    keyed_by = "order"

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        seen.append((ctx.key, it.order))


async def test_mail_for_a_replacement_with_another_key_field_is_retried_under_that(autojump_clock):
    async with simulate() as colony:
        ref = await colony.spawn("/a", Slow())
        await colony.spawn("/other", ByOrder())
        await ref.tell(Slow.job, Job("ada", order="17"))
        await colony.apply(replacing("a", colony._runtime.graph.node("/other").type))
        await anyio.sleep(10)
        await colony.retry("all")
        await colony.wait_idle()
        assert seen == [("17", "17")]


class Metered(Cell):
    concurrency = 4
    rate_limit = (1, 60)

    @handler
    async def job(self, it: Job, ctx: Context[None]) -> None:
        await ctx.sleep(30 * DAY)

    @handler
    async def part(self, it: Part) -> None:
        pass


async def test_looking_at_waiting_mail_after_a_boot_uses_none_of_the_rate(autojump_clock, tmp_path):
    async with simulate(tmp_path / "c.db") as colony:
        ref = await colony.spawn("/a", Metered())
        for number in range(50):
            await ref.tell(Metered.job, Job(str(number)))
        await anyio.sleep(DAY)
    async with simulate(tmp_path / "c.db", cells=[Metered]) as colony:
        began = anyio.current_time()
        await colony.ref("/a", Metered).ask(Metered.part, Part(""))
        assert anyio.current_time() - began <= 60

import random

import anyio
import pytest

from colony import Cell, Context, Table, handler, open_colony
from colony.testing import simulate
from tests.specimens import Add, Counter, Echo, Note, Sink, texts

QUOTA = 2 << 20
KEPT = Table("kept", Note, key="text")


class Reader(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        ctx.score("length", len(note.text))
        if len(note.text) < 10:
            ctx.table(KEPT).put(note)


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.glob("c.db*") if not path.name.endswith("-shm"))


@pytest.mark.parametrize(("size", "count", "burst"), [(20_000, 400, 50), (1500, 1500, 5)])
async def test_the_file_and_its_log_stay_under_the_quota_and_only_the_record_gives_way(
    tmp_path, size, count, burst, autojump_clock
):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/sink", Sink())
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        reader, counter = await colony.spawn("/reader", Reader()), await colony.spawn("/n", Counter())
        await colony.tell("/sink", Note("waits"))
        await (await colony.spawn("/echo", Echo())).tell(Echo.note, Note("lost"))
        first = await reader.tell(Reader.note, Note("receipt"))
        await counter.tell(Counter.add, Add(3))
        largest = 0
        for number in range(count):
            last = await reader.tell(Reader.note, Note("x" * size))
            if number % burst == 0:
                await anyio.sleep(1)
                largest = max(largest, on_disk(tmp_path))
        await anyio.sleep(1)
        assert QUOTA / 2 < largest <= QUOTA
        assert (len(await colony.ledger.trace(first)), len(await colony.ledger.trace(last))) == (0, 1)
        stats = await colony.ledger.stats("/reader")
        assert stats.pruned and 0 < stats.turns < count
    async with simulate(tmp_path / "c.db", cells=[Sink, Counter]) as colony:
        assert await texts(colony) == ["waits"]
        assert await colony.ref("/n", Counter).ask(Counter.add, Add(0)) == 3
        assert await colony.ledger.scan("/reader", KEPT) == [Note("receipt")]
        assert [letter.body for letter in await colony.ledger.dead_letters()] == [{"text": "lost"}]
        assert len(await colony.ledger.mutations()) == 4
        assert await colony.tell("/n", Add()) > last


async def test_a_flood_of_dead_letters_stays_under_the_quota(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        echo = await colony.spawn("/echo", Echo())
        for _ in range(80):
            await echo.tell(Echo.note, Note("x" * 50_000))
            await anyio.sleep(1)
            assert on_disk(tmp_path) <= QUOTA
        assert (await colony.ledger.dead_letters())[-1].id == 80


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_lower_quota_shrinks_the_file(tmp_path, backend):
    async def fill(count, **quota):
        async with open_colony(tmp_path / "c.db", **quota) as colony:
            reader = await colony.spawn("/reader", Reader())
            for _ in range(count):
                await reader.ask(Reader.note, Note(random.randbytes(50_000).hex()))
        return on_disk(tmp_path)

    assert anyio.run(fill, 100, backend=backend) > 2 * QUOTA
    assert anyio.run(lambda: fill(2, quota=QUOTA), backend=backend) < QUOTA


async def test_what_may_not_be_dropped_may_outgrow_the_quota_with_a_warning(tmp_path, caplog, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/sink", Sink())
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        for _ in range(60):
            await colony.tell("/sink", Note("x" * 100_000))
        await anyio.sleep(1)
        assert (await colony.ledger.totals()).waiting == 60
    assert caplog.text.count("over its quota") == 1

import random

import anyio
import pytest

from colony import Cell, Context, MutationRejected, Table, handler, open_colony
from colony.testing import EPOCH, simulate
from tests.specimens import Add, Counter, Echo, Note, Sink, texts

QUOTA = 2 << 20
KEPT = Table("kept", Note, key="text")


class Reader(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        ctx.score("length", len(note.text))
        if len(note.text) < 10:
            ctx.table(KEPT).put(note)


class LateReader(Cell):
    @handler
    async def note(self, _: Note, ctx: Context[None]) -> None:
        ctx.score("late", 1, at=EPOCH)
        ctx.score("prompt", 1)


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.glob("c.db*") if not path.name.endswith("-shm"))


@pytest.mark.parametrize(("size", "count", "burst"), [(20_000, 400, 50), (1500, 1500, 5)])
async def test_the_file_and_its_log_stay_under_the_quota_and_only_history_is_deleted(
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


async def test_backdated_scores_are_deleted_too_and_newer_ones_are_kept(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        reader = await colony.spawn("/reader", LateReader())
        for _ in range(200):
            await anyio.sleep(1)
            await reader.ask(LateReader.note, Note("x" * 20_000))
        stats = await colony.ledger.stats("/reader")
    assert stats.pruned and stats.turns < 150
    assert stats.scores["prompt"].count == pytest.approx(stats.turns, abs=1)
    assert stats.scores["late"].count == pytest.approx(stats.turns, abs=2)


async def test_a_flood_of_dead_letters_deletes_only_that_kind_and_logs_it(tmp_path, caplog, autojump_clock):
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        rare, echo = await colony.spawn("/rare", Echo()), await colony.spawn("/echo", Echo())
        await rare.tell(Echo.note, Note("the first"))
        for number in range(80):
            await echo.tell(Echo.note, Note(f"{number:<50000}"))
            await anyio.sleep(1)
            assert on_disk(tmp_path) <= QUOTA
        first, *flood = await colony.ledger.dead_letters()
        assert (first.body, int(flood[-1].body["text"])) == ({"text": "the first"}, 79)
        assert (await colony.ledger.totals()).dead_letters_lost == 80 - len(flood) > 0
    assert "pushed out" in caplog.text and "no_route dead letters of /echo" in caplog.text


async def test_mail_that_outgrows_the_quota_deletes_no_dead_letter(tmp_path, autojump_clock):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/sink", Sink())
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        echo = await colony.spawn("/echo", Echo())
        for number in range(60):
            await echo.tell(Echo.note, Note("lost"))
            await colony.tell("/sink", Note(f"{number:<100000}"))
        await anyio.sleep(1)
        assert len(await colony.ledger.dead_letters()) == 60


@pytest.mark.parametrize(("count", "size"), [(1100, 10), (100, 60_000)])
async def test_refused_mutations_are_bounded_and_committed_ones_stay(tmp_path, count, size, autojump_clock):
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        await colony.spawn("/n", Counter())
        for _ in range(count):
            with pytest.raises(MutationRejected):
                await colony.apply("x" * size)
        await anyio.sleep(1)
        first, *refused = await colony.ledger.mutations(limit=10_000)
        assert (first.outcome, refused[-1].id) == ("committed", count + 1)
        assert len(refused) <= 1000 and on_disk(tmp_path) <= QUOTA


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


async def test_data_that_is_never_deleted_may_exceed_the_quota_with_a_warning(
    tmp_path, caplog, autojump_clock
):
    async with simulate(tmp_path / "c.db") as colony:
        await colony.spawn("/sink", Sink())
    async with simulate(tmp_path / "c.db", quota=QUOTA) as colony:
        for number in range(60):
            await colony.tell("/sink", Note(f"{number:<100000}"))
        await anyio.sleep(1)
        assert (await colony.ledger.totals()).waiting == 60
    assert caplog.text.count("over its quota") == 1

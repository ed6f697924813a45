import collections
import gzip
import math
from pathlib import Path

import anyio
import pytest

from colony import Cell, Context, Message, Undeliverable, handler, open_colony, open_ledger
from colony.ledger import stats
from colony.ledger.views import Score
from colony.testing import EPOCH, simulate
from tests.specimens import Add, Counter


class Work(Message):
    seconds: float = 0.0
    scores: tuple[tuple[float, float | None], ...] = ()


class Scorer(Cell):
    @handler
    async def work(self, work: Work, ctx: Context[None]) -> None:
        await anyio.sleep(work.seconds)
        for value, at in work.scores:
            ctx.score("good", value, at=at)


async def test_a_window_finds_its_turns_after_the_clock_has_been_ahead():
    now = [1000.0]
    async with open_colony(clock=lambda: now[0]) as colony:
        counter = await colony.spawn("/n", Counter())
        for now[0] in 1000, 90_000, 90_001, 90_002, 90_003, *range(1010, 1020), 1100:
            await counter.ask(Counter.add, Add())
        assert (await colony.ledger.stats("/n", since=1005, until=1050)).turns == 10
        assert (await colony.ledger.stats("/n", since=0, until=2000)).turns == 12


@pytest.mark.parametrize("bytes_a_read", [100, 1 << 20])
async def test_response_time_includes_the_wait_in_the_mailbox(bytes_a_read, monkeypatch, autojump_clock):
    monkeypatch.setattr(stats, "_BYTES_PER_READ", bytes_a_read)
    async with simulate() as colony:
        scorer = await colony.spawn("/s", Scorer())
        for _ in range(20):
            await scorer.tell(Scorer.work, Work(1))
        await anyio.sleep(30)
        found = await colony.ledger.stats("/s")
        assert (found.turns, found.mean, found.response_mean, found.response_p95) == (20, 1, 10.5, 19)
        assert (await colony.ledger.stats("/s", since=EPOCH + 25)).response_mean is None


async def test_histograms_round_up_by_at_most_a_percent_and_add_up_across_windows(autojump_clock):
    async with simulate() as colony:
        scorer = await colony.spawn("/s", Scorer())
        for seconds in 0, 1, 1.995, 2, 50, 2:
            await scorer.tell(Scorer.work, Work(seconds))
        await anyio.sleep(100)
        whole = await colony.ledger.stats("/s")
        early = await colony.ledger.stats("/s", until=EPOCH + 10)
        late = await colony.ledger.stats("/s", since=EPOCH + 10)
    assert whole.histogram == {0: 1, 1: 1, 1.01**70: 3, 1.01**394: 1}
    assert collections.Counter(early.histogram) + collections.Counter(late.histogram) == whole.histogram
    assert sum(whole.response_histogram.values()) == 6
    assert 56.995 <= max(whole.response_histogram) <= 56.995 * 1.01


async def test_a_clock_that_is_set_back_makes_no_response_shorter_than_its_turn():
    now = [1000.0]
    async with open_colony(clock=lambda: now[0]) as colony:
        scorer = await colony.spawn("/s", Scorer())
        await scorer.tell(Scorer.work, Work())
        now[0] = 500
        await colony.wait_idle()
        await colony.flush()
        found = await colony.ledger.stats("/s")
    assert found.response_mean == found.mean > 0


async def test_the_turns_of_an_older_file_have_no_response_time(tmp_path):
    (tmp_path / "c.db").write_bytes(gzip.decompress((Path(__file__).parent / "schema-3.db.gz").read_bytes()))
    async with open_ledger(tmp_path / "c.db") as ledger:
        cells = [x.path for x in (await ledger.graph()).nodes if x.type != "hive"]
        found = [x for path in cells if (x := await ledger.stats(path)).turns]
    assert found and all(x.mean is not None and x.response_mean is None for x in found)


async def test_a_score_has_its_range_and_variance(autojump_clock):
    async with simulate() as colony:
        scorer = await colony.spawn("/s", Scorer())
        for value in 1, 3, 3, 5:
            await scorer.ask(Scorer.work, Work(1, ((value, None),)))
        assert (await colony.ledger.stats("/s")).scores == {"good": Score(4, 3, 1, 5, 2)}
        assert (await colony.ledger.stats("/s", since=EPOCH + 4)).scores == {"good": Score(1, 5, 5, 5, 0)}


async def test_a_late_score_counts_for_the_time_of_the_work_and_never_for_the_future(autojump_clock):
    async with simulate() as colony:
        scorer = await colony.spawn("/s", Scorer())
        await scorer.ask(Scorer.work, Work(100, ((1, EPOCH + 10), (3, EPOCH + 20), (7, EPOCH + 999))))
        windows = (0, 50), (50, 101)
        found = [await colony.ledger.stats("/s", since=EPOCH + a, until=EPOCH + b) for a, b in windows]
        assert [x.scores["good"] for x in found] == [Score(2, 2, 1, 3, 1), Score(1, 7, 7, 7, 0)]
        with pytest.raises(Undeliverable, match="a score's `at` is a time"):
            await scorer.ask(Scorer.work, Work(0, ((1, math.nan),)))

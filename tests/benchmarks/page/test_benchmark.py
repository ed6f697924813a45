import sqlite3
from contextlib import closing

import anyio

from benchmarks.page.__main__ import main, report_cost, report_times
from benchmarks.page.measure import Speed, Timing
from colony import open_ledger


async def shape_of_a_trace(path):
    async with open_ledger(path) as ledger:
        [dead] = await ledger.dead_letters(limit=1)
        return [(x.envelope, x.body, x.outcome) for x in await ledger.trace(dead.envelope.trace)]


def test_a_small_run_gets_every_page_and_keeps_two_ledgers_of_the_same_hops(tmp_path, capsys):
    main(["--hops", "500", "--keep", str(tmp_path), "--rounds", "1", "--seconds", "0.2", "--open", "/"])
    printed = capsys.readouterr().out
    assert "STATUS" not in printed and "| `/` |" in printed
    assert [x.count(", 1 found") for x in printed.splitlines() if "far end" in x] == [2, 2, 2]
    assert [x.count(", 0 found") for x in printed.splitlines() if "absent" in x] == [2, 2]

    busy, quiet = tmp_path / "busy-500.db", tmp_path / "quiet-500.db"
    with closing(sqlite3.connect(quiet)) as file:
        assert file.execute("SELECT count(*) FROM segments").fetchone()[0] >= 500
    hops = anyio.run(shape_of_a_trace, busy)
    assert len(hops) == 5 and hops == anyio.run(shape_of_a_trace, quiet)


def test_a_slow_page_a_missing_page_and_a_costly_one_are_missed_targets():
    timings = {
        "quick": Timing(0.5, 0.9, 200, None, False),
        "slow once": Timing(0.5, 1.1, 200, None, False),
        "missing": Timing(0.1, 0.1, 404, None, False),
    }
    assert report_times({"busy": timings}) == ["slow once (busy)", "missing (busy)"]
    for middle, missed in (96, []), (94, ["the cost of /"]):
        assert report_cost("/", [(Speed(100, 100), Speed(x, 100)) for x in (80, middle, 99)]) == missed

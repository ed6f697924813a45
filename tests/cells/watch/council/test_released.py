import gzip
from pathlib import Path

import anyio

from colony.testing import simulate
from colony.upgrades import check_db
from tests.cells.council.conftest import own_cache  # noqa: F401
from tests.cells.watch.council.released import ROOT
from tests.cells.watch.council.rig import model
from tests.cells.watch.rig import incidents


async def test_a_released_watch_that_was_killed_in_a_sitting_opens_with_nothing_lost(
    tmp_path, autojump_clock
):
    (db := tmp_path / "db").write_bytes(
        gzip.decompress(Path(__file__).with_name("released.db.gz").read_bytes())
    )
    assert b"around" in db.read_bytes()  # A field of its rows and mail that `Flag` no longer has.
    assert (await check_db(db, root=ROOT)).unreadable == []
    async with simulate(db, root=ROOT, model=model()) as colony:
        await anyio.sleep(3600)
        findings = {x.flag.subject: x.finding for x in await incidents(colony)}
        assert await colony.ledger.dead_letters() == []
    assert {name: x.outcome for name, x in findings.items()} == dict.fromkeys(
        ("judged", "heard", "queued"), "candidate"
    )
    assert [x.remark for x in findings["judged"].votes] == ["it says so"] * 2
    assert [x.seat for x in findings["heard"].votes] == ["neighbours", "operator", "skeptic"]

import json

import anyio
import pytest
from msgspec import msgpack

from cells.alerts.messages import Readings, SourceReading
from cells.watch.archive import rows
from cells.watch.archive.cell import BATCH, Archive
from cells.watch.archive.ingest import MAX_GAUGES
from cells.watch.archive.line_kinds import MAX_WORDINGS
from cells.watch.archive.messages import Count
from cells.watch.messages import Lines
from colony import Table
from tests.cells.watch.archive.feeding import DAY, HOUR, START, archive, every, letters, routine
from tests.cells.watch.rig import CRASH_LOOP, now, stamped

TABLES = [each for each in vars(rows).values() if isinstance(each, Table)]
TEMPLATE = CRASH_LOOP.parents[3] / "templates" / "watch" / "template.json"


async def stored(fed, *tables):
    await fed.colony.wait_idle()
    await fed.colony.flush()
    return [
        row for x in tables or TABLES for row in await fed.colony.ledger.scan("/archive", x, limit=10_000)
    ]


async def idle(fed, days):
    for _ in range(2 * days):
        await anyio.sleep(DAY / 2)
        await fed.ref.tell(Archive.sense, Readings([]))


def test_every_source_of_the_sentinel_feeds_the_archive_and_it_feeds_nothing():
    edges = json.loads(TEMPLATE.read_text())["edges"]
    sources = {name: {x["from"] for x in edges if x["to"] == name} for name in ("sentinel", "archive")}
    assert sources["archive"] == sources["sentinel"] and "archive" not in {each["from"] for each in edges}


async def test_lines_that_come_one_at_a_time_are_buffered_and_survive_a_restart(tmp_path):
    async with archive(tmp_path / "colony.db") as fed:
        await fed.write(every(1, lambda at: f"app[1]: line {at}", 0, BATCH + 5), batch=1)
        assert len(await stored(fed, rows.WAITING)) == 5
    async with archive(tmp_path / "colony.db") as fed:
        assert [each.line for each in await fed.search("line")] == [BATCH + 5]
        assert await stored(fed, rows.WAITING) == []


@pytest.mark.parametrize("count", [1, BATCH])
async def test_no_secret_is_stored(count):
    async with archive() as fed:
        await fed.write([(0, "app[1]: login with password=swordfish and Bearer abcdefghijkl")] * count)
        waiting = await stored(fed)
        assert len(await fed.search("login")) == 1
        data = msgpack.encode([waiting, await stored(fed)])
        assert b"swordfish" not in data and b"abcdefghijkl" not in data


async def test_a_flood_is_counted_in_full_and_pushes_out_no_rare_line():
    async with archive(megabytes=0.1) as fed:
        await fed.write([(0, "kernel: the one rare line")])
        await fed.write(
            every(4, lambda at: f"app[1]: retry {at} of a request {'that is long ' * 12}", 1, DAY)
        )
        assert len(await fed.search("rare")) == 1
        [like] = await fed.search("retry")
        assert (await fed.ref.ask(Archive.count, Count(like, START, START + DAY))).total == DAY // 4
        assert len(msgpack.encode(await stored(fed))) <= 100_000


async def test_a_template_has_a_bounded_number_of_wordings():
    async with archive() as fed:
        await fed.write([(n, f"web[1]: no page for the path /{letters(n)}") for n in range(500)])
        assert len(await stored(fed, rows.TRACKS)) == MAX_WORDINGS + 1


async def test_endless_new_templates_stay_within_the_size_and_the_oldest_go():
    async with archive(megabytes=0.2) as fed:
        await fed.write([(10 * n, f"{letters(n)}[1]: {letters(-n)} x") for n in range(4000)], batch=200)
        assert len(msgpack.encode(await stored(fed))) <= 200_000
        assert [len(await fed.search(letters(n))) for n in (1, 3999)] == [0, 1]


async def test_a_busy_hour_is_thinned_after_three_days_and_deleted_after_its_days(autojump_clock):
    async with archive(days=5) as fed:
        await fed.write(every(60, lambda at: f"app[1]: line {at}.", 0, HOUR))
        await fed.measure("memory", "used", [(0, 1.0)])
        assert len(await fed.search("line 600.")) == 1
        await idle(fed, 4)
        assert [len(await fed.search(words)) for words in ("line 600.", "line 60.")] == [0, 1]
        await idle(fed, 2)
        assert await stored(fed) == []


async def test_a_jump_of_the_clock_wipes_nothing(autojump_clock):
    async with archive() as fed:
        await fed.write(routine())
        await anyio.sleep(400 * DAY)
        await fed.ref.tell(Archive.sense, Readings([]))
        assert len(await fed.search("sysstat")) == 1


async def test_with_zero_megabytes_it_is_off_and_drops_what_it_had(tmp_path):
    async with archive(tmp_path / "colony.db") as fed:
        await fed.write(routine())
    async with archive(tmp_path / "colony.db", megabytes=0) as fed:
        await fed.write(routine())
        assert (await fed.search(""), await stored(fed)) == ([], [])


async def test_gauges_are_limited_in_number_and_sampled_every_five_minutes(autojump_clock):
    async with archive() as fed:
        for _ in range(10):
            await fed.ref.tell(Archive.sense, Readings([SourceReading("memory", samples={"used": now()})]))
            await anyio.sleep(60)
        await fed.search("")
        [hour] = await stored(fed, rows.GAUGE_HOURS)
        assert [len(each) for each in hour.series["used"]] == [2, 2]
        many = [SourceReading(f"s{n}", samples={f"g{k}": 1.0 for k in range(100)}) for n in range(6)]
        await fed.ref.tell(Archive.sense, Readings(many))
        await fed.search("")
        assert len(await stored(fed, rows.GAUGES)) == MAX_GAUGES


async def test_lines_with_no_time_or_a_wrong_one_are_kept(autojump_clock):
    async with archive() as fed:
        await fed.write(routine())
        odd = [stamped(at, f"app[1]: clock {name}", start=0) for at, name in ((9e10, "ahead"), (5, "behind"))]
        await fed.ref.tell(Archive.read, Lines("syslog", 900, odd, now()))
        await fed.ref.tell(Archive.read, Lines("bare", 1, ["no stamp here", "", "nor here"], now()))
        assert [each.at for each in await fed.search("clock")] == [9e10, 5]
        assert [(x.at, x.line) for x in await fed.search("here")] == [(now(), 3), (now(), 1)]
        assert len(await fed.search("sysstat")) == 1 and await fed.patrol(DAY) == []

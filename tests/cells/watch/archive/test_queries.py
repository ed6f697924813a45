import math

import pytest

from cells.alerts.messages import Observation
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Count, Counted, Gauges, NewBefore
from cells.watch.messages import Lines
from tests.cells.watch.archive.feeding import DAY, HOUR, START, archive, every, letters, routine
from tests.cells.watch.rig import stamped


async def test_search_gives_the_latest_line_of_each_template_that_has_all_the_words():
    async with archive() as fed:
        await fed.write(every(HOUR, lambda at: f"db[1]: Disk usage is {at // HOUR}%"))
        await fed.write(
            [(5, "app[2]: the disk has no usage"), (6, "app[2]: disk"), (7, "x[1]: usage of disk", "far")]
        )
        found = await fed.search('"USAGE" disk', until=START + 9 * HOUR, host="box.example.org")
        assert [each.text for each in found] == ["db: Disk usage is 9%", "app: the disk has no usage"]
        assert (found[0].source, found[0].line, found[0].host) == ("syslog", 10, "box")
        assert await fed.search("d.sk") == await fed.search("'; DROP TABLE rows; --") == []


async def test_an_observation_names_the_file_where_the_source_is_a_pattern():
    async with archive() as fed:
        lines = Lines("/srv/*.log*", 40, [stamped(0, "app[1]: hello")], START, "/srv/a.log.1")
        await fed.ref.tell(Archive.read, lines)
        assert [(each.source, each.line) for each in await fed.search("hello")] == [("/srv/a.log.1", 40)]


@pytest.mark.parametrize(
    ("line", "text"),
    [(2, "box: api died"), (1500, "it is a summary"), (0, "box: api: request took too long")],
    ids=["by place", "by a place in a flood", "by text"],
)
async def test_count_finds_the_template(line, text):
    async with archive() as fed:
        await fed.write(every(1, lambda at: f"api[1]: request {at} took too long", 0, 2 * HOUR))
        await fed.write(routine(), "cron")
        like = Observation(START + max(line - 1, 0), "syslog", line, text, host="box")
        found = await fed.ref.ask(Archive.count, Count(like, START + HOUR, START + 3 * HOUR))
    assert (found.total, found.last.line) == (3600, 7200)
    assert found.periods == [(START + HOUR + 600 * n, 600 * (n < 6)) for n in range(12)]


async def test_count_of_an_unknown_line_is_nothing():
    async with archive() as fed:
        await fed.write(routine())
        like = Observation(START, "other", 1, "no such words")
        assert await fed.ref.ask(Archive.count, Count(like, 0, math.inf)) == Counted()


async def test_gauges_that_moved_most_come_first():
    async with archive() as fed:
        times = range(0, DAY + 1, 300)
        for number in range(10):
            await fed.measure("app", f"noise {number}", [(at, 50 + at % 11) for at in times])
        await fed.measure("memory", "used", [(at, max(20, 90 - (DAY - at) / 100)) for at in times])
        await fed.measure("app", "broken", [(DAY, math.nan), (DAY, math.inf)])
        found = await fed.ref.ask(Archive.gauges, Gauges(START + DAY))
        assert (len(found), found[0].text, found[1].note) == (8, "used is 90", "steady")
        assert found[0].note.startswith("rose from 2")
        assert len(await fed.ref.ask(Archive.gauges, Gauges(START + DAY, "Memory"))) == 1
        assert await fed.ref.ask(Archive.gauges, Gauges(START + DAY, "broken")) == []


async def test_new_before_lists_what_was_new_or_long_absent():
    end = 4 * DAY
    rows = [
        (2 * HOUR, "a[1]: long ago"),
        (end - 50, "a[1]: long ago"),
        (end - 20, "b[1]: fresh"),
        (end + 9, "c[1]: late"),
    ]
    async with archive() as fed:
        await fed.write([*routine(end), *rows])
        found = await fed.ref.ask(Archive.new_before, NewBefore(START + end, HOUR))
    assert [(x.text, x.note) for x in found] == [
        ("a: long ago", "back after 4 days, 1 time"),
        ("b: fresh", "new, 1 time"),
    ]


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, 1e300, -1.0, 0.0, START + DAY])
async def test_any_number_gives_a_bounded_answer(odd):
    async with archive() as fed:
        await fed.write(
            [*routine(), *((n * HOUR, f"{letters(n)}[1]: {letters(-n)} " * 40) for n in range(20))]
        )
        await fed.measure("memory", "used", [(0, 1.0), (odd, 2.0)])
        [like, *_] = await fed.search("sysstat")
        for other in odd, -odd, START:
            lists = [
                await fed.search("", odd, other),
                await fed.search("( [ * \\ \0 " * 9999, other, odd),
                await fed.ref.ask(Archive.gauges, Gauges(odd)),
                await fed.ref.ask(Archive.new_before, NewBefore(odd, other)),
            ]
            assert all(len(each) <= 8 and all(len(x.text) <= 200 for x in each) for each in lists)
            counted = await fed.ref.ask(Archive.count, Count(like, odd, other))
            assert len(counted.periods) <= 12 and all(math.isfinite(at) for at, _ in counted.periods)
        assert await fed.patrol(odd) == []

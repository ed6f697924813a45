import pytest

from tests.cells.watch.archive.feeding import DAY, HOUR, MINUTE, START, archive, every, letters, routine
from tests.cells.watch.archive.fortnight import healthy

BACKUP = "CRON[9]: (root) CMD (/usr/local/bin/backup)"
BEAT = "sensor[3]: heartbeat sent"


async def patrolled(rows, at):
    async with archive() as fed:
        await fed.write(rows)
        return await fed.patrol(at)


async def daily_patrols(rows, gauges, start, days=14):
    found = []
    async with archive() as fed:
        for end in range(start + DAY, start + (days + 1) * DAY, DAY):
            await fed.write([row for row in rows if end - DAY <= row[0] < end])
            for (source, name), values in gauges.items():
                await fed.measure(source, name, [each for each in values if end - DAY <= each[0] < end])
            found += await fed.patrol(end)
    return found


@pytest.mark.parametrize("seed", range(4))
async def test_a_healthy_fortnight_gives_nothing(seed):
    assert [each.summary for each in await daily_patrols(*healthy(seed))] == []


async def test_a_nightly_job_that_stopped_is_reported_once_with_its_last_line():
    async with archive() as fed:
        await fed.write([*routine(8 * DAY), *every(DAY, BACKUP, 3 * HOUR, 7 * DAY)])
        assert await fed.patrol(8 * DAY) == []  # It has missed one night.
        await fed.write(routine(9 * DAY, 8 * DAY))
        [flag] = await fed.patrol(9 * DAY)
        assert (flag.kind, flag.severity, flag.floor, flag.key) == (
            "routine_stopped",
            "notice",
            "digest",
            "box/CRON",
        )
        assert "came every 24 hours has not come for 3 days" in flag.summary and "backup" in flag.summary
        assert fed.written["syslog"][flag.quotes[0].line - 1][1] == BACKUP
        assert (flag.at, flag.fact.split()[0]) == (START + 9 * DAY, "routine_stopped")
        await fed.write(routine(10 * DAY, 9 * DAY))
        assert await fed.patrol(10 * DAY) == []


async def test_a_weekly_job_is_overdue_a_day_after_it_was_due():
    [flag] = await patrolled([*routine(30 * DAY), *every(7 * DAY, BACKUP, 3 * HOUR, 22 * DAY)], 30 * DAY)
    assert "every 7 days" in flag.summary


async def test_a_heartbeat_that_stops_again_is_reported_again():
    rows = [
        *routine(17 * DAY),
        *every(300, BEAT, 0, 3 * DAY),
        *every(300, BEAT, 3 * DAY + 12 * HOUR, 11 * DAY),
    ]
    found = []
    async with archive() as fed:
        for end in range(8 * HOUR, 17 * DAY, DAY):
            await fed.write([row for row in rows if end - DAY <= row[0] < end])
            found += await fed.patrol(end)
    assert ["every 5 minutes" in each.summary for each in found] == [True, True]


@pytest.mark.parametrize(
    "rest",
    [
        [],
        routine(9 * DAY, 9 * DAY - HOUR),
        [*routine(9 * DAY, 7 * DAY), *every(300, "sensor[3]: sent a sign of life", 7 * DAY, 9 * DAY)],
    ],
    ids=["the log ended", "the machine was off", "it was reworded"],
)
async def test_a_line_is_not_overdue_if(rest):
    assert await patrolled([*routine(7 * DAY), *every(300, BEAT, 0, 7 * DAY), *rest], 9 * DAY) == []


async def test_a_task_that_ended_is_not_overdue_once_it_is_the_oldest_line_on_record():
    async with archive(days=7) as fed:
        await fed.write(
            [*routine(10 * DAY), *every(300, "copy[1]: moved a file", 2 * DAY, 5 * DAY)], batch=50
        )
        assert await fed.patrol(10 * DAY) == []


async def test_an_error_that_stops_is_not_overdue():
    assert (
        await patrolled([*routine(9 * DAY), *every(300, "app[1]: ERROR no luck", 0, 7 * DAY)], 9 * DAY) == []
    )


async def test_a_filling_disk_is_reported_with_the_day_on_which_it_is_full():
    async with archive() as fed:
        values = [(at, 50 + 2 * at / DAY) for at in range(0, 10 * DAY, HOUR)]
        await fed.measure("disk:/srv", "/srv used, in percent,", values)
        [flag] = await fed.patrol(10 * DAY)
    assert (flag.kind, flag.key, flag.line) == ("slow_drift", "disk:/srv#/srv used, in percent,", 0)
    assert (
        flag.summary == "/srv used, in percent, rose from 53 to 69 in 8 days, and would reach 100 in 15 days"
    )


async def test_a_step_is_no_drift():
    async with archive() as fed:
        await fed.measure(
            "app", "queue", [(at, 10 if at < 12 * DAY else 90) for at in range(0, 25 * DAY, HOUR)]
        )
        assert await fed.patrol(25 * DAY) == []


async def test_a_number_that_grows_in_a_routine_line_is_a_drift_and_a_counter_is_not():
    leak = every(HOUR, lambda at: f"api[4]: served {at} so far, rss {300 + at // 2000} MB", 0, 10 * DAY)
    [flag] = await patrolled(leak, 10 * DAY)
    assert (flag.kind, flag.key) == ("slow_drift", "box/api")
    assert "rose from 364 MB to 709 MB in 8 days" in flag.summary


async def test_a_daily_count_that_grows_under_a_weekly_cycle_is_a_drift():
    counts = [(20 + 12 * day) // (1 if day % 7 < 5 else 5) for day in range(12)]
    rows = [
        (day * DAY + n * DAY // x, "db[2]: WARNING slow query")
        for day, x in enumerate(counts)
        for n in range(x)
    ]
    [flag] = await patrolled([*routine(12 * DAY), *rows], 12 * DAY)
    assert "the daily count of a line rose from 32 to 152" in flag.summary


def workers(periods, until=2 * DAY):
    return [row for n, x in enumerate(periods, 1) for row in every(x, f"worker@{n}[5]: job done", 0, until)]


async def test_one_instance_with_errors_is_unlike_its_siblings():
    errors = every(30 * MINUTE, "worker@3[5]: ERROR cannot reach the queue", DAY, 2 * DAY)
    [flag] = await patrolled([*workers([300] * 4), *errors], 2 * DAY - 1)
    assert (flag.kind, flag.key) == ("unlike_siblings", "box/worker@3")
    assert "worker@3 wrote 48 errors in a day, and its 3 siblings none" in flag.summary
    assert "cannot reach the queue" in flag.quotes[0].text


async def test_errors_that_all_siblings_have_are_no_difference():
    errors = [x for n in (1, 2, 3) for x in every(n * 900, f"worker@{n}[5]: ERROR no luck", 0, 2 * DAY)]
    assert await patrolled([*workers([300] * 3), *errors], 2 * DAY - 1) == []


async def test_one_instance_that_does_little_is_unlike_its_siblings():
    [flag] = await patrolled(workers([300, 3600, 300]), 2 * DAY - 1)
    assert "worker@2 wrote 24 lines in a day, and its 2 siblings 288 each" in flag.summary


@pytest.mark.parametrize(("since", "found"), [(0, []), (3 * DAY, ["c/api"])])
async def test_a_host_is_unlike_the_others_in_its_rate_only_if_it_was_like_them(since, found):
    rows = [row for host in "abc" for row in every(600, "api[1]: served a page", 0, 4 * DAY, host)]
    rows += every(100, "api[1]: served a page", since, 4 * DAY, "c")
    assert [each.key for each in await patrolled(rows, 4 * DAY - 1)] == found


async def test_a_patrol_gives_eight_with_the_most_severe_first_and_the_rest_next_time():
    async with archive() as fed:
        for number in range(10):
            await fed.write(every(HOUR, f"{letters(number)}[1]: still here", 0, 8 * DAY))
        await fed.write(routine(10 * DAY))
        await fed.measure(
            "disk:/", "/ used, in percent,", [(x, 55 + 4 * x / DAY) for x in range(0, 10 * DAY, HOUR)]
        )
        first, second, third = [await fed.patrol(10 * DAY) for _ in range(3)]
    assert (len(first), first[0].source, len(second), third) == (8, "disk:/", 3, [])

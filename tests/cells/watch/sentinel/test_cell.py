import anyio
import pytest

from cells.alerts.incident_keys import this_host
from cells.alerts.messages import Check, Readings, SourceReading
from cells.watch.messages import Lines
from cells.watch.sentinel.cell import SENSES
from cells.watch.sentinel.metric_anomalies import SeriesJudge
from colony.testing import EPOCH, simulate
from tests.cells.watch.rig import flag, incidents, now, raise_flag, rows, sent, stamped, watch

KILL = "kernel: Out of memory: Killed process {} (llm) total-vm:1kB"


def written(*texts, **more):
    return Lines("log", 1, [stamped(now() - EPOCH, text) for text in texts], now(), **more)


async def test_a_crash_loop_is_seen_across_a_restart(tmp_path, autojump_clock):
    for pid, alerts in (1, []), (2, ["critical"]), (3, ["critical"]):
        async with watch(tmp_path / "colony.db") as colony:
            await colony.tell("/watch/sentinel", written(KILL.format(pid), "app[1]: ERROR no index"))
            await anyio.sleep(600)
            assert [x.severity for x in await sent(colony)] == alerts
            assert [x.flags for x in await incidents(colony)] == [pid, 1]


async def test_old_errors_in_a_backlog_are_learned_and_not_sent(autojump_clock):
    async with watch() as colony:
        old = written(KILL.format(1), "kernel: Kernel panic - then", backlog=True)
        await colony.tell("/watch/sentinel", Lines("log", 1, old.texts, now() + 7200, backlog=True))
        assert await incidents(colony) == []
        assert [x.lines for x in await rows(colony, "sentinel", SENSES)] == [2]


async def test_a_blind_source_alerts_and_so_does_its_return(autojump_clock):
    async with watch() as colony:
        for blind in "Permission denied", "Permission denied", None:
            await colony.tell("/watch/sentinel", Readings([SourceReading("app.log", blind)]))
            await anyio.sleep(300)
        assert [x.teaser for x in await sent(colony)] == [
            "BLIND: app.log: Permission denied",
            "Back to normal after 10 minutes: app.log can be read again",
        ]
        assert (await incidents(colony))[0].finding.outcome == "inconclusive"


async def test_going_blind_is_no_recovery(autojump_clock):
    async with watch() as colony:
        full = Check("disk_full", "/", True, "/ is full", "critical")
        await colony.tell("/watch/sentinel", Readings([SourceReading("disk", None, [full])]))
        await colony.tell("/watch/sentinel", Readings([SourceReading("disk", "it hangs")]))
        await anyio.sleep(600)
        assert [x.severity for x in await sent(colony)] == ["critical", "warning"]


async def test_a_sampled_metric_is_learned_and_its_jump_flagged(autojump_clock):
    async with watch() as colony:
        for value in [40.0 + n % 3 for n in range(200)] + [95.0]:
            assert await incidents(colony) == []
            await colony.tell("/watch/sentinel", Readings([SourceReading("memory", samples={"used": value})]))
            await anyio.sleep(300)
        assert [x.flag.summary[:10] for x in await incidents(colony)] == ["used is 95"]


async def test_a_failing_message_does_not_block_later_ones(autojump_clock, monkeypatch):
    def fail(*_):
        raise RuntimeError("it cannot be judged")

    monkeypatch.setattr(SeriesJudge, "judge", fail)
    async with simulate(root={"cells": {"sentinel": {"type": "sentinel"}}}) as colony:
        await colony.tell("/sentinel", Readings([SourceReading("memory", samples={"used": 1.0})]))
        await colony.tell("/sentinel", Readings([SourceReading("disk")]))
        await anyio.sleep(1)
        await colony.flush()
        assert [x.source for x in await colony.ledger.scan("/sentinel", SENSES)] == ["disk"]
        assert [x.code for x in await colony.ledger.dead_letters()] == ["handler_failed"]


HOUR = 3600
EXIT = "systemd[1]: {}.service: Main process exited, code=exited, status=1/FAILURE"
START = "systemd[1]: Started {}.service - a service."


def crash_loop(name, at):
    return [stamped(at + n, (EXIT, START)[n % 2].format(name)) for n in range(6)]


async def test_a_backlog_is_read_to_its_end_and_its_live_faults_go_first(tmp_path, autojump_clock):
    async with watch(tmp_path / "colony.db") as colony:
        await colony.tell("/watch/sentinel", written("app[1]: all is well"))
    await anyio.sleep(12 * HOUR)
    async with watch(tmp_path / "colony.db") as colony:
        for name, hour in ("old1", 1), ("old2", 1.1), ("old3", 1.2), ("live1", 11.7), ("live2", 11.8):
            await colony.tell("/watch/sentinel", Lines("log", 1, crash_loop(name, hour * HOUR), now()))
            await anyio.sleep(0.1)
        await anyio.sleep(600)
        *live, old = await sent(colony)
    assert [(x.severity, x.teaser[:10]) for x in live] == [("critical", f"box: live{n}") for n in (2, 1)]
    assert all(x.at < EPOCH + 12 * HOUR + 5 for x in live)
    assert (old.severity, old.text.count("Already over: box: old")) == ("warning", 3)


async def test_a_loop_that_ended_in_a_log_that_then_fell_silent_is_no_live_fault(autojump_clock):
    async with watch() as colony:
        await colony.tell("/watch/sentinel", written("app[1]: all is well"))
        await anyio.sleep(12 * HOUR)
        await colony.tell("/watch/sentinel", Lines("log", 1, crash_loop("old", HOUR), now()))
        await anyio.sleep(600)
        assert [x.teaser[:22] for x in await sent(colony)] == ["Already over: box: old"]


async def test_the_first_reading_after_downtime_does_not_end_a_loop(autojump_clock):
    async with watch() as colony:
        await colony.tell("/watch/sentinel", Lines("log", 1, crash_loop("web", 0), now()))
        await anyio.sleep(2 * HOUR)
        await colony.tell("/watch/sentinel", Readings([SourceReading("log")]))
        await anyio.sleep(200)
        assert [x.severity for x in await sent(colony)] == ["critical"]


async def test_a_log_in_another_time_zone_is_held_for_seconds_at_most(autojump_clock):
    async with watch() as colony:
        for second in range(0, 60, 2):
            text = "kernel: Kernel panic - not syncing" if second == 20 else "app[1]: all is well"
            await colony.tell("/watch/sentinel", Lines("log", 1, [stamped(second - 5 * HOUR, text)], now()))
            await anyio.sleep(2)
        assert [(x.severity, round(x.at - EPOCH)) for x in await sent(colony)] == [("critical", 20)]


async def disks(colony, *full):
    checks = {x: Check("disk_full", x, x in full, f"{x} is measured", "critical") for x in ("/", "/data")}
    await colony.tell(
        "/watch/sentinel", Readings([SourceReading(f"disk:{x}", None, [checks[x]]) for x in checks])
    )
    await anyio.sleep(60)


async def no_space(colony, what):
    line = stamped(
        now() - EPOCH, f"postgres[7]: could not write {what}: No space left on device", this_host()
    )
    await colony.tell("/watch/sentinel", Lines("log", 1, [line], now()))
    await anyio.sleep(30)


@pytest.mark.parametrize("what", ['to file "/data/pg/1"', "a block"])
@pytest.mark.parametrize("log_first", [True, False])
async def test_a_full_disk_that_a_log_and_a_gauge_see_is_one_incident(what, log_first, autojump_clock):
    async with watch() as colony:
        await disks(colony, *["/data"] * (not log_first))
        await no_space(colony, what)
        await disks(colony, "/data")
        await no_space(colony, what)
        for _ in range(4):
            await disks(colony)
        assert [(x.number, x.severity) for x in await sent(colony)] == [(1, "critical"), (1, "recovered")]


async def test_another_full_filesystem_is_a_separate_incident(autojump_clock):
    async with watch() as colony:
        await disks(colony)
        for path in "/data/a", "/data/b/c", "/var/lib/d", "/mnt/usb/e":
            await no_space(colony, f'to file "{path}"')
        assert [x.number for x in await sent(colony)] == [1, 2, 3]


async def test_a_removed_check_is_closed_and_not_reported_as_healthy(autojump_clock):
    async with watch() as colony:
        await disks(colony, "/data")
        await colony.tell("/watch/sentinel", Readings([SourceReading("disk:/data")]))
        await anyio.sleep(600)
        assert (await sent(colony))[1].teaser == "Closed after 60 seconds: /data is no longer watched"


async def test_a_delayed_push_gives_the_current_cause_and_stays_critical(autojump_clock):
    async def look(*checks):
        await colony.tell("/watch/sentinel", Readings([SourceReading("redis", None, list(checks))]))
        await anyio.sleep(60)

    async with watch(gate={"critical_cap": 1}) as colony:
        await raise_flag(colony, flag("other", "critical"))
        for severity, cause in ("critical", "refused"), ("critical", "MISCONF"), ("warning", "slow"):
            await look(Check("tcp", "redis", True, f"redis: {cause}", severity))
        await anyio.sleep(120)
        assert [(x.severity, x.teaser) for x in await sent(colony)][1:] == [("critical", "redis: MISCONF")]

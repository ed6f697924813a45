from datetime import UTC, datetime, time
from itertools import pairwise
from zoneinfo import ZoneInfo

import anyio
import msgspec
import pytest

from cells.alerts.gate import store
from cells.alerts.gate.cell import Ack, Gate, Ignore, Mute, Tell
from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import as_pattern, matches
from cells.alerts.gate.quiet_hours import end_of_quiet
from cells.alerts.messages import Recovered
from colony import DiskAlarm, MutationRejected
from colony.testing import EPOCH
from tests.cells.clock import set_clock
from tests.cells.watch.rig import flag, incidents, now, raise_flag, sent, watch

HOUR, DAY = 3600, 86400
NIGHT = {"quiet_hours": "22:00-07:00"}


def over(name="web", **more):
    return Recovered(f"box/{name}", now(), f"{name} is back", **more)


async def order(colony, handler, message):
    return await colony.ref("/watch/gate", Gate).ask(handler, message)


async def story(colony):
    return [(round(x.at - EPOCH), x.severity) for x in await sent(colony)]


async def test_an_incident_alerts_only_when_it_begins_worsens_or_recovers(autojump_clock):
    async with watch() as colony:
        for severity in "warning", "warning", "critical", "critical", "warning":
            await raise_flag(colony, flag(severity=severity))
            await anyio.sleep(HOUR)
        await raise_flag(colony, over())
        await anyio.sleep(2 * DAY)
        assert await story(colony) == [
            (120, "warning"),
            (2 * HOUR, "critical"),
            (5 * HOUR + 120, "recovered"),
        ]


async def test_quiet_hours_hold_a_warning_through_a_restart_but_not_a_critical(tmp_path, autojump_clock):
    async with watch(tmp_path / "colony.db", gate=NIGHT) as colony:
        await raise_flag(colony, flag("web"))
        await raise_flag(colony, flag("db", "critical"))
        await anyio.sleep(HOUR)
    async with watch(tmp_path / "colony.db", gate=NIGHT) as colony:
        await anyio.sleep(DAY)
        assert await story(colony) == [(0, "critical"), (7 * HOUR, "warning")]


async def test_warnings_held_by_quiet_hours_are_merged_into_one(autojump_clock):
    async with watch(gate=NIGHT) as colony:
        for name in "abc":
            await raise_flag(colony, flag(name))
        await anyio.sleep(DAY)
        [merged] = await sent(colony)
        assert (merged.at - EPOCH, merged.severity) == (7 * HOUR, "warning")
        assert merged.teaser == "3 incidents: a is warning; b is warning; c is warning"


async def test_what_is_over_before_it_is_sent_is_left_to_the_digest(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag())
        await raise_flag(colony, over())
        await anyio.sleep(DAY)
        assert await story(colony) == [(9 * HOUR, "digest")]


async def test_a_passing_check_does_not_end_a_loop_that_a_log_tells_of(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="critical"))
        await raise_flag(colony, over(probed=True))
        await anyio.sleep(HOUR)
        assert await story(colony) == [(0, "critical")]


async def test_warnings_beyond_the_cap_wait_for_the_digest_and_one_message_says_so(autojump_clock):
    async with watch() as colony:
        for number in range(12):
            await raise_flag(colony, flag(f"service{number}x"))
            await anyio.sleep(600)
        await anyio.sleep(5 * DAY)
        *pushes, notice, digest = await sent(colony)
    assert [x.teaser for x in pushes] == [f"service{number}x is warning" for number in range(5)]
    assert notice.teaser == "The cap of 5 warnings a day is reached, with service5x is warning"
    assert (digest.severity, digest.at - EPOCH) == ("digest", 9 * HOUR)
    assert all(f"service{number}x" in digest.text for number in range(12))


async def test_criticals_beyond_the_cap_are_merged_and_none_waits_five_minutes(autojump_clock):
    async with watch() as colony:
        for name in "abcdef":
            await raise_flag(colony, flag(name, "critical"))
            await anyio.sleep(10)
        await anyio.sleep(HOUR)
        await raise_flag(colony, flag("raid", "critical"))
        assert await story(colony) == [(at, "critical") for at in (0, 10, 20, 260, HOUR + 60)]
        merged = (await sent(colony))[3]
        assert merged.teaser == "3 incidents: d is critical; e is critical; f is critical"
        assert await order(colony, Gate.ack, Ack(merged.number)) is None
        assert [x.flag.subject for x in await incidents(colony) if x.acked] == ["d", "e", "f"]


async def test_a_full_daily_cap_does_not_stop_a_critical(autojump_clock):
    async with watch(gate={"daily_cap": 1}) as colony:
        await raise_flag(colony, flag("a"))
        await anyio.sleep(600)
        await raise_flag(colony, flag("b", "critical"))
        assert await story(colony) == [(120, "warning"), (600, "critical")]


async def test_with_no_model_unjudged_flags_make_one_digest(autojump_clock):
    async with watch() as colony:
        for name in "ab":
            await raise_flag(colony, flag(name, "notice", "none"))
        await anyio.sleep(3 * DAY)
        [digest] = await sent(colony)
        assert (digest.severity, digest.text.count("inconclusive")) == ("digest", 2)


async def test_a_mute_holds_until_it_ends(autojump_clock):
    async with watch() as colony:
        gate = colony.ref("/watch/gate", Gate)
        assert await gate.ask(Gate.mute, Mute("W*", HOUR)) is None
        await raise_flag(colony, flag(severity="critical"))
        await anyio.sleep(DAY)
        assert await story(colony) == [(HOUR, "critical")]
        assert any("it is muted" in note for _, note in (await incidents(colony))[0].trail)
        assert "is not muted" in await gate.ask(Gate.mute, Mute("w*", 0))


async def test_an_acknowledged_incident_alerts_only_if_it_worsens(autojump_clock):
    async with watch() as colony:
        gate = colony.ref("/watch/gate", Gate)
        await raise_flag(colony, flag())
        assert await gate.ask(Gate.ack, Ack(1)) is None
        assert "no incident 9" in await gate.ask(Gate.ack, Ack(9))
        await anyio.sleep(DAY)
        assert (await incidents(colony))[0].told is None
        await raise_flag(colony, flag(severity="critical"))
        assert await story(colony) == [(DAY, "critical")]


async def test_the_full_text_comes_on_request_and_obeys_no_escape_code(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="notice", floor="none", summary="a\x1b[2Jb\nc"))
        await colony.ref("/watch/gate", Gate).ask(Gate.tell, Tell(1))
        [reply] = await sent(colony)
        assert (reply.severity, reply.teaser) == ("reply", r"a\x1b[2Jb\nc")
        assert "7: the line itself" in reply.text


@pytest.mark.parametrize(
    ("evening", "end", "hours"), [((3, 28), time(7), 8), ((10, 24), time(7), 10), ((3, 28), time(2, 30), 4)]
)
def test_quiet_hours_follow_the_clock_change(evening, end, hours):
    zone = ZoneInfo("Europe/Berlin")
    began = datetime(2026, *evening, 22, tzinfo=zone).astimezone(UTC).timestamp()
    assert end_of_quiet((time(22), end), zone, began) - began == hours * HOUR


@pytest.mark.parametrize(
    "params", [{"time_zone": "Mars/Olympus"}, {"quiet_hours": "night"}, {"digest_at": "25:00"}]
)
async def test_a_bad_param_is_named(params, autojump_clock):
    with pytest.raises(MutationRejected, match=next(iter(params.values()))):
        async with watch(gate=params):
            pass


async def test_the_colonys_own_full_disk_is_critical_and_recovers(autojump_clock):
    async with watch() as colony:
        for full in True, False:
            await colony.ref("/watch/gate", Gate).ask(Gate._disk, DiskAlarm(full, "/srv/colony.db"))
            await anyio.sleep(600)
        assert await story(colony) == [(0, "critical"), (720, "recovered")]


async def test_a_new_fact_is_news_and_the_same_fact_is_counted(autojump_clock):
    async with watch() as colony:
        for disk in "sdb", "sdb", "sdc":
            await raise_flag(colony, flag("md0", "critical", fact=disk, summary=f"{disk} failed"))
            await anyio.sleep(600)
        first, second = await sent(colony)
    assert (first.teaser, first.brief) == ("sdb failed", "the line itself")
    assert (second.teaser, second.number, second.at - EPOCH) == ("sdc failed", first.number, 1200)
    assert "Also: sdb failed (2 times" in second.text


async def test_a_log_and_a_check_that_see_one_fault_make_one_push(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag("disk", "critical"))
        await raise_flag(colony, flag("disk", "critical", line=0, lasting=True))
        await anyio.sleep(HOUR)
        await raise_flag(colony, over("disk", probed=True))
        await anyio.sleep(DAY)
        assert await story(colony) == [(0, "critical"), (HOUR + 120, "recovered")]


async def test_an_incident_is_over_only_when_its_last_lasting_fact_is(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="critical", fact="loop", lasting=True))
        await raise_flag(colony, flag(line=0, fact="down", lasting=True))
        await raise_flag(colony, over(facts=["loop"]))
        await anyio.sleep(HOUR)
        assert await story(colony) == [(0, "critical")]
        await raise_flag(colony, over(probed=True, facts=["down"]))
        await anyio.sleep(HOUR)
        assert (await sent(colony))[1].teaser == "Back to normal after 60 minutes: web is back"


async def test_a_recovery_and_a_return_are_told_whatever_the_cap(autojump_clock):
    async with watch(gate={"daily_cap": 1}) as colony:
        for _ in range(2):
            await raise_flag(colony, flag(lasting=True))
            await anyio.sleep(600)
            await raise_flag(colony, over())
            await anyio.sleep(600)
        alerts = await sent(colony)
    assert [x.severity for x in alerts] == ["warning", "recovered"] * 2
    assert alerts[2].teaser == "Again: web is warning"


async def test_a_line_about_the_restart_does_not_take_back_the_recovery(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="critical", lasting=True))
        await raise_flag(colony, over())
        await raise_flag(colony, flag(severity="notice", floor="none", kind="new_template"))
        await anyio.sleep(HOUR)
        assert await story(colony) == [(0, "critical"), (120, "recovered")]


@pytest.mark.parametrize(
    ("down", "begins"),
    [(600, ["critical", "recovered"] * 2), (30, [])],
    ids=["told", "each too short to tell"],
)
async def test_flapping_is_told_once_and_over_after_a_steady_hour(down, begins, autojump_clock):
    async with watch() as colony:
        for _ in range(9):
            await raise_flag(colony, flag(severity="critical" if begins else "warning", lasting=True))
            await anyio.sleep(down)
            await raise_flag(colony, over())
            ended = now()
            await anyio.sleep(600)
        await anyio.sleep(2 * HOUR)
        *before, flapping, steady = await sent(colony)
    assert [x.severity for x in before] == begins
    assert flapping.teaser.startswith("Flapping, 3 failures in a row: web is")
    assert (steady.severity, steady.at) == ("recovered", ended + HOUR)


async def test_what_flapped_and_then_stays_down_is_told_so(autojump_clock):
    async with watch() as colony:
        for _ in range(3):
            await raise_flag(colony, over())
            await raise_flag(colony, flag(severity="critical", lasting=True))
            await anyio.sleep(600)
        await anyio.sleep(3 * HOUR)
        assert [x.teaser.partition(",")[0] for x in await sent(colony)][1:] == ["Flapping", "Was flapping"]


async def test_a_lasting_fault_is_told_at_growing_intervals_until_it_is_acknowledged(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="critical", lasting=True, line=0))
        await anyio.sleep(HOUR)
        await raise_flag(colony, flag(severity="critical", lasting=True, line=0, count=0, summary="99% full"))
        await anyio.sleep(25 * DAY)
        await order(colony, Gate.ack, Ack(1))
        await anyio.sleep(30 * DAY)
        await raise_flag(colony, over(probed=True))
        await anyio.sleep(HOUR)
        *told, last = await sent(colony)
    assert [(b.at - a.at) / HOUR for a, b in pairwise(told)] == [4, 8, 16, 32, 64, 128, 168, 168]
    assert (told[1].severity, told[1].teaser) == ("critical", "Still, after 4 hours: 99% full")
    assert last.severity == "recovered"


async def test_an_event_is_told_again_only_if_it_recurs(autojump_clock):
    async with watch(gate=NIGHT) as colony:
        await raise_flag(colony, flag("login", "critical"))
        for _ in range(10):
            await raise_flag(colony, flag("backup", "critical"))
            await anyio.sleep(DAY)
        await anyio.sleep(30 * DAY)
        _, *pushes, digest = await sent(colony)
    assert [(x.at - EPOCH) / DAY for x in pushes] == [0, 1, 3, 7]
    assert pushes[-1].teaser == "Again, 8 times in 7 days: backup is critical"
    assert (digest.severity, "10 flags: backup" in digest.text) == ("digest", True)


async def test_a_fault_that_eased_is_news_when_it_worsens_again(autojump_clock):
    async with watch() as colony:
        for severity, count in ("critical", 1), ("warning", 0), ("critical", 1):
            await raise_flag(colony, flag(severity=severity, count=count, lasting=True, line=0))
            await anyio.sleep(1.5 * HOUR)
        assert await story(colony) == [(0, "critical"), (3 * HOUR, "critical")]


async def test_open_incidents_are_in_each_digest(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag("raid", "critical", lasting=True))
        for name in "ab":
            await raise_flag(colony, flag(name, "notice", "none"))
            await anyio.sleep(DAY)
        digests = [x for x in await sent(colony) if x.severity == "digest"]
    assert [x.text.splitlines()[0].strip() for x in digests] == ["1  critical, 1 flag: raid is critical"] * 2


async def test_an_alert_sent_in_quiet_hours_gets_its_recovery_in_them_too(autojump_clock):
    async with watch(gate=NIGHT) as colony:
        await raise_flag(colony, flag(severity="critical"))
        await raise_flag(colony, over())
        await anyio.sleep(HOUR)
        assert await story(colony) == [(0, "critical"), (120, "recovered")]


async def test_what_came_and_went_under_a_mute_is_left_to_the_digest(autojump_clock):
    async with watch() as colony:
        await order(colony, Gate.mute, Mute("web", HOUR))
        await raise_flag(colony, flag(severity="critical", lasting=True))
        await raise_flag(colony, over())
        await anyio.sleep(DAY)
        assert await story(colony) == [(9 * HOUR, "digest")]


async def test_a_mute_by_words_holds_no_other_fact_of_the_incident(autojump_clock):
    async with watch() as colony:
        await order(colony, Gate.mute, Mute("Too  Slow", DAY))
        await raise_flag(colony, flag(severity="critical", fact="a", summary="web is too slow"))
        assert await story(colony) == []
        await raise_flag(colony, flag(severity="critical", fact="b", summary="web lost its data"))
        assert [x.teaser for x in await sent(colony)] == ["web lost its data (and 1 more)"]


async def test_what_is_ignored_stays_silent_through_a_restart_until_that_is_undone(tmp_path, autojump_clock):
    async with watch(tmp_path / "colony.db") as colony:
        assert await order(colony, Gate.ignore, Ignore("web.service")) is None
    async with watch(tmp_path / "colony.db") as colony:
        await raise_flag(colony, flag(severity="critical", lasting=True))
        await raise_flag(colony, flag(severity="notice", floor="none", kind="new_template"))
        await anyio.sleep(40 * DAY)
        assert await story(colony) == []
        assert await order(colony, Gate.ignore, Ignore("web", undo=True)) is None
        assert await story(colony) == [(40 * DAY, "critical")]
        assert "is not ignored" in await order(colony, Gate.ignore, Ignore("web", undo=True))
        assert "nearly everything" in await order(colony, Gate.ignore, Ignore("*"))


async def test_ignoring_an_incident_hides_no_other_or_more_severe_fact(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(fact="slow"))
        assert await order(colony, Gate.ignore, Ignore("1")) is None
        assert "no incident 9" in await order(colony, Gate.ignore, Ignore("9"))
        await anyio.sleep(30 * DAY)
        for each in flag(fact="slow"), flag(fact="full"), flag(fact="slow", severity="critical"):
            await raise_flag(colony, each)
            await anyio.sleep(600)
        assert await story(colony) == [(30 * DAY + 720, "warning"), (30 * DAY + 1200, "critical")]


@pytest.mark.parametrize(
    ("pattern", "found"),
    {
        "app.log": 1,
        "/var/log/*": 1,
        "WEB": 1,
        "is  full": 1,
        "line itself": 1,
        "7": 1,
        "98": 0,
        "backup": 0,
    }.items(),
)
async def test_a_pattern_finds_a_file_a_service_a_number_or_whole_words(pattern, found):
    full = flag(file="/var/log/app.log", summary="/backup is full at 98 percent")
    assert matches(as_pattern(pattern), full, 7) == found


async def test_nothing_waits_a_year_after_the_clock_was_wrong(monkeypatch, autojump_clock):
    async with watch(gate={"critical_cap": 1}) as colony:
        set_clock(monkeypatch, ahead=365 * DAY)
        for name in "ab":
            await raise_flag(colony, flag(name, "critical", lasting=True))
        set_clock(monkeypatch, ahead=0)
        await anyio.sleep(5 * HOUR)
        assert [x.teaser[:13] for x in await sent(colony)] == [
            "a is critical",
            "b is critical",
            "2 still open:",
        ]


async def test_a_full_store_evicts_minor_incidents_before_an_open_one(monkeypatch, autojump_clock):
    monkeypatch.setattr(store, "_LATEST_INCIDENTS", 5)
    async with watch() as colony:
        await raise_flag(colony, flag("raid", "critical", lasting=True))
        for name in "abcdefghij":
            await raise_flag(colony, flag(name, "notice", "none"))
            await anyio.sleep(5)
        await raise_flag(colony, over("raid"))
        await anyio.sleep(DAY)
        _, recovered, digest = await sent(colony)
    assert (recovered.number, digest.teaser[:10]) == (1, "10 matters")


def test_an_incident_stored_by_the_first_release_keeps_its_unsent_news():
    def stored(**fields):
        crash = dict.fromkeys(("source", "kind", "subject", "key", "summary"), "x") | {"line": 1, "at": 0}
        row = {"number": 1, "flag": {**crash, "severity": "critical", "floor": "alert"}}
        row |= {"opened": 0, "last": 0, "flags": 1}
        return msgspec.convert(row | fields, Incident)

    assert [bool(stored(told=told).news) for told in (None, "warning", "critical")] == [True, True, False]
    acked = stored(told="critical", acked=True, trail=[(0, "acknowledged")])
    assert (acked.told, acked.news) == (None, [])


async def test_a_lesser_flag_of_a_fact_that_is_long_past_is_news(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(fact="disk", line=0, lasting=True))
        await raise_flag(colony, flag(severity="critical"))
        await order(colony, Gate.ack, Ack(1))
        await anyio.sleep(3 * DAY)
        await raise_flag(colony, flag())
        await anyio.sleep(HOUR)
        assert await story(colony) == [(0, "critical"), (3 * DAY + 120, "warning")]


async def test_a_recovery_counts_from_the_fault_and_not_from_an_earlier_notice(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(severity="notice", floor="none", kind="new_template"))
        await anyio.sleep(5 * DAY)
        await raise_flag(colony, flag(lasting=True))
        await anyio.sleep(600)
        await raise_flag(colony, over())
        await anyio.sleep(600)
        assert (await sent(colony))[-1].teaser == "Back to normal after 10 minutes: web is back"

import pytest

from cells.alerts.messages import Check, Flag, Readings, SourceReading
from cells.watch.archive.amounts import amounts_in
from cells.watch.archive.cell import Archive
from cells.watch.archive.messages import Gather, Gathered
from cells.watch.messages import Lines
from tests.cells.watch.archive.feeding import DAY, HOUR, MINUTE, START, archive, every, letters, routine
from tests.cells.watch.rig import CRASH_LOOP, flags, now

KILL = "kernel: Out of memory: Killed process 812 (indexer) total-vm:9120448kB"
ASIDES = [
    (DAY - 3 * HOUR, "cupsd[4]: Unable to find the printer's icon"),
    (DAY - 2 * MINUTE, "avahi-daemon[6]: Joining mDNS multicast group"),
]


async def gathered(rows, words, until=DAY, **options):
    async with archive() as fed:
        await fed.write([*routine(until), *ASIDES, *rows])
        return await fed.gather(words, **options)


def first(found):
    return found.suspects[0].observation


async def test_a_climbing_number_comes_before_the_lines_of_the_kill_itself():
    leak = every(20 * MINUTE, lambda at: f"indexer[812]: batch {at} done, rss {200 + at // 12} MB")
    report = (DAY, "kernel: indexer invoked oom-killer: gfp_mask=0x140cca, order=0")
    found = await gathered([*leak, report, (DAY, KILL)], "Killed")
    assert first(found).note.startswith("rose from 200 MB to 7300 MB in 24 hours")
    assert found.suspects[0].score > 0 > found.suspects[1].score


async def test_the_cause_is_sought_before_the_first_of_a_run():
    upgrade = (DAY - HOUR, "pip[3]: Successfully installed yarl-2.0")
    later = (DAY + 2 * HOUR, "pip[3]: Successfully installed rich-14.0 into another place")
    errors = every(HOUR, "web[9]: ERROR ImportError: cannot import name URL", DAY, DAY + 5 * HOUR)
    found = await gathered([upgrade, later, *errors], "ImportError", until=DAY + 4 * HOUR)
    assert ("yarl" in first(found).text, found.count) == (True, 5)
    notes = {each.note: each.at - START for each in found.timeline}
    assert (notes["the first like it"], notes["the latest of 5 like it"]) == (DAY, DAY + 4 * HOUR)
    assert not any("ImportError" in each.observation.text for each in found.suspects)
    assert found.timeline == sorted(found.timeline, key=lambda each: each.at)


async def test_one_of_many_upgrades_in_another_log_is_found_by_the_service_that_it_names():
    names = [*map(letters, range(12)), "haproxy", *map(letters, range(12, 20))]
    async with archive() as fed:
        await fed.write([*routine(), *ASIDES, (DAY, "haproxy[2]: ERROR undefined symbol: lua_newstate")])
        await fed.write(
            [(DAY - 900 + n, f"dpkg[1]: upgrade {x}:amd64 1.0 1.1") for n, x in enumerate(names)], "dpkg"
        )
        found = first(await fed.gather("undefined"))
    assert (found.source, found.line, "names haproxy" in found.note) == ("dpkg", 13, True)


async def test_a_burst_of_a_routine_line_is_a_suspect():
    line = "imap[3]: opened one of its connections"
    rows = [*every(300, line), *every(2, line, DAY - 600), (DAY, "imap[3]: ERROR too many open files")]
    assert first(await gathered(rows, "too many")).note.startswith("a burst: 302 in 10 minutes, usually 2")


async def test_a_line_that_is_back_after_days_is_a_suspect():
    down = "kernel: e1000e eth0: NIC Link is Down"
    rows = [(HOUR, down), (5 * DAY - 60, down), (5 * DAY, "sync[1]: ERROR network is unreachable")]
    assert first(await gathered(rows, "unreachable", until=5 * DAY)).note.startswith("back after 5 days")


async def test_a_routine_line_that_stopped_is_a_suspect():
    beats = every(300, "wg[2]: tunnel to 198.51.100.7 is alive", 0, DAY - HOUR)
    found = await gathered([*beats, (DAY, "sync[1]: ERROR dial tcp 198.51.100.7: i/o timeout")], "dial")
    assert first(found).note.startswith("the last of a line that came at least every 5 minutes")


async def test_a_services_last_error_leads_to_what_caused_it():
    rows = [
        (DAY - 1200, "sudo[8]: ops : USER=root ; COMMAND=/usr/bin/umount /srv/notes"),
        (DAY - 1, "notes[5]: FATAL open /srv/notes/db: no such file or directory"),
        (DAY, "systemd[1]: notes.service: Main process exited, code=exited, status=1/FAILURE"),
        (DAY, "systemd[1]: notes.service: Failed with result 'exit-code'."),
    ]
    found = await gathered(rows, "Main process", kind="exit")
    assert [each.observation.text[:5] for each in found.suspects if each.score > 0] == ["sudo:", "notes"]


async def test_a_gauge_that_moved_is_a_suspect():
    async with archive() as fed:
        await fed.write(
            [*routine(), *ASIDES, (DAY, "db[2]: ERROR cannot write /srv/db: No space left on device")]
        )
        times = range(0, DAY, 300)
        await fed.measure(
            "disk:/srv", "/srv used, in percent,", [(x, max(40, 100 - (DAY - x) / 120)) for x in times]
        )
        await fed.measure("memory", "memory used, in percent,", [(x, 50 + x % 7) for x in times])
        found = await fed.gather("No space")
    assert (first(found).source, first(found).line, found.suspects[0].score > 0) == ("disk:/srv", 0, True)
    assert "memory" not in [each.observation.source for each in found.suspects]


@pytest.mark.parametrize("hosts", ["a", "abcd"])
async def test_another_hosts_lines_are_no_suspects(hosts):
    others = [(DAY - 60, "kernel: eth0: NIC Link is Down", host) for host in hosts]
    found = await gathered([*others, (DAY, "sync[1]: ERROR network is unreachable")], "unreachable")
    assert {each.host for each in found.timeline} == {"box"}
    assert found.suspects and all(each.score < 0 for each in found.suspects)


async def test_a_harmless_line_gets_no_confident_cause():
    rows = [(DAY - 60, "mount[1]: mounted /srv/photos"), (DAY, "gallery[2]: indexed /srv/photos")]
    found = await gathered(rows, "indexed", kind="new_template")
    assert all(each.score < 0 for each in found.suspects)


async def test_a_checks_flag_has_suspects_but_not_its_own_readings():
    async with archive() as fed:
        said, at = "the process redis is not running", int(now() - START)
        await fed.write([*routine(at, at - DAY), (at - 90, "systemd[1]: Stopped redis.service - Store.")])
        reading = SourceReading("process:redis", checks=[Check("process", "redis", True, said)])
        await fed.ref.tell(Archive.sense, Readings([reading]))
        flag = Flag("process:redis", 0, now(), "process", "redis", "warning", "key", said)
        found = await fed.ref.ask(Archive.gather, Gather(flag))
    assert [each.observation.text for each in found.suspects if each.score > 0] == [
        "systemd: Stopped redis.service - Store."
    ]
    assert found.count == 1 and said not in [each.observation.text for each in found.suspects]


async def test_many_new_lines_give_six_suspects_and_a_timeline_of_twelve():
    crowd = [(DAY + n - 300, f"{letters(n)}[1]: {letters(-n)} changed {'x' * 300}") for n in range(400)]
    found = await gathered([*crowd, (DAY, "app[1]: ERROR it broke")], "it broke")
    assert len(found.suspects) == 6 and 7 < len(found.timeline) <= 12
    assert all(len(each.text) <= 200 and len(each.note) <= 200 for each in found.timeline)
    assert found.suspects[0].score < 0 and found.timeline[-1].note.startswith("followed")


async def test_the_demos_crash_loop_is_traced_to_the_cache_that_grew():
    texts = CRASH_LOOP.read_text().splitlines()
    loop = next(each for each in flags(texts) if each.kind == "crash_loop")
    async with archive() as fed:
        await fed.ref.tell(Archive.read, Lines("log", 1, texts[: loop.line], loop.at))
        found = await fed.ref.ask(Archive.gather, Gather(loop))
    assert "prompt cache size" in first(found).text and found.suspects[0].score > 0


async def test_an_empty_archive_gives_an_empty_result():
    async with archive() as fed:
        flag = Flag("log", 3, float("nan"), "test", "", "warning", "key", "")
        assert await fed.ref.ask(Archive.gather, Gather(flag)) == Gathered()


@pytest.mark.parametrize("lag", [0, 2, 30])
@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (
            "/usr/bin/chown -R root:root /srv/shop/uploads",
            "cannot write /srv/shop/uploads/a.jpg: Permission denied",
        ),
        ("/usr/bin/rm /etc/shop/tls/site.pem", "cannot load certificate /etc/shop/tls/site.pem"),
        ("/usr/bin/systemctl stop redis", "cannot connect to redis at 127.0.0.1:6379: Connection refused"),
    ],
)
async def test_a_command_just_before_a_fault_is_its_cause(command, fault, lag):
    rows = [(DAY - lag, f"sudo[5]: ops : USER=root ; COMMAND={command}"), (DAY, f"shop[9]: ERROR {fault}")]
    found = await gathered(rows, fault)
    assert command in first(found).text and found.suspects[0].score > 0


def test_the_number_of_a_message_is_no_amount():
    assert amounts_in("mailer: sent message 1399 to queue") == []

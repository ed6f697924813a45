import re
from random import Random

import pytest
from rstr.xeger import Xeger

from cells.alerts.messages import Flag, Recovered
from cells.watch.messages import Lines
from cells.watch.reading.records import ParserState, read_records
from cells.watch.sentinel import service_events
from cells.watch.sentinel.hard_rules import hard_rule, hard_rules
from cells.watch.sentinel.prefilter import RULE_KEYWORDS
from cells.watch.sentinel.rule_judge import RuleJudge, RuleMemory
from cells.watch.sentinel.service_failures import Exits
from colony import seconds
from colony.testing import EPOCH
from tests.cells.watch.rig import flags, judged, stamped

DERIVED = {"disk": "drive", "pci": "slot"}
each_rule = pytest.mark.parametrize("rule", hard_rules(), ids=lambda x: x.kind or f"ends {x.ends[0]}")


def records(lines):
    return read_records(ParserState(), Lines("log", 1, lines, EPOCH + 86400 * 30, live=False))


def said(*texts, gap=3600):
    """What the rules say of each line, with no repeat left out."""
    judge = RuleJudge("log", RuleMemory(), Exits(), ())
    lines = [stamped(gap * n, text) for n, text in enumerate(texts)]
    return [each for record in records(lines) for each in judge.judge(record, True) or ()]


def tripped(text):
    trip = hard_rule(records([stamped(0, text)])[0], "log")
    return trip and trip.rule


@each_rule
def test_its_examples_trip_it_and_its_look_alikes_trip_nothing(rule):
    assert rule.spares and [tripped(text) for text in rule.spares] == [None] * len(rule.spares)
    assert rule.trips and [tripped(text) for text in rule.trips] == [rule] * len(rule.trips)
    for pattern in rule.match:
        assert any(re.match(pattern, text.partition(": ")[2]) for text in rule.trips), pattern


@pytest.mark.parametrize("rule", [x for x in hard_rules() if x.severity != "notice"], ids=lambda x: x.kind)
@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_it_is_pushed_once_it_has_come_often_enough(rule, space):
    gap = max(seconds(rule.apart), 1)
    for text in rule.trips:
        program, _, message = text.partition(": ")
        lines = [stamped(gap * n, f"{program}: {message.replace(' ', space)}") for n in range(rule.count)]
        pushed = [(x.line, x.kind, x.severity) for x in flags(lines) if x.floor == "alert"]
        assert pushed == [(rule.count, rule.kind, rule.severity)]


@each_rule
def test_its_texts_use_only_groups_that_its_patterns_capture(rule):
    caught = {name for pattern in rule.match for name in re.compile(pattern).groupindex}
    used = re.findall(r"\{(\w+)\}", " ".join([rule.about, rule.subject, rule.fact, rule.summary, *rule.ends]))
    assert set(used) <= caught | {"program", "place", "job"} | {DERIVED.get(name) for name in caught}
    assert bool(rule.kind) != bool(rule.ends)


def test_no_pattern_matches_a_line_without_a_prefilter_keyword():
    maker = Xeger(Random(0))
    for pattern in [x for rule in hard_rules() for x in rule.match] + [
        x.pattern for x in service_events._FORMS
    ]:
        for _ in range(40):
            line = re.sub(r"\d", "0", maker.xeger(re.sub(r"\(\?=[^)]*\)\$\)", "", pattern)))
            assert any(keyword in line for keyword in RULE_KEYWORDS), (pattern, line)


def test_one_dying_disk_is_one_incident_whoever_reports_it():
    found = said(
        "smartd[7]: Device: /dev/sdb [SAT], 24 Currently unreadable (pending) sectors",
        "kernel: I/O error, dev sdb, sector 8 op 0x0:(READ)",
        "kernel: EXT4-fs error (device sdb2): ext4_find_entry:1682: reading directory lblock 0",
        "kernel: md/raid1:md0: Disk failure on sdb1, disabling device.",
        "mdadm[6]: Fail event detected on md device /dev/md/0, component device /dev/sdb1",
        "mdadm[6]: DegradedArray event detected on md device /dev/md0",
        "zed[9]: eid=4 class=statechange pool='tank' vdev=sdb3 vdev_state=FAULTED",
    )
    assert {x.key for x in found} == {"box/(disk sdb)"}
    assert found[0].summary == "box: /dev/sdb has 24 pending sectors"
    assert {x.fact_name for x in found[3:6]} == {"failed in md0"}


def test_a_port_is_known_by_its_drive_once_an_error_has_named_both():
    port = "kernel: ata3.00: exception Emask 0x0 SAct 0x2 SErr 0x0 action 0x0"
    drive = "kernel: sd 2:0:0:0: [sdc] tag#1 Sense Key : Medium Error [current]"
    offline = "kernel: sd 2:0:0:0: rejecting I/O to offline device"
    found = said(port, drive, port, port, port, offline, gap=1)
    assert {x.key for x in found if x.floor == "alert"} == {"box/(disk sdc)"}
    assert said(port, drive, port, gap=600)[-1].key == "box/(disk ata3)"


@pytest.mark.parametrize(
    ("names", "drives"),
    [("nvme0n1 nvme0n1p2 nvme0c0n1", 1), ("nvme0n1 nvme1n1", 2), ("sda sdaa1", 2), ("dm-0 dm-1 md0 md1", 4)],
)
def test_partitions_belong_to_their_drive(names, drives):
    assert (
        len({x.key for x in said(*(f"kernel: I/O error, dev {x}, sector 8" for x in names.split()))})
        == drives
    )


def test_disks_behind_one_controller_are_told_apart():
    line = "smartd[7]: Device: /dev/bus/0 [megaraid_disk_0{}] [SAT], 2 Offline uncorrectable sectors"
    assert [x.subject for x in said(line.format(1), line.format(2))] == [
        "megaraid_disk_01",
        "megaraid_disk_02",
    ]


FAILS = "kernel: md/raid:md0: Disk failure on {}, disabling device."
REBUILT = "kernel: md: md0: recovery done."


def test_a_second_disk_is_flagged_and_one_rebuild_does_not_recover_both():
    two = FAILS.format("sdb1"), FAILS.format("sdc1")
    assert [(type(x), x.key) for x in said(*two, REBUILT)] == [
        (Flag, "box/(disk sdb)"),
        (Flag, "box/(disk sdc)"),
    ]
    assert [x.key for x in said(*two, REBUILT, REBUILT)[2:]] == ["box/(disk sdb)", "box/(disk sdc)"]


def test_an_array_that_starts_with_two_disks_missing_needs_two_rebuilds():
    short = "kernel: md/raid:md0: raid level 6 active with 4 out of 6 devices, algorithm 2"
    reminder = "mdadm[6]: DegradedArray event detected on md device /dev/md0"
    assert [type(x) for x in said(short, reminder, REBUILT, REBUILT)] == [Flag, Flag, Recovered]
    assert [type(x) for x in said(short, reminder, REBUILT)] == [Flag, Flag]


@pytest.mark.parametrize("cure", [x for x in hard_rules() if x.ends], ids=lambda x: x.ends[0])
def test_each_recovery_rule_ends_an_open_fault_and_is_silent_without_one(cure):
    faults = [text for rule in hard_rules() if rule.lasting for text in rule.trips]
    faults.append("zed[9]: eid=4 class=statechange pool='data' vdev=sdd1 vdev_state=FAULTED")
    assert said(*cure.trips) == []
    pairs = [found for fault in faults if len(found := said(fault, *cure.trips)) == 2]
    assert pairs
    for flag, recovery in pairs:
        assert (recovery.key, recovery.facts) == (flag.key, [flag.fact_name])


def test_mounting_one_partition_says_nothing_of_another():
    lines = (
        "kernel: EXT4-fs (sda1): Remounting filesystem read-only",
        "kernel: EXT4-fs (sda2): mounted filesystem",
    )
    assert [type(x) for x in said(*lines)] == [Flag]


def test_power_that_fails_again_right_after_its_return_is_flagged_again():
    lines = [stamped(60 * n, f"upsmon[7]: UPS a on {x}") for n, x in enumerate(["battery", "line power"] * 2)]
    assert [type(x) for x in judged(lines)] == [Flag, Recovered] * 2


def test_corrected_errors_that_are_rare_stay_in_the_digest():
    line = "kernel: EDAC MC0: 1 CE on DIMM_A1 (channel:0 slot:0)"
    assert {x.floor for x in said(*[line] * 20, gap=86400 / 3)} == {"digest"}
    assert said(line.replace("1 CE", "40 CE"))[0].floor == "alert"


def test_one_burst_of_throttling_on_every_core_counts_once():
    lines = [f"kernel: CPU{n}: Core temperature above threshold, cpu clock throttled" for n in range(32)]
    assert {x.floor for x in said(*lines, gap=0.001)} == {"digest"}


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("app[4]: OSError: [Errno 28] No space left on device: '/srv/media/a.mkv'", "/srv/media/a.mkv"),
        ("dockerd[4]: write /var/lib/docker/tmp/x: no space left on device", "/var/lib/docker/tmp/x"),
        ('postgres[4]: could not write to file "pg_wal/xlogtemp.9": No space left on device', "postgres"),
        ("app[4]: GET https://example.org/a/b failed: No space left on device", "app"),
    ],
)
def test_a_full_disk_is_named_by_its_path_or_else_the_program(text, subject):
    assert [(x.kind, x.subject) for x in said(text)] == [("disk_full", subject)]


def test_a_failed_cron_job_is_named_by_its_command():
    [found] = said(
        "CRON[51]: (root) CMD (/usr/local/bin/offsite --token=abc123)",
        "CRON[61]: (root) CMD (true)",
        "CRON[50]: (CRON) error (grandchild #51 failed with exit status 2)",
    )
    assert (found.floor, found.subject) == ("alert", "/usr/local/bin/offsite --token=[redacted]")


def test_a_boot_closes_only_the_faults_marked_until_boot():
    *_, closed = found = said(
        "upsmon[7]: UPS eaton@localhost battery is low",
        "kernel: md/raid1:md0: Disk failure on sdb1, disabling device.",
        "kernel: Linux version 6.8.0-49-generic",
    )
    assert (len(found), closed.key, closed.unproven) == (3, found[0].key, True)


def test_a_failed_backup_is_not_blamed_on_another_tools_job():
    found = said(
        "systemd[1]: Starting restic-backup.service - Backup...",
        "borg[8]: Failed to create/acquire the lock /srv/repo/lock.exclusive (timeout).",
        "pvescheduler[8]: ERROR: Backup of VM 101 failed - no storage",
        "pvescheduler[8]: ERROR: Backup of VM 205 failed - no storage",
        gap=60,
    )
    assert [x.key for x in found] == ["box/borg", "box/(backup of VM 101)", "box/(backup of VM 205)"]


def test_a_link_that_goes_down_once_is_no_flag():
    assert said("kernel: r8169 0000:02:00.0 enp2s0: Link is Down") == []


def test_a_line_with_no_program_or_path_is_named_after_its_logs_folder():
    judge = RuleJudge("/var/log/redis/*", RuleMemory(), Exits(), ())
    [flag] = judge.judge(records(["Write error saving DB on disk: No space left on device"])[0], True)
    assert flag.subject == "redis"

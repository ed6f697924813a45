import random
import string

import msgspec
import pytest

from cells.alerts.messages import Recovered
from cells.alerts.redaction import redact
from cells.watch.messages import Lines
from cells.watch.reading.lines import decode
from cells.watch.sentinel.log_judge import LogJudge, LogJudgeState
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.recordings import Recording, in_order_of_time
from cells.watch.sentinel.repeat_limit import RepeatLimiter
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.templates import PAGES, TEMPLATES_PER_PAGE, LogTemplate
from colony.testing import EPOCH
from tests.cells.watch.rig import flags, stamped
from tests.cells.watch.sentinel.following import DAY, Followed, every

ROUTINE = [stamped(60 * n, f"web[{n}]: served page {n} in {n % 7} ms") for n in range(600)]
LATER = 60 * 600


@pytest.mark.parametrize(
    ("text", "kind", "severity"),
    [
        ("kernel: Kernel panic - not syncing: Fatal exception", "kernel_panic", "critical"),
        ("kernel: [ 12.5] BUG: kernel NULL pointer dereference, address: 0", "kernel_oops", "critical"),
        ("kernel: watchdog: BUG: soft lockup - CPU#1 stuck for 22s!", "kernel_lockup", "critical"),
        ("kernel: EXT4-fs (sda1): Remounting filesystem read-only", "read_only", "critical"),
        ("kernel: BTRFS info (device sdb): forced readonly", "read_only", "critical"),
        ("kernel: XFS (dm-0): Log I/O Error Detected. Shutting down filesystem", "read_only", "critical"),
        ("kernel: NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.", "gpu_lost", "critical"),
        ("smi[3]: Unable to determine the device handle for GPU 0: GPU is lost.", "gpu_lost", "critical"),
        ("kernel: NVRM: Xid (PCI:0000:01:00): 63, pid=7", "gpu_fault", "warning"),
        ("kernel: md/raid1:md0: Disk failure on sdb1, disabling device.", "raid_failure", "critical"),
        ("kernel: I/O error, dev sda, sector 8", "disk_error", "warning"),
        ("kernel: INFO: task docker:20744 blocked for more than 120 seconds.", "hung_task", "warning"),
        ("db[4]: could not write: No space left on device", "disk_full", "critical"),
        ("systemd[1]: db.service: Start request repeated too quickly.", "crash_loop", "critical"),
    ],
)
def test_every_hard_rule_trips(text, kind, severity):
    assert [(x.kind, x.severity) for x in flags([stamped(0, text)])] == [(kind, severity)]


@pytest.mark.parametrize(
    "text",
    [
        "sshd[5]: Invalid user Kernel panic from 192.0.2.1",
        "sshd[5]: Invalid user x: No space left on device from 192.0.2.1",
        'nginx[5]: 192.0.2.1 "GET /: No space left on device HTTP/1.1" 404 12',
        "systemd[1]: Failed to add a watch for /run: No space left on device",
        "kernel: I/O error, dev sr0, sector 0",
        "kernel: OOM killer enabled.",
    ],
)
def test_look_alikes_match_no_hard_rule(text):
    assert [x for x in flags([stamped(0, text)]) if x.floor != "none"] == []


def test_it_learns_before_it_flags_novelty_but_flags_a_new_error_at_once():
    new, error = "app[1]: rebuilt the index", "app[1]: ERROR index {} is gone"
    early = flags([stamped(0, new), stamped(1, error.format(1)), stamped(2, error.format(22))])
    assert [(x.line, x.kind) for x in early] == [(2, "new_error")]
    assert [(x.line, x.kind) for x in flags([*ROUTINE, stamped(LATER, new)])] == [(601, "new_template")]


def test_a_line_that_reports_no_errors_is_not_an_error():
    assert flags([stamped(0, "backup[1]: finished with 0 errors, 0 failed")]) == []


def test_a_flood_of_a_known_line_is_one_rate_shift():
    flood = [stamped(LATER + n / 10, "web[1]: served page 1 in 1 ms") for n in range(500)]
    assert [x.kind for x in flags(ROUTINE + flood)] == ["rate_shift"]


def test_own_rules_come_first_and_flag_once_in_ten_minutes():
    rules = [OwnRule("test rig", "Kernel panic", "ignore"), OwnRule("door", r"door \w+ open", "critical")]
    lines = [
        stamped(0, "kernel: Kernel panic - test"),
        *(stamped(n, "home[1]: door A open") for n in (1, 2, 700)),
    ]
    assert [(x.line, x.severity) for x in flags(lines, rules=rules)] == [(2, "critical"), (4, "critical")]


def test_a_bad_rule_names_itself():
    with pytest.raises(ValueError, match="'door' has no valid regular expression"):
        OwnRule("door", "(")


def test_no_flag_carries_a_secret():
    [found] = flags([stamped(0, "app[1]: token=s3cr3t"), stamped(0, "app[1]: ERROR login password=hunter2")])
    assert found.quotes
    assert "hunter2" not in repr(found)
    assert "s3cr3t" not in repr(found)


def test_endless_new_templates_leave_memory_bounded():
    dice, judge = random.Random(1), LogJudge("log", LogJudgeState(), Exits())
    texts = [
        " ".join("".join(dice.choices(string.ascii_lowercase, k=6)) for _ in range(4)) for _ in range(8000)
    ]
    lines = Lines("log", 1, texts, 0.0, live=False)
    assert len(list(judge.judge(judge.read(lines), lines))) < 10
    assert sum(map(len, judge.pages.values())) == PAGES * TEMPLATES_PER_PAGE


def test_another_fatal_line_is_another_fact():
    texts = 'FATAL:  role "shop" does not exist', 'FATAL:  database "shop" does not exist'
    found = flags(stamped(n, f"postgres[{n}]: {text}") for n, text in enumerate(texts * 2))
    assert len({(x.key, x.fact_name) for x in found}) == len(found) == 2


def test_repeats_are_held_by_fact_and_come_later_with_their_count_and_newest_line():
    rules = [OwnRule("door", r"door \w+ open"), OwnRule("window", r"window \w+ open")]
    texts = "door 1 open", "door 2 open", "window 1 open", "door 3 open"
    log = Followed(rules=rules).read([stamped(n, f"home[1]: {text}") for n, text in enumerate(texts)])
    assert [(x.line, x.count) for x in log.flags] == [(1, 1), (3, 1)]
    assert [(x.line, x.count) for x in log.tick(60).tick(120).flags[2:]] == [(4, 2)]
    assert log.flags[-1].quotes[-1].text.endswith("door 3 open")


def test_nothing_held_is_lost_to_the_limit_on_facts():
    names = [f"app{a}{b}" for a in string.ascii_lowercase for b in string.ascii_lowercase]
    lines = [stamped(0, f"{name}[1]: door open") for name in names for _ in range(3)]
    log = Followed(rules=[OwnRule("door", "door open")]).read(lines)
    assert len(log.memory.held) <= len(log.memory.said) <= 256
    assert sum(x.count for x in log.tick(60).flags) == len(lines)


def test_a_fault_that_returns_just_after_its_recovery_is_not_held():
    said, held = {}, {}
    repeats, [fault] = RepeatLimiter(said, held), flags([stamped(0, "kernel: Kernel panic - test")])
    recovery = Recovered(fault.key, fault.at, "well")
    told = [*repeats.limit(fault), *repeats.limit(fault), *repeats.recover(recovery), *repeats.limit(fault)]
    assert told == [fault, fault, recovery, fault]


def test_a_replay_ends_with_what_was_held(tmp_path):
    (path := tmp_path / "a.log").write_text("\n".join(stamped(n, "home[1]: door open") for n in range(200)))
    steps = list(in_order_of_time([Recording(str(path), Exits(), [OwnRule("door", "door open")])]))
    assert [x.count for step in steps for x in step.messages] == [1, 60, 60, 60, 19]
    assert [step.at for step in steps] == sorted(step.at for step in steps)


def test_a_routine_storm_is_flagged_until_it_is_usual():
    storms = [every(1, LATER + day * DAY, 300, "web[1]: served page 1 in 1 ms") for day in range(6)]
    found = flags([*ROUTINE, *(stamped(*line) for storm in storms for line in storm)])
    assert [x.kind for x in found] == ["rate_shift"] * 3


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2007"])
def test_a_non_breaking_space_hides_no_rule(space):
    lines = [stamped(0, x).replace(" ", space) for x in ("kernel: Kernel panic - now", "home[1]: door open")]
    assert [x.kind for x in flags(lines, rules=[OwnRule("door", "door open")])] == ["kernel_panic", "rule"]


def test_truncation_never_leaves_part_of_a_secret():
    for length in *range(100, 170, 3), *range(320, 400, 3), *range(1920, 2000, 3):
        line = stamped(0, f"ERROR {'x' * length} db://app:hunter2hunter2@db/shop", host="")
        [text] = decode(line.encode())
        assert "hun" not in repr(flags([text]))
        assert "hun" not in redact(text)
    [flag] = flags(["ERROR db://app:hunter-hunter-hunter-hunter-hunter-hunter@db is gone"])
    assert "hun" not in repr(flag)


def test_memory_and_templates_of_the_first_release_still_load():
    place = {"style": 0, "at": EPOCH, "stamped": 900, "uptime": 0.0, "boot": None}
    schooling = {"lines": 900, "churn": 0.0, "churn_line": 0}
    stored = {
        "place": place,
        "schooling": schooling,
        "said": {"rule box/a": EPOCH},
        "report": 0.0,
        "file": "",
    }
    log = Followed()
    log.memory = msgspec.convert(stored, LogJudgeState)
    assert log.play(every(5, 0, 600, "app[1]: ERROR no index")).transitions == [("fault", 3)]
    template = msgspec.convert(["app", ["ERROR"], 1, EPOCH, EPOCH, True, 5, 3, 0.0, 30, 3], LogTemplate)
    assert (template.total, template.storms) == (3, 0)

"""Jobs, daemons that stay down, and containers."""

import msgspec
import pytest

from cells.alerts.messages import Flag
from cells.watch.messages import Lines
from cells.watch.reading.records import ParserState, read_records
from cells.watch.sentinel.container_restarts import MAX_CONTAINERS
from cells.watch.sentinel.prefilter import RULE_KEYWORDS
from cells.watch.sentinel.rule_judge import RuleJudge, RuleMemory
from cells.watch.sentinel.service_failures import Exits
from cells.watch.sentinel.service_units import MAX_UNITS
from colony.testing import EPOCH
from tests.cells.watch.rig import stamped

HOUR, DAY = 3600, 86400
DIES = [
    "{unit}: Main process exited, code=exited, status=1/FAILURE",
    "{unit}: Failed with result 'exit-code'.",
]
JOB_FAILS = ["Starting {title}...", *DIES, "Failed to start {title}."]
JOB_WORKS = ["Starting {title}...", "{unit}: Deactivated successfully.", "Finished {title}."]
STARTS = ["Started {title}."]
RESTARTS = ["{unit}: Scheduled restart job, restart counter is at 1.", "Stopped {title}.", *STARTS]
GIVES_UP = [*RESTARTS[:2], "{unit}: Start request repeated too quickly.", DIES[1], JOB_FAILS[-1]]
STOPS = ["Stopping {title}...", "{unit}: Deactivated successfully.", "Stopped {title}."]


def told(lines, exits=None, until=30 * DAY):
    """Return what asks for a push, and the recoveries. The exits are stored and loaded after each line."""
    exits, memory, found = exits or Exits(), RuleMemory(), []
    for record in read_records(ParserState(), Lines("log", 1, lines, EPOCH + until, live=False)):
        found += exits.recoveries("log", record.at)
        may_match_rule = any(keyword in record.message for keyword in RULE_KEYWORDS)
        found += RuleJudge("log", memory, exits, ()).judge(record, may_match_rule) or ()
        exits = msgspec.msgpack.decode(msgspec.msgpack.encode(exits), type=Exits)
    found += exits.recoveries("log", EPOCH + until)
    pushed = [x for x in found if not isinstance(x, Flag) or x.floor == "alert"]
    assert all(x.lasting for x in pushed if isinstance(x, Flag))
    names = [x.kind if isinstance(x, Flag) else "recovered" for x in pushed]
    return names if any(name != "recovered" for name in names) else []


@pytest.fixture(params=["{name}.service - Some work", "Some work"], ids=["by name", "by description"])
def story(request):
    def tell(*steps, name="web"):
        words = {"unit": f"{name}.service", "title": request.param.format(name=name)}
        return told([stamped(at, f"systemd[1]: {x.format(**words)}") for at, texts in steps for x in texts])

    return tell


def test_a_job_that_fails_twice_and_then_works_is_no_crash_loop(story):
    found = story((0, JOB_FAILS), (900, JOB_FAILS), (1800, JOB_WORKS))
    assert "crash_loop" not in found and found[1:] == ["job_failed", "recovered"]


@pytest.mark.parametrize(("failures", "expected"), [(2, []), (3, ["job_failed", "recovered"])])
def test_a_frequent_job_may_fail_twice(story, failures, expected):
    steps = [JOB_WORKS, *[JOB_FAILS] * failures, JOB_WORKS]
    assert story(*((600 * n, step) for n, step in enumerate(steps))) == expected


@pytest.mark.parametrize(("name", "gap"), [("report", DAY), ("borgmatic", HOUR)])
def test_a_nightly_job_or_a_backup_is_flagged_at_each_failure(story, name, gap):
    steps = (0, JOB_WORKS), (gap, JOB_FAILS), (2 * gap, JOB_FAILS)
    assert story(*steps, name=name) == ["job_failed"] * 2


def test_a_chore_of_the_system_is_flagged_after_three_days(story):
    assert story(*((DAY * n, JOB_FAILS) for n in range(3)), name="apt-daily") == []
    assert story(*((DAY * n, JOB_FAILS) for n in range(4)), name="apt-daily") == ["job_failed"]


@pytest.mark.parametrize("name", ["systemd-networkd-wait-online", "run-r0a1b", "ab" * 32 + "-1f"])
def test_incidental_units_are_left_to_the_digest(story, name):
    assert story(*((60 * n, DIES) for n in range(5)), name=name) == []


def test_that_a_backup_has_started_is_no_recovery(story):
    steps = (0, STARTS), (600, DIES), (DAY, STARTS), (DAY + 2 * HOUR, DIES)
    assert story(*steps, name="offsite-backup") == ["job_failed"] * 2


def test_a_backup_server_that_is_restarted_recovers(story):
    assert story((0, DIES), (5, RESTARTS), name="backup-server") == ["job_failed", "recovered"]


def test_a_daemon_that_dies_is_down_until_it_is_started(story):
    assert story((0, DIES)) == ["exit"]
    assert story((0, DIES), (5, RESTARTS)) == ["exit", "recovered"]


def test_a_daemon_that_once_exited_cleanly_is_still_not_a_job(story):
    ended = (0, STARTS), (DAY, JOB_WORKS[1:2]), (DAY + 60, STARTS)
    assert story(*ended, (DAY + 600, DIES)) == ["exit"]


def test_a_description_that_spells_the_name_counts_as_the_name():
    lines = [f"systemd[1]: {DIES[0].format(unit='ollama.service')}", "systemd[1]: Started {}."]
    for title, expected in ("Ollama Service", ["exit", "recovered"]), ("Ollama log rotation", ["exit"]):
        assert told([stamped(60 * n, x.format(title)) for n, x in enumerate(lines)]) == expected


def test_a_unit_that_a_timer_starts_again_is_no_crash_loop():
    texts = [x.format(unit="sync.service", title="sync.service") for x in (*STARTS, *DIES)]
    assert told([stamped(at, f"systemd[1]: {x}") for at in (0, 900) for x in texts]) == ["exit", "exit"]


LOOP = (0, DIES), (5, RESTARTS), (10, DIES)


@pytest.mark.parametrize(
    "then",
    [[], [(15, GIVES_UP)], [(15, RESTARTS), (600, STOPS)], [(15, [*RESTARTS[:2], JOB_FAILS[0]])]],
    ids=["stays down", "given up", "stopped", "hangs in its start"],
)
def test_a_loop_that_ends_with_nothing_running_has_not_recovered(story, then):
    assert story(*LOOP, *then)[-1] == "crash_loop"


def test_a_loop_recovers_once_it_has_run_for_an_hour(story):
    given_up = *LOOP, (15, GIVES_UP), (9 * DAY, STARTS)
    assert story(*given_up)[-1] == "recovered"
    assert story(*given_up, (9 * DAY + 1800, DIES))[-2:] == ["crash_loop", "exit"]


def test_a_daemon_that_never_gets_through_its_start_is_a_loop(story):
    found = story(*((10 * n, [*JOB_FAILS, RESTARTS[0]]) for n in range(3)))
    assert found[1:] == ["job_failed", "crash_loop"]


def test_a_daemon_that_exits_badly_when_it_is_restarted_on_request_is_no_loop(story):
    restart = [STOPS[0], *DIES, STOPS[2], *STARTS]
    assert story(*((600 * n, restart) for n in range(3))) in ([], ["exit", "recovered"])


def test_a_unit_that_is_terminated_from_outside_and_left_failed_is_down(story):
    assert story((0, ["{unit}: Main process exited, code=exited, status=143/n/a", DIES[1]])) == ["exit"]


ID = "0123456789ab" + "c" * 52
ENGINES = {
    "docker": (
        [
            'containerd[6]: level=info msg="shim disconnected" id={id} namespace=moby',
            'dockerd[9]: level=info msg="ignoring event" container={id} type="*events.TaskDelete"',
            "systemd[1]: docker-{id}.scope: Deactivated successfully.",
        ],
        "systemd[1]: Started docker-{id}.scope - libcontainer container {id}.",
        'dockerd[9]: level=warning msg="ShouldRestart failed, container will not be restarted" '
        "container={id} hasBeenManuallyStopped=true",
    ),
    "podman": (
        ["podman[9]: 2026-01-01 m=+0.1 container died {id} (image=docker.io/library/redis:7, name=cache)"],
        "podman[9]: 2026-01-01 m=+0.1 container start {id} (image=docker.io/library/redis:7, name=cache)",
        "podman[9]: 2026-01-01 m=+0.1 container stop {id} (image=docker.io/library/redis:7, name=cache)",
    ),
}


def runs(engine, count, period, pause=1, by_hand=False, ids=lambda _: ID):
    ends, start, stop = ENGINES[engine]
    return [
        stamped(period * n + delay, text.format(id=ids(n)))
        for n in range(count)
        for delay, text in [*((0, x) for x in [*ends, *[stop] * by_hand]), (pause, start)]
    ]


@pytest.mark.parametrize("engine", ENGINES)
class TestContainers:
    @pytest.mark.parametrize(("count", "period"), [(5, 60), (8, 400)])
    def test_one_that_restarts_again_and_again_is_a_loop_until_it_stays_up(self, engine, count, period):
        lines = runs(engine, count, period)
        assert told(lines[:-1]) == ["crash_loop"]
        assert told(lines) == ["crash_loop", "recovered"]
        assert told(runs(engine, count - 1, period)) == []

    def test_manual_restarts_are_not_a_loop(self, engine):
        assert told(runs(engine, 20, 30, by_hand=True)) == []

    def test_scheduled_starts_are_not_a_loop(self, engine):
        assert told(runs(engine, 40, 120, pause=110)) == []

    def test_many_short_lived_containers_are_not_a_loop(self, engine):
        assert told(runs(engine, 20, 5, ids=lambda n: f"{n:012x}" + "c" * 52)) == []


def test_two_failures_that_docker_names_are_a_loop():
    line = f'dockerd[9]: level=info msg="restarting container" container={ID} exitCode=1 manualRestart={{}}'
    assert told([stamped(at, line.format("false")) for at in (0, 900)]) == ["crash_loop"]
    assert told([stamped(at, line.format("true")) for at in (0, 900)]) == []


def test_what_is_kept_of_units_and_containers_is_bounded():
    exits = Exits()
    judge = RuleJudge("log", RuleMemory(), exits, ())
    lines = [stamped(n, f"systemd[1]: {DIES[0].format(unit=f'u{n}.service')}") for n in range(600)]
    lines += runs("docker", 300, 1, ids=lambda n: f"{n:012x}" + "c" * 52)
    for record in read_records(ParserState(), Lines("log", 1, lines, EPOCH + DAY, live=False)):
        judge.judge(record, True)
    sizes = len(exits.units.known), len(exits.troubles), len(exits.containers.known)
    assert sizes == (MAX_UNITS, 256, MAX_CONTAINERS)

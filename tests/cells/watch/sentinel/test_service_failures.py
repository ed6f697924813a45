import pytest

from cells.alerts.messages import Recovered
from tests.cells.watch.rig import flags, judged, stamped

OOM = [
    "kernel: nginx invoked oom-killer: gfp_mask=0x140cca, order=0",
    "kernel: CPU: 1 PID: 77 Comm: nginx, failed allocation",
    "kernel: oom-kill:nodemask=(null),task_memcg=/system.slice/llm.service,task=python3,pid={pid},uid=9",
    "kernel: Out of memory: Killed process {pid} (python3) total-vm:98121440kB",
    "systemd[1]: llm.service: Main process exited, code=killed, status=9/KILL",
    "systemd[1]: llm.service: Failed with result 'oom-kill'.",
]
FAILED = [
    "systemd[1]: llm.service: Main process exited, code=exited, status=1/FAILURE",
    "systemd[1]: llm.service: Failed with result 'exit-code'.",
]
SIGNALLED = [
    "systemd[1]: llm.service: Main process exited, code=dumped, status=6/ABRT",
    "systemd[1]: llm.service: Failed with result 'core-dump'.",
]
SEGFAULT = ["kernel: llm[{pid}]: segfault at 0 ip 00007f sp 00007ffc error 4"]
BARE_KILL = ["kernel: Out of memory: Killed process {pid} (llm) total-vm:1kB"]


def exit_at(offset, lines, host="box"):
    return [stamped(offset + n / 100, text.format(pid=1000 + offset), host) for n, text in enumerate(lines)]


def test_one_kill_counts_once_and_the_invoker_is_not_the_victim():
    assert [(x.kind, x.subject, x.severity) for x in flags(exit_at(0, OOM))] == [
        ("oom_kill", "llm", "warning"),
        ("exit", "llm", "warning"),
    ]


@pytest.mark.parametrize("first", [OOM, FAILED, SEGFAULT, BARE_KILL])
@pytest.mark.parametrize("second", [OOM, FAILED, SEGFAULT, BARE_KILL])
@pytest.mark.parametrize("gap", [90, 3500])
def test_two_exits_of_any_cause_within_an_hour_are_critical(first, second, gap):
    *_, one, two = flags(exit_at(0, first) + exit_at(gap, second))
    assert (one.severity, two.severity, two.key, two.line > len(first)) == (
        "warning",
        "critical",
        one.key,
        True,
    )
    assert "llm" in two.summary


@pytest.mark.parametrize("lines", [OOM, FAILED, SEGFAULT, BARE_KILL])
def test_a_loop_of_seconds_is_still_a_loop(lines):
    assert [x.severity for x in flags(exit_at(0, lines) + exit_at(3, lines))][-2:] == ["warning", "critical"]


@pytest.mark.parametrize("first", [OOM, FAILED, SIGNALLED, SIGNALLED[:1]])
@pytest.mark.parametrize("second", [OOM, FAILED, SIGNALLED, FAILED[:1]])
def test_two_exits_of_one_unit_within_a_minute_are_two_whatever_their_causes(first, second):
    assert flags(exit_at(0, first) + exit_at(20, second))[-1].kind == "crash_loop"


@pytest.mark.parametrize(
    ("line", "loops"),
    [
        ("shop-web-1 exited with code 137", ["shop-web-1"]),
        ("jellyfin exited with code 1 (restarting)", ["jellyfin"]),
        ("shop-web-1 exited with code 0", []),
        ("Process exited with code 1", []),
    ],
)
def test_docker_compose_exits_are_counted(line, loops):
    assert [x.subject for x in flags([line, "web-1  | listening", line]) if x.kind == "crash_loop"] == loops


@pytest.mark.parametrize(
    "stamp", ["Dez 25 10:0{}:00", "\u0434\u0435\u043a 25 10:0{}:00", "12/25/2026 1:0{}:00 PM"]
)
def test_hard_rules_hold_whatever_the_time_looks_like(stamp):
    lines = [f"{stamp.format(minute)} box {text}" for minute in (1, 5) for text in FAILED]
    assert [x.kind for x in flags(lines)] == ["exit", "crash_loop"]


@pytest.mark.parametrize(("gap", "host"), [(3700, "box"), (60, "other")])
def test_exits_far_apart_or_on_two_hosts_are_no_loop(gap, host):
    assert {x.severity for x in flags(exit_at(0, OOM) + exit_at(gap, OOM, host))} == {"warning"}


def test_a_segfault_that_takes_the_unit_down_is_pushed():
    assert [x.floor for x in flags(exit_at(0, SEGFAULT + SIGNALLED))] == ["digest", "alert"]


def test_an_exit_that_was_asked_for_is_not_abnormal():
    stop = ["systemd[1]: Stopping llm.service - model...", *FAILED]
    assert flags(exit_at(0, stop) + exit_at(600, stop)) == []


def test_untrusted_text_cannot_forge_an_exit():
    forged = ["sshd[9]: Out of memory: Killed process {pid} (llm) total-vm:1kB"]
    assert all(x.severity != "critical" for x in flags(exit_at(0, forged) + exit_at(600, forged)))


def test_a_loop_recovers_after_an_hour_of_running_and_not_by_silence():
    loop, later = exit_at(0, FAILED) + exit_at(60, FAILED), stamped(4000, "cron[1]: tick")
    assert not isinstance(judged([*loop, later])[-1], Recovered)
    started = stamped(70, "systemd[1]: Started llm.service - model.")
    assert judged([*loop, started, later])[-1].summary == "llm has not crashed for an hour"

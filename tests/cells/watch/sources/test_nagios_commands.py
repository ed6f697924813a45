import socket

import pytest

from cells.watch.sources.nagios_commands import Commands, Plugin
from tests.cells.watch.sources.looks import failing, look
from tests.programs import need

PLUGINS = "/usr/lib/nagios/plugins"


@pytest.fixture
def plugin():
    need(f"{PLUGINS}/check_dummy")
    return lambda name, *arguments: [f"{PLUGINS}/check_{name}", *map(str, arguments)]


async def run(check):
    [reading] = await look(Commands(checks={"it": check}))
    return reading


@pytest.mark.parametrize(
    ("status", "fails", "said"),
    [(0, [], "it: OK: x"), (1, ["warning"], "it: WARNING: x"), (2, ["critical"], "it: CRITICAL: x")],
)
async def test_a_plugins_status_is_the_severity(plugin, status, fails, said):
    reading = await run(plugin("dummy", status, "x"))
    assert ([severity for _, severity in failing(reading)], reading.checks[0].summary) == (fails, said)


async def test_the_summary_leaves_out_the_performance_data(plugin, tmp_path):
    full = await run(plugin("disk", "-w", "100%", "-c", "100%", "-p", tmp_path))
    assert full.checks[0].summary.startswith("it: DISK CRITICAL") and "|" not in full.checks[0].summary
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = await run(plugin("tcp", "-H", "127.0.0.1", "-p", closed.getsockname()[1]))
    assert failing(down) == [("command", "critical")] and "Connection refused" in down.checks[0].summary


async def test_a_plugin_that_is_used_wrongly_is_blind(plugin):
    reading = await run(plugin("load"))
    assert "exited with status 3: check_load: Could not parse arguments" in reading.blind
    assert not reading.checks


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        (["no-such-plugin"], "cannot run no-such-plugin: No such file"),
        (["sh", "-c", "no-such-plugin"], "status 127: sh: 1: no-such-plugin: not found"),
        (["sh", "-c", "echo OK; kill -9 $$"], "killed by signal 9"),
        (Plugin(["sh", "-c", "echo OK; sleep 600"], timeout="200ms"), "did not finish within 0.2 seconds"),
    ],
)
async def test_a_command_that_gives_no_verdict_is_blind(check, cause):
    reading = await run(check)
    assert cause in reading.blind and not reading.checks


async def test_the_owners_severity_wins_and_secrets_stay_out():
    reading = await run(
        Plugin(["sh", "-c", "echo 'mysql -phunter2 failed' >&2; exit 1"], severity="critical")
    )
    assert failing(reading) == [("command", "critical")]
    assert reading.checks[0].summary == "it: mysql -p[redacted] failed"

import json
import os
import socket
import subprocess
import time
import tomllib
from contextlib import contextmanager
from functools import partial

import anyio
import pytest
from msgspec.structs import replace

from cells.alerts.gate.cell import Ack, Gate
from cells.alerts.source_status import SourceStatus
from cells.watch.alert_blockers import obstacles
from cells.watch.formatting import sight
from cells.watch.gate_records import Records, read_records
from cells.watch.init_config import MODELS, pick_model
from tests.cells.watch.rig import cli, command, flag, now, raise_flag, stamped, until, watch
from tests.page.watch_rig import status_of

CONFIG = """template = "watch"
[params]
logs = { paths = ["app.log", "gone.log"] }
journal = { enabled = false }
machine = { memory = false, disks = [], gpu = false }
push = { urls = ["${HOOK}"] }
"""


@pytest.fixture
def home(tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOOK", f"json://{server.address}/s3cr3t")
    (tmp_path / "colony.toml").write_text(CONFIG)
    texts = "kernel: Kernel panic - not syncing", "backup[3]: ERROR target is gone"
    (tmp_path / "app.log").write_text("".join(f"{stamped(0, text, start=time.time())}\n" for text in texts))
    return tmp_path


@contextmanager
def running(**environment):
    arguments = command("run", "colony.toml", "--for", "5m")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(arguments, env=os.environ | environment, **pipes) as child:
        try:
            assert any("[CRITICAL" in line for line in child.stdout)
            yield child
        finally:
            child.terminate()


def test_the_operators_commands_work_on_a_running_watch_and_on_a_stopped_one(home):
    with running():
        status = json.loads(cli("status", "--json").stdout)
        assert {x["source"]: x["status"] for x in status["sources"]} == {"app.log": "ok", "gone.log": "BLIND"}
        [panic] = [x["number"] for x in status["incidents"] if x["told"]]
        assert status["running"]
        assert any(
            json.loads(cli("why", panic, "--json").stdout)["incidents"][0]["finding"] for _ in range(30)
        )
        assert cli("mute", "backup", "--for", "2h").stdout.startswith(
            "backup is muted for 2 hours. It matches 1 incident"
        )
    assert "No incident so far matches" in cli("mute", "bakup").stdout
    assert "1: " in (shown := cli("show", panic).stdout) and "Kernel panic - not syncing" in shown
    assert "waits for the daily digest" in cli("why", "BACKUP").stdout
    assert "gone.log" in (unseen := cli("why", "postgres").stdout) and "flagged nothing" in unseen
    assert "Incident" in cli("why", "app.log").stdout
    assert "It matches 1 incident" in cli("ignore", "target is gone").stdout
    assert "Ignored since" in cli("ignore").stdout and "backup:" not in cli("status").stdout
    assert cli("ignore", "target is gone", "--off").returncode == 0
    assert json.loads(cli("ignore", "--json").stdout) == {"ignored": []}
    assert cli("ack", panic, "--cause", "wrong").returncode == 0
    assert "the operator says that the cause is wrong" in cli("why", panic).stdout
    after = cli("status").stdout
    assert ("panicked" in after, "Muted  backup" in after, "NOT RUNNING" in after) == (False, True, True)
    for refused in cli("ack", 99), cli("show", 99), cli("drill"), cli("status", "--db", "none.db"):
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert b"s3cr3t" not in (home / "colony.db").read_bytes()


def test_a_drill_goes_all_the_way_and_fails_if_the_push_does(home, server):
    with running():
        done = cli("drill")
        assert (done.returncode, done.stdout.count("Killed colony-drill-")) == (0, 3), done.stderr
        assert sum("colony-drill-" in body for _, body in server.requests) == 1
        server.answers = [(403, "")]
        done = cli("drill")
        assert (done.returncode, "status 403" in done.stderr) == (1, True)
        status = cli("status").stdout
        assert ("NOT DELIVERED" in status, "colony-drill-" in status) == (True, False)


def test_a_drill_fails_if_a_real_alert_would_not_arrive(home):
    with running():
        cli("mute", "app.log")
        done = cli("drill")
        assert (done.returncode, "the mute of 'app.log' holds all of app.log" in done.stderr) == (1, True)
        assert "gone.log is BLIND" in done.stdout


@pytest.mark.parametrize(
    ("edge", "urls", "found"),
    [
        (None, ["json://x"], []),
        (None, [], ["alerts go nowhere"]),
        ("/watch/push", ["json://x"], ["from /watch/gate to /watch/push"]),
        ("/watch/logs", ["json://x"], ["from /watch/logs to a sentinel"]),
    ],
)
async def test_a_drill_detects_a_missing_edge(edge, urls, found, autojump_clock):
    async with watch() as colony:
        await colony.flush()
        graph = await colony.ledger.graph()
    nodes = [replace(x, params={"urls": urls}) if x.type == "push" else x for x in graph.nodes]
    graph = replace(graph, nodes=nodes, edges=[x for x in graph.edges if edge not in (x.source, x.target)])
    said = list(obstacles(Records(), graph, "/watch/gate", 0))
    assert len(said) == len(found) and all(words in each for words, each in zip(found, said, strict=True))


def test_a_url_that_cannot_work_is_reported_at_the_start(home, server, monkeypatch):
    monkeypatch.setenv("HOOK", f"http://{server.address}/s3cr3t")
    (home / "app.log").write_text("")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("run", "colony.toml", "--for", "1m"), **pipes) as child:
        said = next((line for line in child.stderr if "cannot send" in line), "")
        child.terminate()
    assert ("json://" in said, "s3cr3t" in said) == (True, False)


def test_systemd_gets_ready_and_then_heartbeats(home):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(60)
        with running(NOTIFY_SOCKET="notify", WATCHDOG_USEC="300000"):
            assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_the_unit_keeps_an_odd_path_whole(home):
    unit = cli("service", "--db", 'my 50% "x".db').stdout
    assert f'--db "{home}/my 50%% \\"x\\".db"' in unit
    assert {"Type=notify", "WatchdogSec=180"} <= set(unit.splitlines())


def test_doctor_tries_every_source_and_url(home, server, monkeypatch):
    def failures():
        checks = json.loads(cli("doctor", "colony.toml", "--json").stdout)["checks"]
        return [x["detail"] for x in checks if x["status"] == "fail" and x["check"] in ("source", "push")]

    assert [each.partition(":")[0] for each in failures()] == ["gone.log is BLIND"]
    monkeypatch.setenv("HOOK", "nosuchservice://x")
    assert "Apprise does not know this URL" in failures()[1]
    assert server.requests == []


def test_init_writes_a_file_that_runs_and_overwrites_none(tmp_path):
    assert cli("init", "--no-model", cwd=tmp_path).returncode == 0
    assert "model" not in tomllib.loads((tmp_path / "colony.toml").read_text())["params"]["council"]
    assert cli("check", "colony.toml", cwd=tmp_path).returncode == 0
    assert "File exists" in cli("init", cwd=tmp_path).stderr


def test_the_model_fits_the_memory_and_the_cores_or_the_gpu():
    for_a_card, best, middle, least = (each.model for each in MODELS)
    machines = (64, 16), (64, 4), (64, 2), (1, 16)
    assert [pick_model(gib * 2**30, cores) for gib, cores in machines] == [best, middle, least, None]
    assert [pick_model(8 * 2**30, 2, gib * 2**30) for gib in (23, 11, 1)] == [for_a_card, best, least]


async def test_status_keeps_an_acknowledged_fault_listed_and_does_not_call_it_sent(autojump_clock):
    async with watch() as colony:
        await raise_flag(colony, flag(lasting=True))
        await colony.ref("/watch/gate", Gate).ask(Gate.ack, Ack(1))
        needs, rest = await status_of(colony, now())
        assert "web" not in needs and "acknowledged  web is warning  (#1; 1 flag; warning; not sent;" in rest


def test_a_source_that_has_stopped_looking_is_not_ok():
    assert [sight(SourceStatus("log", "", looked=0), now) for now in (100, 200)] == ["ok", "NOT LOOKING"]


def test_every_line_is_read_once_across_kill_9_and_a_rotation(home):
    def append(count):
        with (home / "app.log").open("a") as log:
            log.writelines(
                f"{stamped(0, f'web[1]: served page {n}', start=time.time())}\n" for n in range(count)
            )

    async def read_beyond(count):
        senses = (await read_records(home / "colony.db")).senses
        return sum(each.lines for each in senses if each.lines > count)

    with running() as child:
        append(60_000)
        anyio.run(until, partial(read_beyond, 2))
        child.kill()
    (home / "app.log").rename("app.log.1")
    append(1000)
    with subprocess.Popen(command("run", "colony.toml", "--for", "2m"), stdout=subprocess.DEVNULL) as child:
        try:
            anyio.run(until, partial(read_beyond, 61_001))
        finally:
            child.terminate()
    assert anyio.run(read_beyond, 0) == 61_002

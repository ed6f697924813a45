import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import anyio
import msgspec
import psutil
import pynvml
import pytest

from cells.watch.sources import machine_checks
from cells.watch.sources.endpoints import Endpoints
from cells.watch.sources.freshness import Freshness
from cells.watch.sources.http_checks import HttpCheck
from cells.watch.sources.machine import Machine
from cells.watch.sources.probe import take_readings
from cells.watch.sources.prometheus import Scrape
from tests.cells.watch.sources.looks import failing, look


def test_a_disk_warns_worsens_does_not_flap_and_may_lose_its_writability(monkeypatch):
    def at(free, inodes=100, flag=0):
        found = os.statvfs_result((4096, 4096, 100, free, free, 100, inodes, inodes, flag, 255))
        monkeypatch.setattr(os, "statvfs", lambda _: found)
        return failing(machine_checks.disk("/srv", 90, 98, "disk", kept, 0))

    kept, warning, critical = {}, [("disk_full", "warning")], [("disk_full", "critical")]
    assert [at(free) for free in (11, 10, 11, 1, 13)] == [[], warning, warning, critical, []]
    assert at(50, inodes=0) == critical
    assert at(50, flag=os.ST_RDONLY) == [("read_only", "critical")]


def test_low_memory_trips(monkeypatch):
    for available, expected in (50, []), (4, [("low_memory", "warning")]):
        monkeypatch.setattr(
            psutil, "virtual_memory", lambda left=available: SimpleNamespace(total=100, available=left)
        )
        assert failing(machine_checks.memory("memory", {}, 0)) == expected


def test_a_process_is_down_then_looping_then_healthy(tmp_path):
    script, kept, seen = tmp_path / f"victim-{os.getpid()}", {}, []
    script.write_text("import sys; print(flush=True); sys.stdin.read()")

    def note(now):
        seen.append(
            [severity for _, severity in failing(machine_checks.process(script.name, "process", kept, now))]
        )

    note(0)
    for now in 1, 2, 3, 4, 3000, 9000:
        with subprocess.Popen(
            [sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as child:
            child.stdout.readline()
            note(now)
            if now == 9000:
                note(13000)
    assert seen == [["warning"], [], [], [], ["critical"], ["critical"], ["critical"], []]


def test_a_gpu_that_was_never_there_is_blind_and_one_that_goes_is_lost(monkeypatch):
    def gone():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    kept = {}
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlInit", gone)
    assert "no GPU" in machine_checks.gpu("gpu", kept, 0).blind
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda number: number)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(used=1, total=4))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperature", lambda *_: 95)
    assert failing(machine_checks.gpu("gpu", kept, 0)) == [("gpu_hot", "warning")]
    monkeypatch.setattr(pynvml, "nvmlInit", gone)
    assert failing(machine_checks.gpu("gpu", kept, 0)) == [("gpu_hot", "warning"), ("gpu_lost", "critical")]


async def test_the_newest_file_must_be_fresh_and_none_is_blind(tmp_path):
    for name, at in ("old.tar", 0), ("new.tar", 10_000):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (at, at))
    probe = Freshness(files={f"{tmp_path}/*.tar": "1h", f"{tmp_path}/none": "1h"})
    fresh, absent = await look(probe, now=13_000)
    assert (failing(fresh), absent.blind) == ([], "there is no such file")
    assert failing((await look(probe, now=14_000))[0]) == [("stale", "warning")]


@pytest.mark.parametrize(
    ("answer", "said"),
    [((200, "ok"), "answers"), ((503, "ok"), "status 503"), ((200, "no"), "lacks the text 'ok'")],
)
async def test_a_page_is_checked_and_its_secrets_stay_out_of_its_name(server, answer, said):
    server.answers = [answer]
    [reading] = await look(
        Endpoints(http=[HttpCheck(f"http://me:hunter2@{server.address}/up?k=hunter2", contains="ok")])
    )
    assert (reading.checks[0].summary.endswith(said), bool(failing(reading))) == (True, said != "answers")
    assert "hunter2" not in repr(reading)


async def test_a_dead_page_fails_its_check_and_a_dead_exporter_is_blind(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        page, exporter = await look(Endpoints(http=[url], prometheus=[Scrape(url, ["up"])]))
    assert (failing(page), page.blind, bool(exporter.blind)) == ([("http", "warning")], None, True)


async def test_prometheus_gives_rates_limits_and_blindness_to_a_missing_metric(server):
    text = '# TYPE jobs_total counter\njobs_total{{queue="a"}} {}\n# TYPE heat gauge\nheat 80\nother 1\n'
    server.answers = [
        (200, text.format(100)),
        (200, text.format(220)),
        (200, text.format(5)),
        (200, "heat 1\n"),
    ]
    probe, kept = (
        Endpoints(prometheus=[Scrape(f"http://{server.address}/", ["jobs_*"], above={"heat": 70})]),
        {},
    )
    readings = [(await look(probe, kept, now))[0] for now in (0, 60, 120, 180)]
    assert [x.samples for x in readings[:3]] == [{}, {"jobs_total{queue=a}": 2.0}, {}]
    assert (failing(readings[0]), readings[3].blind) == ([("above", "warning")], "it has no metric jobs_*")


async def test_a_sensor_that_hangs_makes_only_its_own_source_blind(autojump_clock):
    async def works(source, kept, now):
        return machine_checks.memory(source, kept, now)

    sensors = {"hangs": lambda *_: anyio.sleep_forever(), "works": works}
    readings = await take_readings(sensors, {"hangs": {}, "works": {}}, 0)
    assert [x.blind for x in readings] == ["no answer within 30 seconds", None]


def test_a_disk_that_is_unmounted_is_blind(monkeypatch, tmp_path):
    kept, seen = {}, []
    for mounted in False, True, False, True:
        monkeypatch.setattr(Path, "is_mount", lambda _, mounted=mounted: mounted)
        seen.append(machine_checks.disk(str(tmp_path), 90, 98, "disk", kept, 0).blind)
    assert seen == [None, None, "nothing is mounted there any more", None]


async def test_each_check_takes_the_owners_severity(monkeypatch, server, tmp_path):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100, available=1))
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((1, 1, 100, 9, 9, 0, 0, 0, 0, 255)))
    server.answers, grave = [(500, "")], {"severity": "critical"}
    params = {
        Machine: {
            "memory": grave,
            "gpu": False,
            "disks": [{"path": "/", **grave}],
            "processes": [{"name": "no-such-process", **grave}],
        },
        Endpoints: {"http": [{"url": f"http://{server.address}/", **grave}]},
        Freshness: {"files": {str(tmp_path): {"every": "1h", **grave}}},
    }
    readings = [x for cls in params for x in await look(msgspec.convert(params[cls], cls), now=1e10)]
    kinds = "low_memory", "disk_full", "process", "http", "stale"
    assert [failing(each) for each in readings] == [[(kind, "critical")] for kind in kinds]

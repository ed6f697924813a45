import contextlib
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from cells.liveness.pulse import OUTLETS
from colony import open_colony
from colony.testing import simulate
from tests.cells.clock import set_clock
from tests.cells.liveness.rig import CELLS, Job
from tests.cells.watch.rig import watch
from tests.server.rig import until


def root(**params):
    return {"cells": {"pulse": {"type": "pulse", "params": params}, "seen": {"type": "Recorder"}}}


@pytest.fixture
def beats(monkeypatch, tmp_path):
    """Count what has come to systemd's socket since the last call."""

    def count():
        heard = []
        with contextlib.suppress(BlockingIOError):
            while True:
                heard.append(systemd.recv(100))
        return sum(b"WATCHDOG=1" in each for each in heard)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind("")  # Any free abstract address.
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{systemd.getsockname()[1:].decode()}")
        yield count


async def test_systemd_is_fed_twice_in_each_of_its_periods(autojump_clock, beats, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "20000000")
    async with simulate(root=root(systemd=True), cells=CELLS):
        await anyio.sleep(45)
    assert beats() == 5


@pytest.mark.parametrize(("pid", "count"), [(os.getpid, 5), (os.getppid, 0)])
async def test_a_watchdog_that_is_for_another_process_is_not_fed(
    autojump_clock, beats, monkeypatch, caplog, pid, count
):
    monkeypatch.setenv("WATCHDOG_USEC", "20000000")
    monkeypatch.setenv("WATCHDOG_PID", str(pid()))
    async with simulate(root=root(systemd=True), cells=CELLS):
        await anyio.sleep(45)
    assert (beats(), "with `exec`" in caplog.text) == (count, not count)
    async with watch():
        await anyio.sleep(30)
    assert beats() == count


async def test_there_is_no_beat_while_a_named_cell_does_no_work(autojump_clock, beats):
    async with simulate(root=root(systemd=True, of=["seen"], within="3m"), cells=CELLS) as colony:
        await anyio.sleep(210)
        assert beats() == 4
        await anyio.sleep(600)
        assert beats() == 0
        await colony.tell("/seen", Job(1))
        await anyio.sleep(60)
        assert beats() == 1


async def test_a_dead_man_url_and_a_file_get_the_beat_and_a_failure_is_on_record(tmp_path, caplog):
    pinged = []

    class DeadMan(BaseHTTPRequestHandler):
        def do_GET(self):
            pinged.append(self.path)
            self.send_response_only(200 if len(pinged) == 1 else 503)
            self.end_headers()

    async def troubles():
        found = {x.name: x.trouble for x in await colony.ledger.scan("/pulse", OUTLETS)}
        return found.get("url") == "status 503" and found

    with HTTPServer(("127.0.0.1", 0), DeadMan) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/ping/secret"
        async with open_colony(
            root=root(every="1s", url=url, file=str(tmp_path / "beat")), cells=CELLS
        ) as colony:
            assert await until(troubles) == {"work": None, "file": None, "url": "status 503"}
        server.shutdown()
    assert set(pinged) == {"/ping/secret"}
    assert (tmp_path / "beat").exists()
    assert "status 503" in caplog.text
    assert "secret" not in caplog.text


async def test_work_dated_in_the_future_does_not_keep_heartbeats_going(autojump_clock, beats, monkeypatch):
    set_clock(monkeypatch, ahead=86400)
    async with simulate(root=root(systemd=True, of=["seen"], within="3m"), cells=CELLS) as colony:
        await colony.tell("/seen", Job(1))
        await anyio.sleep(90)
        set_clock(monkeypatch, ahead=0)
        await anyio.sleep(360)
        assert beats() > 2
        await anyio.sleep(360)
        assert beats() == 0
        await colony.tell("/seen", Job(2))
        await anyio.sleep(90)
        assert beats() > 0

"""The real journalctl, on journal files that systemd-journal-remote writes."""

import json
import subprocess
import time
from itertools import count

import pytest

from cells.alerts.messages import Readings
from cells.watch.messages import Lines
from cells.watch.reading.journal_json import as_syslog, shortened
from colony import Cell, handler, open_colony
from tests.cells.watch.rig import until
from tests.programs import need

heard = []


class Ear(Cell):
    @handler
    async def read(self, lines: Lines) -> None:
        heard.extend(text.partition(" app: ")[2] for text in lines.texts)

    @handler
    async def sense(self, look: Readings) -> None:
        heard.extend(each.blind for each in look.readings if each.blind)


@pytest.fixture
def write(tmp_path):
    need("journalctl")
    writer, ticks, start = need("/lib/systemd/systemd-journal-remote"), count(1), int(time.time() * 1e6)

    def entry(message):
        tick = next(ticks)
        fields = f"__REALTIME_TIMESTAMP={start + tick}\n__MONOTONIC_TIMESTAMP={tick}\n_BOOT_ID={'1' * 32}\n"
        size = len(message).to_bytes(8, "little")
        return f"{fields}SYSLOG_IDENTIFIER=app\nMESSAGE\n".encode() + size + message + b"\n\n"

    def to_file(name, *messages):
        command = [writer, f"--output={tmp_path}/{name}.journal", "-"]
        subprocess.run(command, input=b"".join(map(entry, messages)), check=True, capture_output=True)

    return to_file


async def read_until(folder, last, meanwhile=None):
    async def done():
        return last in heard

    heard.clear()
    cells = {"journal": {"type": "journal", "params": {"directory": str(folder)}}, "ear": {"type": "Ear"}}
    root = {"cells": cells, "edges": [{"from": "journal", "to": "ear"}]}
    async with open_colony(folder / "colony.db", root=root, cells=[Ear]) as colony:
        if meanwhile:
            meanwhile()
        await until(done, heard)
        await colony.wait_idle()
    return heard


async def test_each_entry_is_read_once_across_restarts_also_when_the_last_was_vacuumed(tmp_path, write):
    write("old", b"one", b"two")
    assert await read_until(tmp_path, "two") == ["one", "two"]
    assert await read_until(tmp_path, "three", lambda: write("old", b"three")) == ["three"]
    write("new", b"four", b"five")
    (tmp_path / "old.journal").unlink()
    assert await read_until(tmp_path, "five") == ["four", "five"]


@pytest.mark.parametrize("filler", [b"x", 'é"\n'.encode(), b"\xff"], ids=["text", "escapes", "binary"])
async def test_a_long_message_keeps_its_beginning_and_its_end(tmp_path, write, filler):
    write("a", *(b"Traceback" + filler * size + b"OSError: gone" for size in (5000, 700_000)), b"next")
    long, huge, _ = await read_until(tmp_path, "next")
    assert long.startswith("Traceback") and long.endswith("OSError: gone")
    assert huge.startswith("Traceback") and huge.endswith("OSError: gone") and len(huge) < 2000


@pytest.mark.parametrize("form", [str, lambda text: list(text.encode())], ids=["text", "bytes"])
def test_the_end_of_a_huge_message_is_kept_wherever_the_pipe_divides_it(form):
    message = "Traceback" + 'é"\\\n' * 10_000 + "password=hunter2 OSError: gone"
    entry = json.dumps({"__REALTIME_TIMESTAMP": "1", "MESSAGE": form(message), "_PID": "7"}).encode()
    for cut in range(-70, 0, 3):
        short = shortened(entry[:cut]) + entry[cut:]
        assert len(short) < len(entry) / 2
        assert as_syslog(short.decode()).endswith("password=[redacted] OSError: gone")

"""The README's commands run as they are written, and so does the example of CONTRIBUTING.md."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from colony.testing import simulate
from tests.server.rig import free_port, wait_for_port
from tests.test_docs import blocks

_, ARGUS, CHARTER, KV, WATCH = blocks("README.md", "sh")
ENVIRON = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(folder, script):
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=ENVIRON, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_argus_ticks_and_takes_a_charter(tmp_path):
    assert "idle" in shell(tmp_path, ARGUS)
    assert "shorter-answers  enabled" in shell(tmp_path, CHARTER)


@pytest.mark.model
def test_kv_gives_the_headroom(tmp_path):
    assert "Headroom" in shell(tmp_path, KV)


def test_the_watch_runs_and_gives_its_status_and_a_link(tmp_path):
    init, run, *others = WATCH.replace("7777", str(port := free_port())).splitlines()
    shell(tmp_path, init.replace("init", "init --no-model"))
    with subprocess.Popen(shlex.split(run), cwd=tmp_path, env=ENVIRON, stdout=subprocess.DEVNULL) as watch:
        try:
            wait_for_port(port)
            said = shell(tmp_path, "\n".join(others))
        finally:
            watch.terminate()
    assert "Sources" in said and f":{port}/open?ticket=" in said


async def test_the_cell_type_of_the_guide_for_contributors_works(autojump_clock):
    exec(blocks("CONTRIBUTING.md", "python")[0], example := {"__name__": __name__})
    async with simulate() as colony:
        await colony.spawn("/loud", example["Loud"]())
        trace = await colony.tell("/loud", example["Shout"]("hello"))
        await colony.wait_idle()
        await colony.flush()
        assert [x.body["text"] for x in await colony.ledger.trace(trace)] == ["hello", "HELLO"]

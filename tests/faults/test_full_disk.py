import json
import subprocess
import sys

import pytest

from tests.faults import disk_filler


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_full_disk_refuses_senders_lets_the_gate_alert_and_resumes(tmp_path, backend, bwrap):
    small_disk = [bwrap, "--dev-bind", "/", "/", "--size", str(48 << 20), "--tmpfs", tmp_path]
    command = [*small_disk, sys.executable, disk_filler.__file__, tmp_path, backend]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert "c.db is full; the colony is paused" in seen["refusal"]
    assert seen["counted"] == seen["accepted"] > 0
    assert seen["alerts"] == [True, False]

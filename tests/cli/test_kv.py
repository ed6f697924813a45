import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from benchmarks.llm.shapes import KNOWN, Shape, write_hollow, write_random

MIB, GIB = 2**20, 2**30
SIXTEEN = "--slots", "16", "--tokens-per-slot", "4096"


def kv(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [Path(sys.executable).with_name("colony"), "kv", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def planned(*arguments: object) -> Any:
    done = kv(*arguments, "--json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture
def toy(tmp_path: Path) -> Path:
    return write_random(Shape("llama"), tmp_path / "toy.gguf")


@pytest.mark.parametrize(
    ("name", "mib"), [("Llama-3-8B", 8192), ("Gemma-3-12B", 11776), ("Qwen3.5-9B", 2852)]
)
def test_a_header_alone_gives_the_plan_for_a_card(tmp_path: Path, name: str, mib: int) -> None:
    header = write_hollow(KNOWN[name], tmp_path / "header.gguf", header_only=True)
    plan = planned(header, *SIXTEEN, "--device", "rtx4090")
    used = plan["weights_bytes"] + plan["kv_bytes"] + plan["compute_bytes"]
    assert header.stat().st_size < 6 * MIB < 3 * GIB < plan["weights_bytes"]
    assert plan["kv_bytes"] == 16 * plan["kv_bytes_per_slot"] == mib * MIB
    assert (plan["headroom_bytes"], plan["fits"]) == (23 * GIB - used, True)
    assert (plan["basis"]["kv_bytes"], plan["basis"]["headroom_bytes"]) == ("measured", "planned")


def test_a_budget_keeps_no_reserve_and_max_slots_is_the_most_that_fit(toy: Path) -> None:
    plan = planned(toy, *SIXTEEN, "--budget", "20MiB")
    used = plan["weights_bytes"] + plan["kv_bytes"] + plan["compute_bytes"]
    assert (plan["headroom_bytes"], plan["fits"]) == (20 * MIB - used, False)
    for slots, fits in (plan["max_slots"], True), (plan["max_slots"] + 1, False):
        assert planned(toy, "--slots", slots, "--tokens-per-slot", 4096, "--budget", "20MiB")["fits"] == fits


def test_a_plan_that_does_not_fit_says_what_would_and_draws_its_table(toy: Path, tmp_path: Path) -> None:
    done = kv(toy, *SIXTEEN, "--budget", "20MiB", "--plot", tmp_path / "plot.svg")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert "It does not fit. It would with --slots " in done.stdout
    assert ["KV", "cache", "32.0", "MiB", "measured", "2.0", "MiB", "a", "slot"] in rows
    assert [row[0] for row in rows[-6:]] == ["f16", "f16", "q8_0", "q8_0", "q4_0", "q4_0"]
    assert "q4_0: at most" in (tmp_path / "plot.svg").read_text()


def test_no_advice_goes_past_the_length_that_the_model_was_trained_on(toy: Path) -> None:
    said = kv(toy, "--slots", "16", "--tokens-per-slot", "65536", "--budget", "200MiB").stdout
    assert "It will not load: the model was trained on 4,096 tokens." in said
    assert "It would with --tokens-per-slot 4096." in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--slots", "0"], "--slots is 0"),
        (["--tokens-per-slot", "1"], "--tokens-per-slot is 1"),
        (["--budget", "lots"], "write a size such as 24GiB"),
        (["--budget", "24"], "did you mean 24GiB?"),
        (["--device", "abacus"], "name one of rtx3060"),
        (["--device", "rtx4090", "--budget", "1GiB"], "not both"),
        (["--plot", "plot.txt"], "name a .png"),
    ],
)
def test_bad_usage_is_named(toy: Path, arguments: list[str], cause: str) -> None:
    done = kv(toy, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize("keep", [None, 0, 4, 1000])
def test_a_file_that_has_no_whole_header_fails_in_one_line(toy: Path, keep: int | None) -> None:
    broken = toy.with_name("broken.gguf")
    if keep is not None:
        broken.write_bytes(toy.read_bytes()[:keep])
    done = kv(broken, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "broken.gguf" in done.stderr

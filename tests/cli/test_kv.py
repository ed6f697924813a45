import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from benchmarks.llm.shapes import KNOWN, Experts, Shape, write_hollow, write_random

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


def test_gpt_oss_120b_fills_a_4090_and_needs_the_ram_for_the_rest(tmp_path):
    header = write_hollow(KNOWN["gpt-oss-120b"], tmp_path / "header.gguf", header_only=True)
    plan = planned(header, "--device", "rtx4090", "--ram", "128GiB")
    used = plan["weights_bytes"] + plan["kv_bytes"] + plan["compute_bytes"]
    one_layers_experts = 1.6 * GIB
    assert plan["fits"] and plan["gpu_layers"] == -1
    assert 0 <= plan["headroom_bytes"] == 23 * GIB - used < one_layers_experts
    assert 58 * GIB < plan["weights_bytes"] + plan["host_bytes"] < 60 * GIB
    short = planned(header, "--device", "rtx4090", "--ram", "16GiB")
    assert (short["fits"], short["ram_needed_bytes"]) == (False, plan["host_bytes"])
    assert short["headroom_bytes"] == 16 * GIB - plan["host_bytes"]


def test_a_plan_for_only_a_card_gives_the_ram_needed_and_the_table_shows_it(tmp_path):
    model = write_hollow(Shape("gpt-oss", 4, 256, 256, experts=Experts(64)), tmp_path / "moe.gguf")
    said = kv(model, "--budget", "24MiB", "--ram", "1MiB").stdout
    assert "It does not fit. It would with --ram 1GiB." in said
    said = kv(model, "--budget", "24MiB", "--ram", "1GiB", "--plot", tmp_path / "plot.svg").stdout
    assert "It fits, with the experts of 3 of 4 layers in RAM." in said
    assert "in brackets means that the GPU is full" in said
    assert "In RAM, GiB" in (tmp_path / "plot.svg").read_text()


def test_a_colony_is_planned_as_a_whole_and_gets_lanes_that_fit(toy, tmp_path):
    hybrid = write_random(Shape("qwen35"), tmp_path / "hybrid.gguf")

    def document(*lanes):
        models = zip((toy, hybrid, toy), lanes, (4096, 4096, 512), strict=True)
        (file := tmp_path / "colony.toml").write_text(
            "".join(
                f'cells.c{n} = {{type = "llm", params.model = {{name = "{name}", lanes = {count}, '
                f"tokens_per_lane = {tokens}}}}}\n"
                for n, (name, count, tokens) in enumerate(models)
            )
        )
        return file

    plan = planned(document(16, 8, 1), "--budget", "32MiB")
    first, second, sharer = plan["models"]
    assert not plan["fits"] and plan["kv_bytes"] == first["kv_bytes"] + second["kv_bytes"]
    assert (sharer["weights_bytes"], sharer["kv_bytes"], sharer["would_fit"]) == (0, 0, [])
    done = kv(tmp_path, "--budget", "32MiB", "--plot", tmp_path / "plot.svg")
    assert f"toy.gguf with 16 slots of 4,096: lanes = {first['max_slots']} or" in done.stdout
    assert (
        f"hybrid.gguf: 8 slots of 4,096, best {second['best_slots']}" in (tmp_path / "plot.svg").read_text()
    )
    assert planned(document(*(x["best_slots"] for x in plan["models"])), "--budget", "32MiB")["fits"]


def test_an_embedder_has_no_cache_and_its_lanes_are_no_longer_than_it_was_trained_on():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    plan = planned(name, "--budget", "1GiB")
    assert (plan["fits"], plan["kv_bytes"], plan["best_slots"]) == (True, 0, 4)
    assert plan["tokens_per_slot"] == plan["trained_tokens"] < 2048
    assert "It does not fit." in kv(name, "--budget", "10MiB").stdout


@pytest.mark.parametrize(
    ("text", "options", "status", "cause"),
    [
        ("", [], 1, "names no model"),
        ('cells.a.type = "nope"', [], 1, "is not valid: unknown_cell_type"),
        ("", ["--slots", "2"], 2, "a document sets its own"),
    ],
)
def test_a_document_that_cannot_be_planned_is_told_why(tmp_path, text, options, status, cause):
    (file := tmp_path / "colony.toml").write_text(text)
    done = kv(file, *options)
    assert (done.returncode, done.stdout, cause in done.stderr) == (status, "", True)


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
    assert f"It will not load: {toy} was trained on 4096 tokens" in said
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
        (["--ram", "128"], "did you mean 128GiB?"),
        (["--gpu-layers", "-1"], "--gpu-layers is -1"),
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

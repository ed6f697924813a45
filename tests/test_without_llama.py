"""What works when the extra `llama` is not installed."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

HINT = "pip install 'colony-cells[llama]'"
ENDPOINT = '{ name = "served", endpoint = "http://127.0.0.1:9/v1" }'


@pytest.fixture
def colony(tmp_path):
    (site := tmp_path / "site").mkdir()
    hidden = "llama_cpp", "llguidance", "gguf", "huggingface_hub"
    (site / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({hidden}))")
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))

    def run(*words, status=0):
        command, environ = [sys.executable, "-m", "colony.cli", *words], {**os.environ, "PYTHONPATH": paths}
        done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=300)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return run


def test_the_watch_argus_and_a_mind_run_on_an_endpoint(colony, tmp_path):
    (tmp_path / "colony.toml").write_text(f"""
        [cells.watch]
        template = "watch"
        params = {{ logs.paths = [], journal.enabled = false, council.model = {ENDPOINT} }}
        [cells.argus]
        template = "argus"
        [cells.memory]
        type = "memory"
    """)
    said = colony("run", "colony.toml", "--for", "2s", "--listen", "127.0.0.1:0")
    assert "Running" in said and "llama" not in said
    assert "lower-cost" in colony("status")


def test_init_picks_no_local_model_and_doctor_says_how_to_get_one(colony, tmp_path):
    assert HINT in colony("init")
    assert "model" not in tomllib.loads((tmp_path / "colony.toml").read_text())["params"]["council"]
    [found] = [x for x in json.loads(colony("doctor", "--json"))["checks"] if x["check"] == "llama.cpp"]
    assert found["status"] == "warn" and HINT in found["detail"]


def test_replay_runs_the_rules_with_no_model(colony, tmp_path):
    line = "2026-08-05T13:00:00+00:00 box kernel: Out of memory: Killed process 4101 (postgres)"
    (tmp_path / "syslog").write_text(f"{line}\n")
    said = colony("replay", "syslog")
    assert "postgres" in said and "the rules run with no model" in said
    assert HINT in colony("replay", "syslog", "--model", "owner/model", status=1)


@pytest.mark.parametrize("words", ["check colony.toml", "run colony.toml --for 1s", "kv owner/model", "demo"])
def test_naming_a_local_model_says_what_to_install(colony, tmp_path, words):
    (tmp_path / "colony.toml").write_text('[cells.a]\ntype = "llm"\nparams.model = "owner/model"')
    assert HINT in colony(*words.split(), status=1)

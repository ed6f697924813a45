import json
from pathlib import Path

import pytest

from tests.cells.agent.rig import colony_command


def start(folder: Path, **params: object) -> Path:
    (folder / "mind.json").write_text(json.dumps({"template": "mind", "params": params}))
    assert colony_command("run", folder / "mind.json", "--db", folder / "db", "--for", "10ms").returncode == 0
    return folder / "db"


@pytest.mark.model
def test_the_real_model_answers_and_the_exchange_is_there_for_the_next_process(tmp_path: Path) -> None:
    db = start(tmp_path, thinker={"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}, ego={"steps": 1})
    assert json.loads(colony_command("mind", "say", "My cat is Miso.", "--db", db, "--json").stdout)["answer"]
    assert "My cat is Miso.: I answered" in colony_command("mind", "memory", "cats", "--db", db).stdout
    assert 0 < json.loads(colony_command("mind", "budget", "--db", db, "--json").stdout)["tokens"] < 5000


def test_a_mind_that_cannot_answer_fails_with_the_cause(tmp_path: Path) -> None:
    db = start(tmp_path, thinker={"daily_tokens": 20_000}, ego={"context": 100_000})
    done = colony_command("mind", "say", "word " * 5000, "--db", db)
    assert done.returncode == 1 and done.stderr.startswith("colony: one call could cost")
    assert "is rated as bad" in colony_command("mind", "rate", "bad", "--db", db).stdout
    done = colony_command("mind", "rate", "good", "--db", db)
    assert done.returncode == 1 and "already rated" in done.stderr
    done = colony_command("mind", "budget", "--db", db, "--mind", "/other")
    assert done.returncode == 1 and "has no thinker under /other/" in done.stderr

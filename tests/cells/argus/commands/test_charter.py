import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from colony.testing import run
from tests.cells.argus.rig import GOAL, WINDOW, WIRE, rig

TEMPLATES = Path(__file__).parents[4] / "templates"
ONLY_WIRED = {"cells": {"argus": {"template": "argus"}, "worker": {"type": "Worker"}}, "edges": [WIRE]}


def make_colony():
    async def main():
        async with rig(db=Path("colony.db")):
            await anyio.sleep(2 * WINDOW)

    run(main)


def write(*goals):
    Path("goals.jsonl").write_text("\n".join(map(json.dumps, goals)))
    return "goals.jsonl"


def goals(output):
    return {goal["id"]: goal["enabled"] for goal in json.loads(output)["goals"]}


@pytest.mark.parametrize("like", ["health", "speed", "thrift"])
def test_a_new_charter_passes_the_check_and_is_never_overwritten(colony, like):
    assert colony("charter", "new", "mine.toml", "--like", like)[0] == 0
    status, output, _ = colony("charter", "check", "mine.toml", "--json")
    assert (status, set(goals(output).values())) == (0, {False})
    schema = json.loads(Path("charter.schema.json").read_text())
    assert schema["$defs"]["Goal"]["required"] == ["id", "metric", "direction"]
    assert colony("charter", "new", "mine.toml") == (1, "", "colony: cannot write mine.toml: File exists\n")


def test_check_lists_every_fault_and_prints_no_json(colony):
    status, output, errors = colony("charter", "check", write(GOAL | {"metric": "x"}, {"id": "b"}), "--json")
    assert (status, output) == (1, "")
    assert errors.splitlines()[-1].startswith("colony: goals.jsonl:1: goals[0].metric: unknown metric 'x'")
    assert "goals.jsonl:2: goals[1].direction: it is missing" in errors


@pytest.mark.parametrize(
    ("goal", "warning"),
    [
        ({"min_samples": 72}, None),
        ({"min_samples": 80}, "min_samples is 80, and no 24-minute window has seen more than 7"),
        ({"metric": "latency_p95"}, "min_samples is 30, a trial needs 480, and no 24-minute window"),
        ({"quality_gate": "score.corect > 0.5"}, "/worker has never reported score.corect; did you mean"),
        ({"quality_gate": "score.correct >= 85"}, "the gate score.correct >= 85 fails before any change"),
        ({"quality_gate": "score.correct >= baseline - 2"}, "score.correct >= baseline - 2 cannot fail"),
        ({"cell": "wroker"}, "there is no cell at /wroker outside argus; did you mean '/worker'?"),
    ],
)
def test_check_compares_a_charter_with_a_colonys_traffic(colony, goal, warning):
    make_colony()
    status, _, errors = colony("charter", "check", write(GOAL | goal), "--db", "colony.db")
    assert status == 0
    assert errors.startswith(f"warning: goals.jsonl: faster: {warning}") if warning else not errors


def test_check_finds_a_misspelt_param_before_any_goal_was_enabled(colony):
    async def main():
        async with rig(db=Path("colony.db"), document=ONLY_WIRED):
            await anyio.sleep(2 * WINDOW)

    run(main)
    Path("mine.toml").write_text(
        '[[goals]]\nid = "a"\nmetric = "latency_mean"\ndirection = "observe"\n[[rules]]\nparam = "efort"\n'
    )
    assert "did you mean 'effort'?" in colony("charter", "check", "mine.toml", "--db", "colony.db")[2]


def test_check_says_that_argus_is_wired_to_nothing(colony):
    assert colony("run", "argus", "--for", "1s")[0] == 0
    errors = colony("charter", "check", write(GOAL), "--db", "colony.db")[2]
    assert "faster: /argus has no edge to a cell" in errors and "min_samples" not in errors


def test_the_operators_acts_take_effect_and_are_recorded(colony):
    make_colony()
    assert colony("charter", "enable", "lower-cost")[:2] == (0, "enabled lower-cost\n")
    assert goals(colony("charter", "show", "--json")[1]) == {"lower-cost": True, "watch-dead-letters": False}
    assert colony("charter", "load", write(GOAL))[0] == 0
    assert colony("charter", "load", write(GOAL | {"min_delta_pct": 200}))[0] == 1
    assert colony("charter", "disable", "faster")[0] == 0
    assert colony("charter", "enable", "fastr") == (
        1,
        "",
        "colony: there is no goal 'fastr'; did you mean 'faster'?\n",
    )
    shown = colony("charter", "show", "--json")[1]
    assert goals(shown) == {"faster": False}
    assert [act["did"] for act in json.loads(shown)["acts"]] == [
        "enabled lower-cost",
        "loaded goals.jsonl: 1 goal, faster enabled",
        "disabled faster",
    ]


def test_a_colony_with_no_argus_or_two_says_so(colony):
    def add(name, template):
        Path("diff.json").write_text(
            json.dumps({"diff": {"add_nodes": [{"name": name, "template": template}]}})
        )
        assert colony("apply", "diff.json")[0] == 0

    add("r", "relay")
    assert "has no argus" in colony("charter", "enable", "lower-cost")[2]
    add("one", "argus")
    add("two", "argus")
    assert "--at: /one, /two" in colony("charter", "enable", "lower-cost")[2]
    assert colony("charter", "enable", "lower-cost", "--at", "two")[0] == 0
    assert not goals(colony("charter", "show", "--at", "/one", "--json")[1])["lower-cost"]


def test_the_template_runs_idle_and_takes_an_act_while_it_runs(colony):
    command = [sys.executable, "-m", "colony.cli", "run", TEMPLATES / "argus"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        try:
            assert running.stderr.readline().startswith("Running 7 cells")
            assert colony("charter", "enable", "watch-dead-letters")[0] == 0
        finally:
            running.terminate()
    assert running.returncode == 0
    assert [json.loads(x)["outcome"] for x in colony("receipts", "--json")[1].splitlines()] == ["idle"]
    assert goals(colony("charter", "show", "--json")[1])["watch-dead-letters"]
    assert json.loads(colony("graph", "--json")[1])["revision"] == 1

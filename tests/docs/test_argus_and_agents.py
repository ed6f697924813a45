"""The examples in the pages on argus, charters, rehearsal and agents work as written."""

import json
import re
import subprocess
import textwrap
import tomllib

import pytest

from cells.argus.charter.parsing import BadCharter, read_charter
from cells.argus.charter_schema import Budget, Goal
from cells.argus.quality_gates import parse_gates
from colony import Cell, Context, Message, Tune, handler, rehearsable
from colony.testing import expand, simulate
from tests.cells.watch.rig import cli
from tests.test_docs import ROOT, blocks

ARGUS = "docs/guides/argus.md"
CHARTERS = "docs/guides/charters.md"
REHEARSAL = "docs/guides/rehearsal.md"
AGENTS = "docs/guides/agents.md"
GOAL = '[[goals]]\nid = "cheaper"\nmetric = "cost"\ndirection = "lower"\n'


def table(page, header):
    """Return the rows of the first table whose header begins with this text."""
    text = (ROOT / page).read_text()
    lines = text[text.index(f"\n| {header}") + 1 :].split("\n\n")[0].splitlines()[2:]
    return [[each.strip() for each in line.split("|")[1:-1]] for line in lines]


def code(text):
    return re.findall(r"`([^`\n]+)`", text)


def charter(folder, text):
    (folder / "charter").write_text(text)
    return read_charter(folder / "charter")


def test_the_first_example_wires_argus_to_a_cell_with_the_listed_tunables():
    [document] = blocks(ARGUS, "toml")
    cells, _ = expand(tomllib.loads(document))
    assert cells["/argus/clock"].every == "5m"
    assert set(cells["/worker"].tunable) == set(code(table(ARGUS, "Cell | What argus")[0][1]))
    assert {f"/argus/{code(row[0])[0]}" for row in table(ARGUS, "Cell | Job")} == set(cells) - {"/worker"}


def test_the_listed_defaults_of_argus_are_the_real_ones():
    params = {}
    for cell, param, default, _ in table(ARGUS, "Cell | Param"):
        if (text := default.strip("`")) not in ("", "model"):
            value = tomllib.loads(f"x = {text}")["x"] if text.startswith("{") else text
            params.setdefault(cell.strip("`"), {})[param.strip("`")] = value
    assert len(params) == 4
    assert expand({"template": "argus", "params": params})[0] == expand({"template": "argus"})[0]


def test_the_charters_of_the_recorded_run_have_the_goals_that_it_enables():
    [commands] = blocks(ARGUS, "sh")
    files = re.findall(r"charter load (\S+)", commands)
    assert [read_charter(ROOT / file).goals[0].id for file in files] == re.findall(r"enable (\S+)", commands)
    assert "/quiz" in expand(ROOT / re.search(r"colony run (\S+)", commands)[1])[0]


def test_each_example_charter_loads(tmp_path):
    whole, gate, rules = blocks(CHARTERS, "toml")
    scored = GOAL.replace("cost", "score.correct")
    assert f"enable {charter(tmp_path, whole).goals[0].id}\n" in blocks(CHARTERS, "sh")[0]
    assert len(parse_gates(charter(tmp_path, GOAL + gate).goals[0].quality_gate)) == 3
    assert [rule.param for rule in charter(tmp_path, scored + rules).rules] == ["model", "think", "system"]
    [lines] = blocks(CHARTERS, "json")
    assert charter(tmp_path, lines).rules == charter(tmp_path, whole).rules
    assert charter(tmp_path, lines).budget.trial_minutes == 720


@pytest.mark.parametrize(("header", "model"), [("Key | Default", Goal), ("Key in `[budget]`", Budget)])
def test_the_tables_list_every_key_of_a_charter_with_its_default(header, model):
    listed = {key.strip("`"): default for key, default, _ in table(CHARTERS, header)}
    assert set(listed) == set(model.model_fields)
    for key, default in listed.items():
        if default.isdigit() or default == "false":
            assert model.model_fields[key].default == json.loads(default)


def test_each_listed_metric_can_be_a_goal(tmp_path):
    for metric in (name for row in table(CHARTERS, "Metric | Value") for name in code(row[0])):
        assert charter(tmp_path, GOAL.replace("cost", metric)).goals[0].metric == metric


def test_each_listed_limit_means_what_it_says():
    limits = [limit for row in table(CHARTERS, "Limit | Meaning") for limit in code(row[0])]
    at_half = [parse_gates(f"score.correct >= {limit}")[0].limit(0.5) for limit in limits]
    assert at_half == pytest.approx([0.9, 0.01, 0.49, 0.48, 0.76])


@pytest.mark.parametrize("page", [CHARTERS, "docs/design/argus-trials.md"])
def test_each_gate_in_the_text_loads_except_the_one_that_cannot_fail(tmp_path, page):
    gates = {text for text in code((ROOT / page).read_text()) if re.match(r"[\w.]+ [<>]=? ", text)}
    assert len(gates) >= 4
    for gate in gates:
        text = f'{GOAL}quality_gate = "{gate}"'
        if gate == "error_rate <= 5":
            with pytest.raises(BadCharter, match="quality_gate"):
                charter(tmp_path, text)
        else:
            assert charter(tmp_path, text).goals[0].quality_gate


class Question(Message):
    pass


class Answer(Message):
    text: str


class Worker(Cell):
    max_tokens: int = 32

    emits = (Answer,)
    tunable = ("max_tokens",)

    @handler
    @rehearsable
    async def answer(self, _: Question, ctx: Context[None]) -> None:
        ctx.emit(Answer("The capital is Paris"[: self.max_tokens]))


async def test_the_rehearsal_examples_score_a_recorded_turn_under_both_values(autojump_clock):
    grader, loop = blocks(REHEARSAL, "python")
    names = {
        "Answer": Answer,
        "Cell": Cell,
        "Context": Context,
        "handler": handler,
        "rehearsable": rehearsable,
    }
    exec(grader, names)
    exec(f"async def compare(ctx):\n{textwrap.indent(loop, '    ')}    return present, shorter", names)
    results = []

    class Tuner(Cell):
        emits = (Tune,)
        guarded = True

        @handler
        async def compare(self, _: Question, ctx: Context[None]) -> None:
            results.extend(await names["compare"](ctx))

    root = {
        "cells": {name: {"type": name.title()} for name in ("worker", "grader", "tuner")},
        "edges": [{"from": "worker", "to": "grader"}, {"from": "tuner", "to": "worker"}],
    }
    async with simulate(root=root, cells=[Worker, names["Grader"], Tuner]) as colony:
        await colony.tell("/worker", Question(), context={"expected": "Paris"})
        await colony.wait_idle()
        await colony.ref("/tuner", Tuner).ask(Tuner.compare, Question())
    assert [result.scores["/grader"]["correct"] for result in results] == [1, 0]


def test_the_first_agent_reads_the_folder_that_its_commands_make(tmp_path):
    [commands] = blocks(AGENTS, "sh")
    subprocess.run(["sh", "-c", commands.splitlines()[0]], cwd=tmp_path, check=True)
    cells, _ = expand(tomllib.loads(blocks(AGENTS, "toml")[0]))
    assert "4817" in (tmp_path / cells["/mind/files"].folder / "door.txt").read_text()


def test_freshcheck_prints_lines_like_those_shown(tmp_path):
    _, fossil = blocks(AGENTS, "text")[-1].splitlines()
    (file := tmp_path / "plan.md").write_text("A plan")
    arguments = "freshcheck", file, "--hashes", tmp_path / "hashes.json", "--since"
    assert cli(*arguments, "1h").stdout.startswith(f"LIVE    {file}  changed ")
    printed = cli(*arguments, "0s").stdout.strip()
    assert printed.startswith("FOSSIL  ")
    assert printed.split(", by ")[1] == fossil.split(", by ")[1]

"""The examples on models, memory and councils. tests/llm/test_docs.py runs those that load a real model."""

import ast
import inspect
import json
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from benchmarks.llm.shapes import KNOWN, write_hollow
from cells.council import Budget, Exam, Example, Question, Seat, cache, examined
from colony import Cell
from colony.llm import ChatMessage, Model, ModelSpec
from colony.llm.model_files import why_missing
from colony.testing import ScriptedModel, Thought
from tests.cells.council.rig import in_a_turn, scripted
from tests.test_docs import ROOT, blocks, python

MODELS, SOURCES, KV, COUNCIL = (f"docs/guides/{x}.md" for x in ("models", "model-sources", "kv", "council"))
ANSWERS, CHAT = "docs/reference/model-answers.md", "docs/reference/model-chat.md"
BENCHMARKS = "docs/design/model-benchmarks.md"
MESSAGES = [ChatMessage("user", "Is it raining in Paris?")]


class Weather(BaseModel):
    city: str


class Restart(BaseModel):
    service: str


async def run(source, **names):
    """Run code that may await, and return its variables."""
    result = eval(compile(source, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.isawaitable(result):
        await result
    return SimpleNamespace(**names)


def fragments(page, pattern):
    found = re.findall(f"`({pattern})`", (ROOT / page).read_text())
    assert found
    return found


def kv(folder, arguments):
    command = [Path(sys.executable).with_name("colony"), "kv", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=120).stdout


def assert_prints_what_it_shows(folder, console):
    command, shown = console.split("\n", 1)
    printed = kv(folder, shlex.split(command.removeprefix("$ colony kv ")))
    shown = shown.removesuffix(" ...\n").split()
    assert printed.split()[: len(shown)] == shown


async def test_each_call_in_the_table_gives_its_value():
    trip = Weather(city="Paris")
    model = Model(ScriptedModel(["Yes", trip, {"Yes": -1, "No": -2}, trip, [[3, 0]]]))
    names = {"messages": MESSAGES, "options": ["Yes", "No"], "tools": [Weather], "texts": ["rain"]}
    text, answer, scores, call, vectors = [
        (await run(f"reply = {x}", model=model, Schema=Weather, **names)).reply.value
        for x in fragments(MODELS, r"await model\.[^`]*")
    ]
    assert (text, answer, scores, call.tool) == ("Yes", trip, {"Yes": -1, "No": -2}, trip)
    assert list(vectors[0]) == [1, 0]


async def test_a_stream_ends_with_its_reply():
    [opening] = fragments(MODELS, "async with [^`]*")
    source = f"{opening}:\n    text = [piece async for piece in pieces]"
    done = await run(source, model=Model(ScriptedModel(["It is."])), messages=MESSAGES)
    assert "".join(done.text) == done.pieces.reply.value == "It is."


async def test_the_check_for_doctor_returns_a_row():
    done = await run(blocks(MODELS, "python")[3], Path=Path, Cell=Cell)
    [(_, status, _)] = await done.check(None, [])
    assert status == "ok"


async def test_the_specs_are_valid():
    done = await run(blocks(SOURCES, "python")[0])
    assert why_missing(done.from_hub.name) is None and done.from_server.endpoint
    [sized] = fragments(MODELS, r"ModelSpec\([^`]*")
    assert eval(sized, {"ModelSpec": ModelSpec, "name": "m.gguf"}).lanes == 8
    assert ModelSpec("m.gguf", **tomllib.loads("\n".join(fragments(KV, r"\w+ = [^`]*")))).gpu_layers == 999


async def test_thinking_is_kept_apart_from_the_answer():
    model = Model(ScriptedModel([Thought("hmm " * 600, "Yes")]))
    reply = (await run(blocks(CHAT, "python")[0], model=model, messages=MESSAGES)).reply
    assert (reply.value, reply.usage.reasoning_tokens, reply.truncated) == ("Yes", 512, False)


async def test_a_stop_string_ends_the_text():
    [stop] = fragments(CHAT, "stop=[^`]*")
    model = Model(ScriptedModel(["YesEND and more"]))
    done = await run(f"reply = await model.chat(messages, {stop})", model=model, messages=MESSAGES)
    assert (done.reply.value, done.reply.truncated) == ("Yes", False)


async def test_a_union_of_tools_is_matched():
    model = Model(ScriptedModel([Restart(service="nginx")]))
    source = blocks(ANSWERS, "python")[1]
    done = await run(source, model=model, messages=MESSAGES, Weather=Weather, Restart=Restart)
    assert done.service == "nginx"


async def test_the_councils_handler_is_that_of_the_example_and_decides():
    source = blocks(COUNCIL, "python")[0]
    handler = textwrap.indent(source.partition("\n\n")[2], " " * 8)
    assert handler in (ROOT / "examples/invoice.py").read_text().replace("self.model", "model")

    def supplier(name: str) -> str:
        """Look up a supplier's record."""
        return "Unknown."

    names = {"model": "m", "supplier": supplier, "invoice": SimpleNamespace(lines=["A new account"])}
    model = scripted({"seat 1": "hold", "seat 2": "hold"})
    done = await in_a_turn(lambda ctx: run(source, ctx=ctx, **names), model)
    assert (done.decision.exit, done.decision.verdict) == ("candidate", "hold")
    assert eval(fragments(COUNCIL, r"Budget\([^`]*")[0]) == Budget()


@pytest.mark.parametrize(("right", "passes"), [(32, False), (33, True)])
async def test_an_exam_is_passed_with_33_of_48(tmp_path, monkeypatch, right, passes):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    options = ["pay", "hold"]

    async def judge(lines):
        number = int(re.findall(r"Invoice (\d+)", lines[0].text)[0])
        chosen = options[(number + (number >= right)) % 2]
        return {option: 0.9 if option == chosen else 0.1 for option in options}

    names = {
        "seats": [Seat("", judge=judge)],
        "question": Question("Should we pay?", options),
        "cases": [Example([f"Invoice {n}"], options[n % 2]) for n in range(48)],
    }
    source = blocks(COUNCIL, "python")[1]
    done = await in_a_turn(lambda ctx: run(source, ctx=ctx, examined=examined, Exam=Exam, **names))
    skill = done.seats[0].skill
    assert (skill.right, skill.weight > 0) == (right, passes)


@pytest.mark.model
def test_the_plan_of_one_model(tmp_path):
    assert_prints_what_it_shows(tmp_path, blocks(KV, "console")[0])


def test_the_plan_of_a_whole_colony(tmp_path):
    console, document = blocks(KV, "console")[1], ""
    for number, (name, lanes, tokens) in enumerate(re.findall(r"(\S+)\.gguf +(\d+) +([\d,]+)", console)):
        write_hollow(KNOWN[name], tmp_path / f"{name}.gguf")
        spec = f'name = "{name}.gguf", lanes = {lanes}, tokens_per_lane = {tokens.replace(",", "")}'
        document += f'cells.cell{number} = {{ type = "llm", params.model = {{ {spec} }} }}\n'
    (tmp_path / "colony.toml").write_text(document)
    assert_prints_what_it_shows(tmp_path, console)


def test_a_plan_for_a_4090_is_current(tmp_path):
    name = "gpt-oss-120b"
    [options] = fragments(BENCHMARKS, "--slots [^`]*")
    header = write_hollow(KNOWN[name], tmp_path / "header.gguf", header_only=True)
    plan = json.loads(kv(tmp_path, [header, *options.split(), "--json"]))
    on_gpu = plan["weights_bytes"] + plan["kv_bytes"] + plan["compute_bytes"]
    sizes = " | ".join(f"{size / 2**30:.1f}" for size in (on_gpu, plan["kv_bytes"], plan["host_bytes"]))
    row = rf"^\| {name}[^|]*\| {sizes} \|[^|]*\| {plan['best_slots']} \|$"
    assert re.search(row, (ROOT / BENCHMARKS).read_text(), re.MULTILINE)


def test_the_benchmarks_commands_exist():
    """Running them takes from minutes to hours, or a GPU."""
    commands = "".join(blocks(BENCHMARKS, "sh"))
    targets = re.findall(r"^make (\S+)", commands, re.MULTILINE)
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True, check=True)
    for module in re.findall(r"python -m (\S+)", commands):
        assert "usage" in python(ROOT, "-m", module, "--help")
    assert (ROOT / blocks(KV, "sh")[0].split()[-1]).is_file()

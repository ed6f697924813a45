"""Models as a colony keeps them: at the door, loaded on demand, unloaded, and on record."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from cells.basic.llm import Llm, Prompt
from colony import MutationRejected, open_colony
from colony.llm import ModelSpec
from colony.llm.errors import ModelBroken
from colony.llm.metrics import registry
from colony.testing import ScriptedModel, simulate

HELLO = Prompt("hello " * 20)


def is_loaded(name: str) -> bool:
    return bool(registry().get_sample_value("colony_model_bytes", {"model": name, "part": "kv"}))


async def test_the_door_refuses_lanes_that_do_not_fit_and_says_what_would(
    tiny: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("COLONY_MODEL_BUDGET", "12MiB")
    async with open_colony() as colony:
        await colony.spawn("/small", Llm(ModelSpec(tiny, 4)))
        await colony.spawn("/twin", Llm(ModelSpec(tiny, 4)))
        with pytest.raises(MutationRejected, match="it would fit with lanes = ") as refusal:
            await colony.spawn("/large", Llm(ModelSpec(tiny, 9)))
        nodes = (await colony.ledger.graph()).nodes
    assert refusal.value.code == "kv_budget_exceeded"
    assert "/large" not in [node.path for node in nodes]


async def test_an_idle_model_is_unloaded_for_one_that_is_needed(
    make_gguf: Callable[..., str], monkeypatch: pytest.MonkeyPatch
) -> None:
    names = make_gguf(), make_gguf()
    async with open_colony() as colony:
        cells = [
            await colony.spawn(f"/m{n}", Llm(ModelSpec(x, 8), max_tokens=1)) for n, x in enumerate(names)
        ]
        monkeypatch.setenv("COLONY_MODEL_BUDGET", "16MiB")  # Something else has taken the memory since.
        assert not any(map(is_loaded, names))
        for turn in 0, 1, 0:
            await cells[turn].ask(Llm.prompt, HELLO)
            assert list(map(is_loaded, names)) == [turn == 0, turn == 1]
    assert not any(map(is_loaded, names))


async def test_calls_go_to_the_ledger_and_each_cell_has_its_own_lane(tiny: str, tmp_path: Path) -> None:
    async with open_colony(tmp_path / "colony.db") as colony:
        spec = ModelSpec(tiny, 1, threads=1)
        ann, bob = [await colony.spawn(f"/{x}", Llm(spec, system=x, max_tokens=2)) for x in ("ann", "bob")]
        answers = [await cell.ask(Llm.prompt, HELLO) for cell in (ann, bob, ann)]
    with closing(sqlite3.connect(tmp_path / "colony.db")) as ledger:
        columns = "prompt_tokens, output_tokens, reused_tokens > 100, evictions, first_token_seconds > 0"
        rows = ledger.execute(f"SELECT {columns} FROM model_calls ORDER BY at").fetchall()
    assert [row[:2] for row in rows] == [(answer.prompt_tokens, answer.output_tokens) for answer in answers]
    assert [row[2:] for row in rows] == [(0, 0, 1), (0, 1, 1), (1, 1, 1)]


@pytest.mark.parametrize(("idle_seconds", "loads"), [(60, [1, 1, 1, 2]), (None, [1, 1, 1, 1])])
async def test_a_model_unloads_when_idle(autojump_clock: object, idle_seconds: int, loads: list[int]) -> None:
    model, seen = ScriptedModel(lambda _: "yes", seconds=100), []
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm(ModelSpec("a/b", idle_seconds=idle_seconds)))
        for pause in 0, 59, 59, 61:
            await anyio.sleep(pause)
            await cell.ask(Llm.prompt, HELLO)
            seen.append(model.loads)
    assert seen == loads


async def test_a_broken_model_is_opened_again(autojump_clock: object) -> None:
    model = ScriptedModel([ModelBroken("it fell over"), "yes"])
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm("a/b"))
        assert (await cell.ask(Llm.prompt, HELLO)).text == "yes"
    assert model.loads == 2

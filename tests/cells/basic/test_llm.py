from typing import Any

import pytest

from cells.basic.llm import Answer, Llm, Prompt
from colony import Cell, ColonyError, Context, Message, MutationRejected, State, Tune, handler, open_colony
from colony.llm import ModelSpec
from colony.testing import ScriptedModel, Thought, simulate

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Heard(State):
    texts: tuple[str, ...] = ()


class Report(Message):
    pass


class Listener(Cell):
    @handler
    async def hear(self, answer: Answer, ctx: Context[Heard]) -> None:
        ctx.state.texts += (answer.text,)

    @handler
    async def report(self, _: Report, ctx: Context[Heard]) -> tuple[str, ...]:
        return ctx.state.texts


def node(**params: Any) -> dict[str, Any]:
    return {"diff": {"add_nodes": [{"name": "llm", "template": "llm", "override_params": params}]}}


@pytest.mark.model
async def test_a_document_makes_a_cell_that_answers_along_its_edges() -> None:
    async with open_colony() as colony:
        listener = await colony.spawn("/listener", Listener())
        await colony.apply(node(model={"name": SMOLLM, "lanes": 1, "tokens_per_lane": 256}, max_tokens=10))
        await colony.apply({"diff": {"add_edges": [{"from": "llm", "to": "listener"}]}})
        answer = await colony.ref("/llm", Llm).ask(Llm.prompt, Prompt("What is the capital of France?"))
        await colony.wait_idle()
        assert await listener.ask(Listener.report, Report()) == (answer.text,)
    assert "Paris" in answer.text


async def test_choices_give_the_likeliest_after_the_examples(autojump_clock: object) -> None:
    model = ScriptedModel([{"spam": -3.0, "ham": -1.0}])
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm("a/b", "Sort.", (("Buy!", "spam"),), ("spam", "ham")))
        assert (await cell.ask(Llm.prompt, Prompt("Lunch?"))).text == "ham"
    assert [message.content for message in model.requests[0].messages] == ["Sort.", "Buy!", "spam", "Lunch?"]


@pytest.mark.parametrize(("remember", "seen"), [(0, [0] * 7), (1, [0] + [1] * 6), (4, [0, 1, 2, 3, 4, 2, 3])])
async def test_it_remembers_no_more_than_it_is_told_to(
    autojump_clock: object, remember: int, seen: list[int]
) -> None:
    model = ScriptedModel(lambda request: f"re {request.messages[-1].content}")
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm("a/b", remember=remember))
        for turn in range(7):
            await cell.ask(Llm.prompt, Prompt(str(turn)))
    assert [len(request.messages) // 2 for request in model.requests] == seen
    assert [m.content for m in model.requests[-1].messages[-3:]] == (
        ["5", "re 5", "6"] if remember else ["6"]
    )


@pytest.mark.model
async def test_a_conversation_goes_on_past_the_end_of_its_lane() -> None:
    async with open_colony() as colony:
        await colony.apply(node(model={"name": SMOLLM, "tokens_per_lane": 96}, remember=99, max_tokens=2))
        cell = colony.ref("/llm", Llm)
        sizes = [(await cell.ask(Llm.prompt, Prompt(f"Count to {n}."))).prompt_tokens for n in range(9)]
    assert sizes[0] < sizes[1] < sizes[2] <= max(sizes) <= 94


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"model": "gone.gguf"}, "no model file"),
        ({"model": {"name": "a/b", "lanes": 0}}, "lanes is 0"),
        ({"model": {"name": "a/b", "lane": 2}}, "lane"),
        ({"model": "a/b", "max_tokens": 2048}, "below the lane's 2048"),
        ({"model": "a/b", "temperature": -1}, "temperature is -1"),
        ({"model": "a/b", "remember": 999}, "remember is 999"),
        ({"model": "a/b", "think": 1792}, "think is 1792"),
        ({"model": "a/b", "choices": [""]}, "none may be empty"),
        ({"model": "a/b", "remember": 1, "examples": [["a", "b"]]}, "put them in system"),
    ],
)
async def test_the_door_refuses_bad_params(params: dict[str, Any], cause: str) -> None:
    async with open_colony() as colony:
        with pytest.raises(MutationRejected, match=cause) as refusal:
            await colony.apply(node(**params))
    assert refusal.value.code == "invalid_params"


@pytest.mark.model
async def test_an_answer_that_is_cut_off_says_so(caplog: pytest.LogCaptureFixture) -> None:
    async with open_colony() as colony:
        cell = await colony.spawn("/llm", Llm(ModelSpec(SMOLLM, 1, 256), max_tokens=2))
        answer = await cell.ask(Llm.prompt, Prompt("Tell me a long story."))
    assert answer.truncated
    assert "/llm: the answer was cut off at 2 tokens" in caplog.text


@pytest.mark.parametrize(
    ("choices", "scripted"), [((), "ham"), (("spam", "ham"), {"spam": -3.0, "ham": -1.0})]
)
async def test_it_thinks_if_it_is_told_to(autojump_clock: object, choices: Any, scripted: object) -> None:
    model = ScriptedModel([Thought("It is about lunch.", scripted)])
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm("a/b", choices=choices, think=50))
        answer = await cell.ask(Llm.prompt, Prompt("Lunch?"))
    assert (answer.text, answer.reasoning, answer.truncated) == ("ham", "It is about lunch.", False)


async def test_an_answer_that_is_blank_when_cut_off_is_an_error(autojump_clock: object) -> None:
    async with simulate(model=ScriptedModel(lambda _: " " * 99 + "yes")) as colony:
        cell = await colony.spawn("/llm", Llm("a/b", max_tokens=1))
        with pytest.raises(ColonyError, match="still empty at 1 tokens"):
            await cell.ask(Llm.prompt, Prompt("Lunch?"))


async def test_the_conversation_and_the_lane_outlast_a_change_of_model_and_system(
    autojump_clock: object,
) -> None:
    model = ScriptedModel(lambda request: f"re {request.messages[-1].content}")
    async with simulate(model=model) as colony:
        cell = await colony.spawn("/llm", Llm("a/b", "Old.", remember=4))
        await cell.ask(Llm.prompt, Prompt("1"))
        await colony.tell("/llm", Tune({"model": "a/c", "system": "New."}))
        await cell.ask(Llm.prompt, Prompt("2"))
        await colony.tell("/llm", Tune({"model": "a/b", "system": "Old."}))
        await cell.ask(Llm.prompt, Prompt("3"))
    assert [message.content for message in model.requests[1].messages] == ["New.", "1", "re 1", "2"]
    assert [message.content for message in model.requests[2].messages][:4] == ["Old.", "1", "re 1", "2"]
    assert (model.loads, len({request.lane for request in model.requests})) == (2, 1)


async def test_a_budget_of_one_token_is_not_taken_for_true(autojump_clock: object) -> None:
    async with simulate() as colony:
        await colony.spawn("/llm", Llm("a/b", think=True))
        seen = []
        for think, expect in (1, True), (0, True), (0, 1), (False, 0), (True, False):
            await colony.tell("/llm", Tune({"think": think}, {"think": expect}))
            await colony.wait_idle()
            await colony.flush()
            seen.append(repr((await colony.ledger.graph()).nodes[0].tuned.get("think")))
    assert seen == ["1", "1", "0", "False", "None"]


async def test_an_expected_model_may_leave_out_its_defaults(autojump_clock: object) -> None:
    async with simulate() as colony:
        await colony.spawn("/llm", Llm(ModelSpec("a/b", lanes=1)))
        await colony.tell("/llm", Tune({"model": "a/c"}, {"model": {"name": "a/b", "lanes": 1}}))
        await colony.tell("/llm", Tune({"model": "a/d"}, {"model": {"name": "a/b", "lanes": 1}}))
        await colony.wait_idle()
        await colony.flush()
        assert (await colony.ledger.graph()).nodes[0].tuned == {"model": "a/c"}


async def test_an_edit_of_think_from_one_token_to_true_takes_effect(autojump_clock: object) -> None:
    model = ScriptedModel(["a", "b"])
    async with simulate(model=model) as colony:
        for think in 1, True:
            cell = await colony.spawn("/llm", Llm("a/b", think=think))
            await cell.ask(Llm.prompt, Prompt("hi"))
        await colony.flush()
        assert (await colony.ledger.graph()).nodes[0].params["think"] is True
    assert [repr(request.think) for request in model.requests] == ["1", "True"]


async def test_the_same_edit_in_a_root_document_takes_effect(autojump_clock: object, tmp_path: Any) -> None:
    for think in 1, True:
        root = {"cells": {"llm": {"type": "llm", "params": {"model": "a/b", "think": think}}}}
        async with simulate(tmp_path / "c.db", root=root) as colony:
            assert (await colony.ledger.graph()).nodes[0].params["think"] is think

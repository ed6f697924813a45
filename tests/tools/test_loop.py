import subprocess
import sys
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from colony.llm import BadAnswer, ChatMessage, FunctionCall, Reply, Usage
from colony.testing import ScriptedModel
from colony.tools import BudgetSpent, Tool, ToolError, ToolResult, run_tools
from tests.tools.rig import SPEC, call, outcome, told


def stock(item: str) -> int:
    """Count an item."""
    if item != "bolt":
        raise ToolError(f"there is no {item}; try bolt")
    return 7


async def price(item: str, currency: Literal["EUR", "USD"] = "EUR") -> str:
    return f"3 {currency}"


class Count(BaseModel):
    """How many there are."""

    pieces: int

    @field_validator("pieces")
    @classmethod
    def is_odd(cls, pieces: int) -> int:
        if not pieces % 2:
            raise ValueError("it must be odd")
        return pieces


BOLTS = call("stock", item="bolt")
AGAIN = Tool(stock, repeatable=True)


async def test_the_model_calls_plain_and_async_functions_until_it_has_a_typed_answer(autojump_clock):
    model = ScriptedModel([BOLTS, call("price", item="bolt"), Count(pieces=7)])
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [stock, price], Count), model)
    assert (done.value, done.calls, done.cut_short) == (Count(pieces=7), 3, False)
    assert done.results == [
        ToolResult("stock", {"item": "bolt"}, "done", "7"),
        ToolResult("price", {"item": "bolt", "currency": "EUR"}, "done", "3 EUR"),
    ]
    assert [x.role for x in done.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert [x.name for x in model.requests[0].tools] == ["stock", "price", "Count"]


@pytest.mark.parametrize(
    ("answer", "reply", "value"),
    [
        (str, "Seven.", "Seven."),
        (str, call("final_answer", text="Seven."), "Seven."),
        (list[int], call("final_answer", value=[7]), [7]),
        (bool, call("final_answer", value=False), False),
    ],
)
async def test_the_answer_may_be_text_or_any_type_that_pydantic_knows(answer, reply, value, autojump_clock):
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [stock], answer), ScriptedModel([reply]))
    assert done.value == value


@pytest.mark.parametrize(
    ("mistake", "correction"),
    [
        (call("stock", item="nut"), "Error: there is no nut; try bolt"),
        (call("stock"), "item: Field required"),
        (call("stock", item="bolt", shelf=2), "shelf: Extra inputs"),
        ('{"name": "stock", "arguments": {"item": "\\ud800"}}', "surrogates not allowed"),
        (call("steal"), "you must call one of stock, Count"),
        (call("Count", pieces=8), "it must be odd"),
        ("Seven, I think.", "you must call one of"),
        ('{"name": ', "no valid tool call"),
        (call("stock", item="word " * 300), "cut off at 256 tokens"),
        (BadAnswer("it was noise"), "it was noise"),
    ],
    ids=lambda x: str(x)[:30],
)
async def test_a_mistake_costs_a_call_and_the_model_is_told_of_it(mistake, correction, autojump_clock):
    model = ScriptedModel([mistake, Count(pieces=7)])
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [stock], Count), model)
    assert (done.value.pieces, done.calls) == (7, 2) and correction in told(model)[0]
    assert done.messages[0] == ChatMessage("user", "Bolts?")


async def test_the_last_call_offers_only_the_answer(autojump_clock):
    model = ScriptedModel(lambda request: BOLTS if request.tools[1:] else "I ran out.")
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [AGAIN], max_calls=3), model)
    assert (done.value, done.calls, len(done.results), done.cut_short) == ("I ran out.", 3, 2, True)
    assert "no more tools" in told(model)[-1]


async def test_the_tokens_that_are_left_for_one_call_go_to_the_answer(autojump_clock):
    model = ScriptedModel(lambda request: BOLTS if request.tools[1:] else "I ran out.")
    done = await outcome(
        lambda ctx: run_tools(ctx, SPEC, "Bolts?", [AGAIN], max_calls=100, token_budget=2000), model
    )
    assert done.cut_short and 1500 < done.tokens <= 2000


@pytest.mark.parametrize("budget", [{"max_calls": 4}, {"token_budget": 700}])
async def test_a_spent_budget_is_a_dead_letter_whose_retries_cost_nothing(budget, autojump_clock):
    attempts = []

    async def body(ctx):
        try:
            await run_tools(ctx, SPEC, "Bolts?", [stock], Count, **budget)
        except BudgetSpent as error:
            attempts.append((len(model.requests), [result.text for result in error.results]))
            raise

    model = ScriptedModel(lambda _: call("Count", pieces=8) if model.requests[1:] else BOLTS)
    letter = await outcome(body, model)
    [(name, limit)] = budget.items()
    assert f"no answer within {name}={limit}" in letter.detail and "it must be odd" in letter.detail
    assert attempts == [(len(model.requests), ["7"])] * 3 and len(model.requests) <= 4


async def test_a_call_that_has_succeeded_is_not_run_again(autojump_clock):
    model = ScriptedModel([BOLTS, call("price", item="bolt"), BOLTS, "Seven."])
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [stock, price]), model)
    assert [result.status for result in done.results] == ["done", "done", "failed"]
    assert "made this call already. Its result was:\n7" in told(model)[-1] and not done.cut_short


async def test_a_model_that_makes_one_call_three_times_must_answer(autojump_clock):
    model = ScriptedModel(lambda request: BOLTS if request.tools[1:] else "Seven.")
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Bolts?", [stock]), model)
    assert (done.value, done.calls, done.cut_short) == ("Seven.", 4, True)


async def test_a_tool_succeeds_at_most_max_uses_times(autojump_clock):
    model = ScriptedModel([call("stock", item="nut"), BOLTS, BOLTS, "Seven."])
    done = await outcome(
        lambda ctx: run_tools(ctx, SPEC, "Bolts?", [Tool(stock, max_uses=1, repeatable=True)]), model
    )
    assert [result.status for result in done.results] == ["failed", "done", "failed"]
    assert "used already" in told(model)[-1]


async def test_a_lane_stays_warm_through_the_loop_and_into_the_next_question(autojump_clock):
    async def body(ctx):
        first = await run_tools(ctx, SPEC, "Bolts?", [stock], lane="shop")
        await run_tools(ctx, SPEC, [*first.messages, ChatMessage("user", "Sure?")], [stock], lane="shop")

    await outcome(body, model := ScriptedModel([BOLTS, "Seven.", BOLTS, "Yes."]))
    assert {request.lane.partition("/")[2] for request in model.requests} == {"shop"}
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert (after.messages[: len(before.messages)], after.tools) == (before.messages, before.tools)


async def test_a_loop_that_outgrows_its_lane_keeps_the_question(autojump_clock):
    def page(number: int) -> str:
        return "word " * 1000

    model = ScriptedModel([*(call("page", number=n) for n in range(20)), call("steal"), "Read."])
    done = await outcome(lambda ctx: run_tools(ctx, SPEC, "Read it all.", [page], max_calls=22), model)
    last = model.requests[-1].messages
    assert done.value == "Read." and last[0].content == "Read it all." and len(last) < 25


async def test_a_function_may_stand_in_for_the_model(autojump_clock):
    async def choose(messages, tools):
        reply = messages[-1].content if messages[1:] else FunctionCall(tools[0].name, '{"item": "bolt"}')
        return Reply(reply, Usage(prompt_tokens=10))

    done = await outcome(lambda ctx: run_tools(ctx, choose, "Bolts?", [stock]), ScriptedModel([]))
    assert (done.value, done.tokens) == ("7", 20)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"tools": [stock, stock]}, "two tools are named stock"),
        ({"tools": [Tool(stock, name="final_answer")]}, "a tool and the answer are both named"),
        ({"tools": [Tool(stock, name=f"t{n}") for n in range(128)]}, "the limit is 127"),
        ({"tools": stock}, "pass a list of functions"),
        ({"model": "a name"}, "pass its ModelSpec"),
        ({"messages": []}, "at least one ChatMessage"),
        ({"messages": [{"role": "user"}]}, "at least one ChatMessage"),
        ({"max_calls": 0}, "max_calls is 0"),
        ({"token_budget": 0}, "token_budget is 0"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_call": 3}, "max_call"),
        ({"on_result": 3}, "on_result is 3"),
        ({"answer": Count, "stream": True}, "stream=True needs an answer in text"),
        ({"answer": Usage}, "has no JSON Schema"),
        ({"answer": {"type": "object"}}, "pass a type"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
async def test_bad_input_is_refused_before_the_model_is_called(change, error, autojump_clock):
    given = {"model": SPEC, "messages": "Bolts?", "tools": [stock]} | change
    letter = await outcome(lambda ctx: run_tools(ctx, **given), model := ScriptedModel([]))
    assert error in letter.detail.splitlines()[-1] and not model.requests


def test_importing_the_loop_does_not_import_pydantic():
    program = (
        "import sys, colony.tools; print({'pydantic', 'pydantic_core', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"

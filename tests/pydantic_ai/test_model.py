import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryContent, ImageUrl, ModelRetry, PromptedOutput, ToolOutput
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import UnsupportedSettingWarning
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.settings import ToolOrOutput

from colony import Cell, Context, Message, handler
from colony.llm import BadAnswer, ChatMessage, InvalidValue, Model, ModelError, ModelSpec, TooLong, open_model
from colony.llm.request import Completion
from colony.pydantic_ai import ColonyModel
from colony.testing import ScriptedModel, Thought, simulate
from tests.pydantic_ai.rig import run
from tests.test_docs import blocks, python


class City(BaseModel):
    name: str = Field(max_length=20)


class Tree(BaseModel):
    branches: list["Tree"]


async def weather(city: str) -> str:
    """Look up the weather."""
    return f"rain in {city}"


async def clock() -> str:
    return "noon"


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


def scripted(*answers, **options):
    script = ScriptedModel(answers)
    return ColonyModel(Model(script), **options), script.requests


def ask(agent, prompt="Hello", **options):
    return run(lambda: agent.run(prompt, **options))


def test_text_comes_with_its_usage_and_the_conversation_goes_on_in_its_lane():
    model, requests = scripted("Hi there", "Fine", lane="chat", name="smol")
    agent = Agent(model, system_prompt="Be kind.", instructions="Be brief.")
    first = ask(agent)
    second = ask(agent, ["How", "are you?"], message_history=first.all_messages())
    assert (first.output, first.response.model_name, first.response.finish_reason) == (
        "Hi there",
        "smol",
        "stop",
    )
    assert requests[1].messages == (
        ChatMessage("system", "Be kind.\n\nBe brief."),
        ChatMessage("user", "Hello"),
        ChatMessage("assistant", "Hi there"),
        ChatMessage("user", "How\nare you?"),
    )
    assert requests[1].lane == "chat" and first.usage.output_tokens == 2
    assert second.usage.input_tokens > second.usage.cache_read_tokens >= first.usage.input_tokens > 0


@pytest.mark.parametrize(
    ("output_type", "tools", "answer", "output"),
    [
        (City, [], City(name="Oslo"), City(name="Oslo")),
        (PromptedOutput(City), [], City(name="Oslo"), City(name="Oslo")),
        (ToolOutput(City), [], call("final_result", name="Oslo"), City(name="Oslo")),
        (list[int], [], {"response": [1]}, [1]),
        (City, [weather], call("final_answer", name="Oslo"), City(name="Oslo")),
        (Tree, [weather], call("final_answer", branches=[]), Tree(branches=[])),
        ([ToolOutput(City), str], [], call("final_answer", text="No idea"), "No idea"),
    ],
)
def test_structured_output_is_held_to_its_schema_in_each_mode(output_type, tools, answer, output):
    model, requests = scripted(answer)
    assert ask(Agent(model, output_type=output_type, tools=tools)).output == output
    assert requests[0].json_schema or requests[0].tools


def test_an_invalid_output_is_sent_back_to_the_model():
    model, requests = scripted({"name": "x" * 30}, City(name="Oslo"))
    assert ask(Agent(model, output_type=City)).output == City(name="Oslo")
    assert "at most 20 characters" in requests[1].messages[-1].content


def test_the_model_calls_a_tool_or_answers():
    model, requests = scripted(call("weather", city="Oslo"), call("final_answer", text="Wet. END more"))
    assert ask(Agent(model, tools=[weather], model_settings={"stop_sequences": [" END"]})).output == "Wet."
    assert [(x.name, x.description) for x in requests[0].tools] == [
        ("weather", "Look up the weather."),
        ("final_answer", "Give your final answer."),
    ]
    made, result = requests[1].messages[-2:]
    assert (made.role, json.loads(made.call.arguments)) == ("assistant", {"city": "Oslo"})
    assert (result.role, result.content, result.call) == ("tool", "rain in Oslo", made.call)


def test_a_tool_can_ask_the_model_to_try_again():
    async def picky() -> str:
        raise ModelRetry("Ask nicely.")

    model, requests = scripted(call("picky"), call("final_answer", text="Sorry"))
    assert ask(Agent(model, tools=[picky])).output == "Sorry"
    assert "Ask nicely." in requests[1].messages[-1].content


def test_parallel_calls_of_another_model_become_pairs_or_with_no_tools_only_results():
    history = [
        ModelRequest.user_text_prompt("Both"),
        ModelResponse([ToolCallPart("weather", {"city": "Oslo"}, "a"), ToolCallPart("clock", None, "b")]),
        ModelRequest([ToolReturnPart("weather", "rain", "a"), ToolReturnPart("clock", "noon", "b")]),
        ModelResponse([TextPart("Done")]),
    ]
    model, requests = scripted(call("final_answer", text="Yes"), "Yes")
    ask(Agent(model, tools=[clock]), message_history=history)
    pairs = [(x.role, x.call.id) for x in requests[0].messages if x.call]
    assert pairs == [("assistant", "a"), ("tool", "a"), ("assistant", "b"), ("tool", "b")]
    ask(Agent(model), message_history=history)
    assert requests[1].messages[1:3] == (
        ChatMessage("user", 'Result of weather for {"city": "Oslo"}:\nrain'),
        ChatMessage("user", "Result of clock for {}:\nnoon"),
    )


@pytest.mark.parametrize(
    ("choice", "offered"),
    [
        ("none", []),
        ("required", ["weather", "clock"]),
        (["clock"], ["clock"]),
        (ToolOrOutput(["clock"]), ["clock", "final_answer"]),
    ],
)
def test_tool_choice_narrows_what_is_offered(choice, offered):
    model, requests = scripted(TooLong("stop here"))
    with pytest.raises(TooLong):
        ask(Agent(model, tools=[weather, clock], model_settings=lambda _: {"tool_choice": choice}))
    assert [tool.name for tool in requests[0].tools] == offered


def test_settings_win_over_options_and_reach_the_call():
    model, requests = scripted("one two three four", max_tokens=99, min_p=0.1, priority="urgent")
    settings = {
        "max_tokens": 2,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "seed": 3,
        "presence_penalty": 1,
    }
    result = ask(Agent(model), model_settings=settings | {"stop_sequences": ["END"]})
    assert (result.output, result.response.finish_reason) == ("one two", "length")
    assert {name: getattr(requests[0], name) for name in settings} == settings
    assert (requests[0].min_p, requests[0].priority, requests[0].stop) == (0.1, "urgent", ("END",))


def test_a_setting_that_has_no_effect_gets_a_warning():
    with pytest.warns(UnsupportedSettingWarning, match="logit_bias"):
        ask(Agent(scripted("Hi")[0]), model_settings={"logit_bias": {"1": 1}})


@pytest.mark.parametrize(("level", "think"), [(True, True), ("low", 256)])
def test_a_thought_is_a_part_of_its_own(level, think):
    model, requests = scripted(Thought("Let me see", "Yes"))
    result = ask(Agent(model, model_settings={"thinking": level}))
    assert (result.output, result.response.thinking, requests[0].think) == ("Yes", "Let me see", think)
    assert result.usage.output_reasoning_tokens == 3


class Slow:
    """Writes a word each second."""

    written = 0

    async def complete(self, request, on_text=None):
        for word in "a ", "b ", "c":
            on_text(word)
            self.written += 1
            await anyio.sleep(1)
        return Completion("a b c", reasoning="Hm")


def test_text_is_streamed_as_it_is_written():
    async def main():
        async with Agent(ColonyModel(Model(Slow()))).run_stream("Go") as result:
            pieces = [
                (x, anyio.current_time()) async for x in result.stream_text(delta=True, debounce_by=None)
            ]
            return pieces, await result.get_output(), result.response.thinking

    assert run(main) == ([("a ", 0), ("b ", 1), ("c", 2)], "a b c", "Hm")


def test_a_cancelled_stream_stops_the_model():
    async def main():
        async with Agent(ColonyModel(Model(slow := Slow()))).run_stream("Go") as result:
            await result.cancel()
            await anyio.sleep(10)
        return slow.written

    assert run(main) == 1


@pytest.mark.parametrize(
    ("output_type", "ending", "output"),
    [
        (str, [call("final_answer"), "Wet"], "Wet"),
        (City, [call("final_answer", name="Oslo")], City(name="Oslo")),
    ],
)
def test_a_stream_goes_through_tools_to_its_answer(output_type, ending, output):
    model, requests = scripted(call("weather", city="Oslo"), *ending)

    async def main():
        async with Agent(model, tools=[weather], output_type=output_type).run_stream("Go") as result:
            return await result.get_output()

    assert run(main) == output and requests[-1].messages[-1].content.endswith("rain in Oslo")


def test_an_outage_lets_a_fallback_model_go_on_also_in_a_stream():
    down, up = scripted(ModelError("down"), ModelError("down"))[0], scripted("One", "Two")[0]
    agent = Agent(FallbackModel(down, up))

    async def main():
        async with agent.run_stream("Go") as result:
            return await result.get_output()

    assert (ask(agent).output, run(main)) == ("One", "Two")


async def photo() -> BinaryContent:
    return BinaryContent(b"\x89PNG", media_type="image/png")


async def final_answer() -> None: ...


@pytest.mark.parametrize(
    ("prompt", "options", "answers", "error", "cause"),
    [
        ([ImageUrl("https://example.com/a.png")], {}, [], InvalidValue, "a prompt holds a ImageUrl"),
        ("Go", {"tools": [photo]}, [call("photo")], InvalidValue, "the tool photo holds a Binary"),
        ("Go", {"tools": [final_answer]}, [], InvalidValue, "rename it"),
        ("Go", {"model_settings": {"top_p": 2}}, [], InvalidValue, "top_p is 2"),
        ("word " * 3000, {}, [], TooLong, "a lane holds 2048"),
        (
            "Go",
            {"output_type": City, "model_settings": {"max_tokens": 2}},
            [City(name="a")],
            BadAnswer,
            "cut off",
        ),
        (
            "Go",
            {"tools": [clock], "model_settings": {"max_tokens": 2}},
            [call("clock")],
            BadAnswer,
            "cut off",
        ),
        ("Go", {"tools": [clock]}, [call("final_answer")], BadAnswer, "has no text"),
    ],
    ids=range(8),
)
def test_what_the_model_cannot_do_is_an_error_with_its_cause(prompt, options, answers, error, cause):
    with pytest.raises(error, match=cause):
        ask(Agent(scripted(*answers)[0], **options), prompt)


def test_a_wrong_model_or_option_is_refused():
    with pytest.raises(TypeError, match=r"pass ctx.model\(spec\)"):
        ColonyModel(ModelSpec("a"))
    with pytest.raises(TypeError, match="did you mean 'lane'"):
        scripted(lanes="a")


async def test_the_model_takes_direct_requests_on_trio():
    model, asked = scripted("One", "Two")[0], [ModelRequest.user_text_prompt("Go")]
    assert (await model_request(model, asked)).text == "One"
    async with model_request_stream(model, asked) as stream:
        assert [event async for event in stream]
    assert stream.get().text == "Two"


class Go(Message):
    pass


class Plain(Cell):
    @handler
    async def go(self, _: Go, ctx: Context[None]) -> str:
        result = await Agent(ColonyModel(ctx.model(ModelSpec("m"))), tools=[clock]).run("When?")
        if ctx.attempt == 1:
            raise ConnectionError
        return result.output


def test_a_turn_replays_the_model_of_an_agent_that_is_not_durable():
    script = ScriptedModel([call("clock"), call("final_answer", text="Noon")])

    async def main():
        async with simulate(model=script) as colony:
            return await (await colony.spawn("/plain", Plain())).ask(Plain.go, Go())

    assert run(main) == "Noon" and len(script.requests) == 2


@pytest.mark.model
def test_the_real_model_writes_streams_and_fills_a_schema():
    async def main():
        async with open_model("HuggingFaceTB/SmolLM2-135M-Instruct") as opened:
            agent, question = Agent(ColonyModel(opened, max_tokens=24)), "What is the capital of France?"
            async with agent.run_stream(question) as result:
                pieces = [piece async for piece in result.stream_text(delta=True, debounce_by=None)]
            return pieces, (await agent.run(question, output_type=City)).output

    pieces, city = anyio.run(main)
    assert len(pieces) > 1 and "Paris" in "".join(pieces) and isinstance(city, City)


def test_the_example_in_the_docs_prints_what_it_says_and_passes_mypy(tmp_path):
    [program], [printed] = (blocks("docs/guides/pydantic-ai.md", language) for language in ("python", "text"))
    assert python(tmp_path, "-W", "error", "-c", program) == printed
    typed = (
        "async def typed(ctx: Context[None]) -> int:\n    return (await durable(agent, ctx).run('')).output"
    )
    (tmp_path / "example.py").write_text(f"{program}\n{typed}  # type: ignore[return-value]\n")
    assert "Success" in python(Path(__file__).parents[2], "-m", "mypy", "--strict", tmp_path / "example.py")


def test_without_the_extra_the_import_says_what_to_install():
    program = "import sys; sys.modules['pydantic_ai'] = None; import colony; import colony.pydantic_ai"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert "pip install 'colony-cells[pydantic-ai]'" in done.stderr

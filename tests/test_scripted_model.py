import anyio
import pytest
from pydantic import BaseModel, Field

from cells.basic.llm import Llm, Prompt
from colony import ColonyError
from colony.llm import ChatMessage, Model, ModelSpec
from colony.llm.errors import BadAnswer, InvalidValue, TooLong
from colony.testing import ScriptedModel, Thought, simulate

HELLO = [ChatMessage("user", "Hello")]


class Weather(BaseModel):
    city: str


def scripted(script, seconds=0, **spec):
    return Model(ScriptedModel(script, seconds=seconds).backend(ModelSpec("m", **spec)))


async def test_a_schema_that_the_engine_refuses_is_refused():
    class Ticket(BaseModel):
        name: str = Field(pattern=r"\bINC\b")

    model = scripted(['{"name": "INC"}'])
    for call in (
        model.answer(HELLO, Ticket),
        model.call_tool(HELLO, [Ticket]),
        model.answer(HELLO, {"not": {}}),
    ):
        with pytest.raises(InvalidValue, match="cannot be constrained to this schema"):
            await call
    behind_a_server = scripted(['{"name": "INC"}'], endpoint="http://localhost/v1")
    assert (await behind_a_server.answer(HELLO, Ticket)).value.name == "INC"


async def test_a_script_that_runs_out_is_a_bug_and_not_an_outage():
    with pytest.raises(ValueError, match="no answer for call 1"):
        await scripted([]).chat(HELLO)


async def test_a_prompt_and_its_reply_must_fit_the_lane():
    model = scripted(["first"], tokens_per_lane=64)
    for how in {"max_tokens": 59}, {"max_tokens": 8, "think": 51}:
        with pytest.raises(TooLong, match="a lane holds 64"):
            await model.chat(HELLO, **how)
    with pytest.raises(TooLong):
        await model.answer(HELLO, Weather, max_tokens=40)  # The schema is part of the prompt.
    assert (await model.chat(HELLO, max_tokens=58)).value == "first"


async def test_trim_leaves_out_the_oldest_turns():
    model = scripted(lambda request: request.messages[0].content, tokens_per_lane=64)
    messages = [ChatMessage("user", "old " * 60), ChatMessage("assistant", "Yes."), *HELLO]
    reply = await model.chat(messages, max_tokens=8, trim=True)
    assert (reply.value, reply.usage.trimmed_messages) == ("Hello", 2)


async def test_an_answer_ends_at_max_tokens_or_a_stop_string():
    model = scripted(["one two three"] * 3 + [Weather(city="Oslo")])
    replies = [
        await model.chat(HELLO, **how) for how in ({"max_tokens": 2}, {"max_tokens": 3}, {"stop": ["w"]})
    ]
    assert [(r.value, r.truncated) for r in replies] == [
        ("one two", True),
        ("one two three", False),
        ("one t", False),
    ]
    with pytest.raises(BadAnswer, match="cut off at 3 tokens"):
        await model.answer(HELLO, Weather, max_tokens=3)


@pytest.mark.parametrize(("think", "thought"), [(False, ""), (2, "Let me"), (True, "Let me see.")])
async def test_a_thought_is_given_as_far_as_it_is_asked_for(think, thought):
    reply = await scripted([Thought("Let me see.", "Yes")]).chat(HELLO, think=think, max_tokens=1)
    assert (reply.value, reply.reasoning, reply.truncated) == ("Yes", thought, False)
    assert reply.usage.output_tokens == reply.usage.reasoning_tokens + 1


@pytest.mark.parametrize(
    "answer",
    [
        Weather(city="Oslo"),
        {"name": "Weather", "arguments": {"city": "Oslo"}},
        '{"name": "Weather", "arguments": {"city": "Oslo"}}',
        Thought("Hm.", Weather(city="Oslo")),
    ],
)
async def test_a_tool_call_is_an_instance_or_its_json(answer):
    assert (await scripted([answer]).call_tool(HELLO, [Weather])).value.tool == Weather(city="Oslo")


async def test_embeddings_have_unit_length_and_a_limit():
    model = scripted(
        lambda request: [[3, len(text.split()) / 4] for text in request.texts], tokens_per_lane=16
    )
    with pytest.raises(TooLong, match=r"texts\[0\]"):
        await model.embed(["word " * 20])
    reply = await model.embed(["word " * 20], trim=True)
    assert (reply.value, reply.usage.trimmed_messages) == ([pytest.approx([0.6, 0.8])], 1)
    with pytest.raises(TypeError, match="2 vectors"):
        await scripted([[[1.0]]]).embed(["a", "b"])


@pytest.mark.parametrize(
    ("spec", "calls", "ends"),
    [
        ({"lanes": 2}, [{}, {}, {}], [10, 11, 20]),
        ({"lanes": 2}, [{"lane": "a"}, {"lane": "a"}, {}], [10, 20, 12]),
        ({"lanes": 2, "reserved_lanes": 1}, [{"priority": "background"}] * 2 + [{}], [10, 20, 12]),
        ({"lanes": 1}, [{"priority": "background"}, {}, {"priority": "urgent"}], [30, 21, 12]),
    ],
)
async def test_calls_share_the_lanes_as_in_the_engine(autojump_clock, spec, calls, ends):
    model, ended = scripted(lambda _: "yes", 10, **spec), {}

    async def call(index, how):
        await anyio.sleep(index)
        await model.chat(HELLO, **how)
        ended[index] = anyio.current_time()

    async with anyio.create_task_group() as group:
        for index, how in enumerate(calls):
            group.start_soon(call, index, how)
    assert [ended[index] for index in range(3)] == ends


async def test_a_prefix_that_a_lane_still_holds_is_reused():
    model = scripted(lambda _: "yes", lanes=1)
    texts = "one two three", "one two four", "other", "one two four"
    used = [(await model.chat([ChatMessage("user", text)])).usage for text in texts]
    assert [usage.prompt_tokens - usage.reused_tokens for usage in used] == [8, 1, 1, 3]


async def test_a_cancelled_call_frees_its_lane(autojump_clock):
    model = scripted(["yes"], 10, lanes=1)
    with anyio.move_on_after(1):
        await model.chat(HELLO)
    assert (await model.chat(HELLO)).usage.first_token_seconds == 10


async def test_a_simulation_gives_each_spec_its_own_limits(autojump_clock):
    async with simulate(model=ScriptedModel(lambda _: "yes")) as colony:
        small = await colony.spawn("/small", Llm(ModelSpec("a/b", tokens_per_lane=512)))
        large = await colony.spawn("/large", Llm(ModelSpec("a/b", tokens_per_lane=4096)))
        assert (await large.ask(Llm.prompt, Prompt("word " * 3000))).text == "yes"
        with pytest.raises(ColonyError, match="a lane holds 512"):
            await small.ask(Llm.prompt, Prompt("word " * 3000))

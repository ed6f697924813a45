"""Streams, tools, trimming and priorities, through the real engine."""

from typing import Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.metrics import registry

FRANCE = [ChatMessage("user", "What is the capital of France?")]


class Weather(BaseModel):
    """Look up the weather in a city."""

    city: str = Field(max_length=12)


class Restart(BaseModel):
    """Restart a service."""

    service: Literal["nginx", "postgres"]


def talk(turns: int) -> list[ChatMessage]:
    messages = [ChatMessage("system", "Be brief.")]
    for turn in range(turns):
        messages += ChatMessage("user", f"Question {turn:03}?"), ChatMessage("assistant", "An answer.")
    return [*messages, ChatMessage("user", "And now?")]


@pytest.mark.model
async def test_a_stream_gives_the_reply_piece_by_piece(smollm: str) -> None:
    async with open_model(smollm) as model, model.stream(FRANCE, max_tokens=8) as stream:
        pieces = [piece async for piece in stream]
    assert "Paris" in "".join(pieces)
    assert stream.usage is not None
    assert len(pieces) == stream.usage.output_tokens > 3
    assert stream.usage.first_token_seconds > 0


async def test_leaving_a_stream_cancels_its_call(tiny: str) -> None:
    labels = {"model": tiny, "outcome": "cancelled"}
    before = registry().get_sample_value("colony_model_calls_total", labels) or 0
    async with open_model(ModelSpec(tiny, 1, 4096, threads=1)) as model:
        async with model.stream(FRANCE, max_tokens=4000) as stream:
            await anext(stream)
        assert (await model.chat(FRANCE, max_tokens=1)).usage.reused_tokens > 40
    assert stream.usage is None
    assert registry().get_sample_value("colony_model_calls_total", labels) == before + 1


async def test_a_stream_raises_its_failure_to_the_reader(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, 1, 64)) as model:
        with pytest.raises(ModelError, match="a lane holds 64"):
            async with model.stream(FRANCE) as stream:
                await anext(stream)


@pytest.mark.model
async def test_the_real_model_calls_a_tool_and_reads_its_result(smollm: str) -> None:
    asked = [ChatMessage("user", "What is the weather in Paris?")]
    async with open_model(smollm) as model:
        call = (await model.call_tool(asked, [Weather, Restart], lane="a")).value
        again = await model.call_tool([*asked, *call.with_result("Rain")], [Weather, Restart], lane="a")
    assert call.tool == Weather(city="Paris")
    assert again.usage.reused_tokens > 150


async def test_even_random_weights_make_only_valid_calls(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, threads=1)) as model:
        replies = [
            await model.call_tool(FRANCE, [Weather, Restart], temperature=9, seed=n) for n in range(12)
        ]
    assert {type(reply.value.tool) for reply in replies} == {Weather, Restart}


@pytest.mark.parametrize(
    ("tools", "cause"), [([], "0 tools"), ([print], "is not a tool"), ([Weather, Weather], "named Weather")]
)
async def test_bad_tools_are_named(tiny: str, tools: list[type[BaseModel]], cause: str) -> None:
    async with open_model(tiny) as model:
        with pytest.raises(ModelError, match=cause):
            await model.call_tool(FRANCE, tools)


async def test_trimming_is_opt_in_and_reported_in_usage(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, 1, 512, threads=1)) as model:
        with pytest.raises(ModelError, match="a lane holds 512"):
            await model.score(talk(20), ["a"])
        trimmed = await model.score(talk(20), ["a"], trim=True)
        left_out = trimmed.usage.trimmed_messages
        by_hand = await model.score([talk(20)[0], *talk(20)[1 + left_out :]], ["a"])
        with pytest.raises(ModelError, match="a lane holds 512"):
            await model.score([*talk(20)[:-1], ChatMessage("user", "long " * 200)], ["a"], trim=True)
    assert left_out > 0
    assert by_hand.usage.reused_tokens == by_hand.usage.prompt_tokens - 1 == trimmed.usage.prompt_tokens - 1


@pytest.mark.model
async def test_a_trimmed_conversation_is_mostly_warm(smollm: str) -> None:
    async with open_model(ModelSpec(smollm, 1, 256)) as model:
        used = [(await model.score(talk(n), ["a"], lane="a", trim=True)).usage for n in range(20, 32)]
    assert all(usage.trimmed_messages for usage in used)
    assert sum(usage.prompt_tokens - usage.reused_tokens < 30 for usage in used) >= 7


@pytest.mark.parametrize(("reserved", "warm"), [(0, False), (1, True)])
async def test_background_calls_cannot_evict_a_reserved_lane(
    tiny: str, monkeypatch: pytest.MonkeyPatch, reserved: int, warm: bool
) -> None:
    monkeypatch.setenv("COLONY_LANE_QUOTA", "0")
    async with open_model(ModelSpec(tiny, 2, 512, threads=1, reserved_lanes=reserved)) as model:

        async def chore(n: int) -> None:
            await model.score([ChatMessage("user", f"{n} " * 100)], ["a"], lane=str(n), priority="background")

        await model.score(FRANCE, ["a"], lane="judge")
        async with anyio.create_task_group() as group:
            for n in range(12):
                group.start_soon(chore, n)
        assert ((await model.score(FRANCE, ["a"], lane="judge")).usage.reused_tokens > 40) == warm

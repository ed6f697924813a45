"""Fuzz the engine with random calls. llama.cpp aborts on a misuse, which would also kill pytest.

The sizes are those at which a batch is clamped, the lanes outnumber a step's usual tokens, and every lane
wants logits at once. A sliding-window model has the split cache on which a partial copy is fatal.
"""

import os
import random
from collections.abc import Callable
from typing import Literal, get_args

import anyio
import pytest
from pydantic import BaseModel, Field

from colony.llm import ChatMessage, Model, ModelError, ModelSpec, open_model
from colony.llm.request import Priority
from colony.llm.spec import KvType

SEEDS = int(os.environ.get("COLONY_STORM_SEEDS", "1"))


class Verdict(BaseModel):
    a: Literal["é", "\U0001f41c"] | None
    b: str = Field("", max_length=2)


async def call(model: Model, room: int, draw: random.Random, scored: dict[str, list[float]]) -> None:
    runs = [draw.choice("ab\0") * draw.choice([1, 7, 40, 150]) for _ in range(draw.randint(1, 4))]
    text = "".join(runs)[: max(0, room - draw.choice([0, 3, 3, 24]))]
    messages = [ChatMessage("user", text)]
    lane, priority = draw.choice([None, *"uvwxyz"]), draw.choice(get_args(Priority))
    try:
        with anyio.move_on_after(draw.choice([0.002, 0.02, 60, 60, 60])):
            match draw.choice(["score", "score", "chat", "answer"]):
                case "score":
                    scores = await model.score(messages, ["a", "xy", "xzz"], lane=lane, priority=priority)
                    scored.setdefault(text, []).append(sum(scores.value.values()))
                case "chat":
                    await model.chat(messages, lane=lane, priority=priority, max_tokens=3, temperature=100)
                case "answer":
                    await model.answer(
                        messages, Verdict, lane=lane, max_tokens=24, temperature=100, show_schema=False
                    )
    except ModelError as error:
        assert any(cause in str(error) for cause in ("a lane holds", "cut off", "no tokens", "is empty")), (
            error
        )


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(("lanes", "room"), [(1, 16), (3, 500), (256, 32)])
@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
async def test_no_mix_of_calls_kills_the_process_or_changes_a_score(
    make_gguf: Callable[..., str], architecture: str, lanes: int, room: int, seed: int
) -> None:
    path = make_gguf(architecture, template="{{ messages[0].content }}")
    spec = ModelSpec(path, lanes, room, 1, reserved_lanes=lanes // 3, kv_type=get_args(KvType)[seed % 2])
    draw = random.Random(seed)
    scored: dict[str, list[float]] = {}
    async with open_model(spec) as model:
        for callers in 40, 40, 40 + 2 * lanes:
            async with anyio.create_task_group() as group:
                for _ in range(callers):
                    group.start_soon(call, model, room, random.Random(draw.random()), scored)
    assert scored
    for text, found in list(scored.items())[:12]:
        async with open_model(ModelSpec(path, 1, room, 1, kv_type=spec.kv_type)) as cold:
            alone = await cold.score([ChatMessage("user", text)], ["a", "xy", "xzz"])
        assert found == pytest.approx([sum(alone.value.values())] * len(found), abs=0.3)

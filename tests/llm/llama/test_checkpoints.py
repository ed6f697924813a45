"""Hybrid and sliding-window models stay warm, with the real llama.cpp."""

from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from benchmarks.llm.shapes import CHATML, TOYS, write_random
from colony.llm import ChatMessage, ModelSpec, Reply, open_model
from colony.llm.llama.context import LlamaContext

# Like Qwen3.5's, it opens the reply with what it leaves out of earlier turns.
TEMPLATE = CHATML + "[no thought] "
RULES = ChatMessage("system", "You read logs, and say what went wrong. " * 8)
LOG = "".join(f"line {n}: the service restarted. " for n in range(32))
OPTIONS = ["a", "xy", "xzz", "qq"]
ARCHITECTURES = ["qwen35", "qwen35moe", "gemma3", "gpt-oss"]


def user(text: str) -> ChatMessage:
    return ChatMessage("user", text)


def turns(count: int) -> list[ChatMessage]:
    earlier = [(user(f"Question {n}?"), ChatMessage("assistant", f"Answer {n}. " * 30)) for n in range(count)]
    return [RULES, *(message for pair in earlier for message in pair), user(f"Question {count}?")]


USES = {
    "a conversation": [turns(count) for count in range(4)],
    "one system message": [[RULES, user(letter * 400)] for letter in "abc"],
    "questions about one text": [[user(f"{LOG}{letter * 30}?")] for letter in "abc"],
    "a last message that changes": [[*turns(2)[:-1], user(letter * 400)] for letter in "abc"],
    "the same again": [turns(1)] * 2,
}


def spec_of(architecture: str, folder: Path, lanes: int = 2) -> ModelSpec:
    path = write_random(TOYS[architecture], folder / f"{architecture}.gguf", template=TEMPLATE)
    return ModelSpec(str(path), lanes, 2048, threads=1)


async def score_in_turn(
    spec: ModelSpec, prompts: list[list[ChatMessage]], lane: str | None = None
) -> list[Reply[dict[str, float]]]:
    async with open_model(spec) as model:
        return [await model.score(prompt, OPTIONS, lane=lane) for prompt in prompts]


def reused(replies: list[Reply[dict[str, float]]]) -> int:
    return sum(reply.usage.reused_tokens for reply in replies)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
async def test_checkpoints_give_90_percent_of_dense_reuse_and_the_same_scores(
    architecture: str, use: str, tmp_path: Path
) -> None:
    spec, prompts = spec_of(architecture, tmp_path), USES[use]
    dense, warm = await score_in_turn(spec_of("llama", tmp_path), prompts), await score_in_turn(spec, prompts)
    assert reused(warm) >= 0.9 * reused(dense) > 0
    for prompt, reply in zip(prompts[1:], warm[1:], strict=True):
        [cold] = await score_in_turn(replace(spec, checkpoints=0), [prompt])
        assert reply.value == pytest.approx(cold.value, abs=0.05)


async def test_a_hybrid_without_checkpoints_starts_again(tmp_path: Path) -> None:
    spec = replace(spec_of("qwen35", tmp_path), checkpoints=0)
    assert reused(await score_in_turn(spec, USES["a conversation"])) == 0


@pytest.mark.parametrize("architecture", ["qwen35", "gemma3"])
async def test_checkpoints_are_saved_with_their_lane(architecture: str, tmp_path: Path) -> None:
    spec = spec_of(architecture, tmp_path, lanes=1)
    [first] = await score_in_turn(spec, [turns(1)], "ann")
    [back] = await score_in_turn(spec, [turns(2)], "ann")
    [cold] = await score_in_turn(spec, [turns(2)])
    assert back.usage.restored_tokens >= 0.9 * first.usage.prompt_tokens
    assert back.value == pytest.approx(cold.value, abs=0.05)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
async def test_the_plan_has_room_for_the_checkpoints(
    architecture: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    sizes, get_state = [], LlamaContext.get_state

    def measured(self: LlamaContext, lane: int, *, checkpoint: bool = False) -> memoryview:
        state = get_state(self, lane, checkpoint=checkpoint)
        sizes.extend([len(state)] * checkpoint)
        return state

    monkeypatch.setattr(LlamaContext, "get_state", measured)
    async with open_model(spec := spec_of(architecture, tmp_path)) as model:
        await model.score(turns(2), ["a"])
        planned = (await model.footprint()).checkpoint_bytes
    assert 0 < max(sizes) * spec.lanes * spec.checkpoints <= planned


@pytest.mark.parametrize("quota", ["1GiB", "0"])
@pytest.mark.parametrize("architecture", ["llama", "qwen35", "gemma3"])
async def test_a_reply_is_unchanged_after_an_urgent_call_preempts_it(
    architecture: str, quota: str, tmp_path: Path, lane_folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("COLONY_LANE_QUOTA", quota)
    evaluated, evaluate, interrupt = [], LlamaContext.evaluate, anyio.Event()
    token = anyio.lowlevel.current_token()

    def counted(self: LlamaContext, chunks: list) -> list:
        evaluated.extend(len(chunk.tokens) for chunk in chunks)
        if evaluated.count(1) == 5 and not interrupt.is_set():
            anyio.from_thread.run_sync(interrupt.set, token=token)
            anyio.from_thread.run(anyio.wait_all_tasks_blocked, token=token)
        return evaluate(self, chunks)

    async def interrupt_it() -> None:
        await interrupt.wait()
        answers.append(await model.score([user("Now!")], ["a"], priority="urgent"))

    answers = []
    async with open_model(spec := spec_of(architecture, tmp_path, lanes=1)) as model:
        alone = await model.chat(turns(0), max_tokens=20, temperature=1, seed=1)
    monkeypatch.setattr(LlamaContext, "evaluate", counted)
    async with open_model(spec) as model, anyio.create_task_group() as group:
        group.start_soon(interrupt_it)
        chore = await model.chat(turns(0), max_tokens=20, temperature=1, seed=1, priority="background")
    [urgent] = answers
    assert (chore.value, chore.usage.preemptions) == (alone.value, 1)
    once = urgent.usage.prompt_tokens + chore.usage.prompt_tokens + chore.usage.output_tokens
    assert (sum(evaluated) <= once) == (quota != "0")
    assert [file async for file in anyio.Path(lane_folder).glob("*")] == []

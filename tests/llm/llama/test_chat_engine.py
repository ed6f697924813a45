import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import anyio
import pytest
from pydantic import BaseModel, Field

from colony.llm import ChatMessage, Model, ModelError, ModelSpec, Reply, open_model
from colony.llm.llama.context import LlamaContext
from colony.llm.llama.vocabulary import LONGEST_RUN

FRANCE = [ChatMessage("user", "What is the capital of France?")]
EVIDENCE = "The service restarted three times in one hour. " * 3


def ask(text: str) -> list[ChatMessage]:
    return [ChatMessage("user", text)]


async def score_together(model: Model, texts: list[str], options: list[str]) -> list[Reply[dict[str, float]]]:
    replies: dict[int, Reply[dict[str, float]]] = {}

    async def one(seat: int) -> None:
        replies[seat] = await model.score(ask(texts[seat]), options, lane=f"seat{seat}")

    async with anyio.create_task_group() as group:
        for seat in range(len(texts)):
            group.start_soon(one, seat)
    return [replies[seat] for seat in range(len(texts))]


class Place(BaseModel):
    city: str = Field(max_length=12)


class Answer(BaseModel):
    capital: Place
    sure: Literal["yes", "no"]
    confidence: float = Field(ge=0, le=1)


@pytest.mark.model
async def test_the_real_model_knows_the_capital_of_france(
    smollm: str, capfd: pytest.CaptureFixture[str]
) -> None:
    async with open_model(smollm) as model:
        chat = await model.chat(FRANCE, max_tokens=10)
        answer = await model.answer(FRANCE, Answer, max_tokens=60)
        scores = await model.score(FRANCE, [f"The capital of France is {city}" for city in ("Rome", "Paris")])
    rome, paris = scores.value.values()
    assert "Paris" in chat.value
    assert answer.value.capital.city == "Paris"
    assert rome + 3 < paris < 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.model
async def test_a_conversation_stays_warm_in_its_lane(smollm: str) -> None:
    async with open_model(smollm) as model:
        first = await model.chat(FRANCE, lane="a", max_tokens=7)
        more = [*FRANCE, ChatMessage("assistant", first.value), ChatMessage("user", "And of Spain?")]
        second = await model.chat(more, lane="a", max_tokens=1)
    assert first.usage.reused_tokens == 0
    assert second.usage.reused_tokens >= first.usage.prompt_tokens + first.usage.output_tokens - 1


@pytest.mark.model
async def test_a_council_reads_its_evidence_once(smollm: str) -> None:
    async with open_model(ModelSpec(smollm, lanes=8, tokens_per_lane=1024)) as model:
        replies = await score_together(model, [f"{EVIDENCE}You are seat {n}." for n in range(8)], ["Yes"])
        footprint = await model.footprint()
    fresh = sorted(reply.usage.prompt_tokens - reply.usage.reused_tokens for reply in replies)
    assert fresh[-2] < 10 < 50 < fresh[-1]
    assert footprint.kv_bytes == 180 * 2**20
    assert 135e6 < footprint.weights_bytes < 150e6
    assert footprint.compute_bytes > 0


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
async def test_warm_lanes_score_as_cold_ones_do(make_gguf: Callable[..., str], architecture: str) -> None:
    spec = ModelSpec(make_gguf(architecture), lanes=2, tokens_per_lane=256, threads=1)
    options = ["a", "abc", "abd", "xy"]
    # Fork, go on, fill the cache with something else, and go back to well before any window.
    rounds = [
        [EVIDENCE + "one", EVIDENCE + "two"],
        [EVIDENCE + "one more", "z" * 220],
        [EVIDENCE + "one more still", "y" * 220],
        [EVIDENCE[:60], "y" * 100, EVIDENCE[:30]],
    ]
    async with open_model(spec) as warm:
        replies = [reply for texts in rounds for reply in await score_together(warm, texts, options)]
    for text, reply in zip([text for texts in rounds for text in texts], replies, strict=True):
        for option in options:
            async with open_model(spec) as cold:
                expected = await cold.score(ask(text), [option])
            assert reply.value[option] == pytest.approx(expected.value[option], abs=0.05)
    assert max(reply.usage.reused_tokens for reply in replies) >= len(EVIDENCE)


async def test_a_window_that_has_moved_on_is_recomputed(make_gguf: Callable[..., str]) -> None:
    reused = {}
    for architecture in "llama", "gemma3":
        spec = ModelSpec(make_gguf(architecture), lanes=2, tokens_per_lane=1024, threads=1)
        async with open_model(spec) as model:
            await model.score(ask(EVIDENCE * 6), ["a"], lane="old")
            reused[architecture] = (
                await model.score(ask(EVIDENCE[:60]), ["a"], lane="old")
            ).usage.reused_tokens
    assert reused["gemma3"] < 60 < reused["llama"]


async def test_scores_are_log_probabilities(tiny: str) -> None:
    letters = [chr(code) for code in range(1, 128)]
    async with open_model(ModelSpec(tiny, threads=1)) as model:
        first = (await model.score(FRANCE, letters)).value
        second = (await model.score(FRANCE, ["a" + letter for letter in letters])).value
    assert 0.1 < sum(map(math.exp, first.values())) < 1
    assert 0.1 < sum(map(math.exp, second.values())) / math.exp(first["a"]) < 1


async def test_a_seed_repeats_a_draw(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, threads=1)) as model:
        a, b, c = [(await model.chat(FRANCE, temperature=100, seed=s, max_tokens=8)).value for s in (1, 1, 2)]
    assert a == b != c


@pytest.mark.parametrize(("lanes", "tokens"), [(1, 16), (256, 16), (3, 300)])
async def test_every_lane_can_be_filled_to_its_limit(
    make_gguf: Callable[..., str], lanes: int, tokens: int
) -> None:
    path = make_gguf(template="{{ messages[0].content }}")
    async with open_model(ModelSpec(path, lanes, tokens, threads=1)) as model:
        replies = await score_together(model, [f"{n:03}".ljust(tokens - 1) for n in range(lanes + 2)], ["a"])
    assert {reply.usage.prompt_tokens for reply in replies} == {tokens - 1}


async def test_a_refused_request_leaves_the_model_usable(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, tokens_per_lane=64, threads=1)) as model:
        with pytest.raises(ModelError, match="has 48 tokens and the reply may take 17, but a lane holds 64"):
            await model.chat(FRANCE, max_tokens=17)
        with pytest.raises(ModelError, match="may take 20"):
            await model.score(FRANCE, ["a" * 20])
        with pytest.raises(ModelError, match="has 1000000 characters"):
            await model.chat(ask("a " * 500_000))
        with pytest.raises(ModelError, match="cut off at 3 tokens"):
            await model.answer(FRANCE, Answer, max_tokens=3, show_schema=False)
        with pytest.raises(ModelError, match="pass a list"):
            await model.score(FRANCE, "yes")
        assert (await model.chat(FRANCE, max_tokens=16)).usage.prompt_tokens == 48


async def test_a_very_long_word_does_not_overflow_the_tokenizer(make_gguf: Callable[..., str]) -> None:
    path = make_gguf(template="{% for m in messages %}{{ m.content }}{% endfor %}", pre="deepseek-llm")
    async with open_model(ModelSpec(path, tokens_per_lane=4096, threads=1)) as model:
        with pytest.raises(ModelError, match=f"has {LONGEST_RUN} tokens"):
            await model.chat(ask("a" * LONGEST_RUN))
        with pytest.raises(ModelError, match="characters in a row"):
            await model.chat(ask("a" * (LONGEST_RUN + 1)))
        old = [*ask("a" * (LONGEST_RUN + 1)), ChatMessage("assistant", "No."), *ask("b")]
        assert (await model.chat(old, trim=True, max_tokens=1)).usage.trimmed_messages == 2


async def test_an_empty_prompt_is_refused(make_gguf: Callable[..., str]) -> None:
    async with open_model(make_gguf(template="{{ messages[0].content }}")) as model:
        with pytest.raises(ModelError, match="no tokens"):
            await model.chat(ask(""))


async def test_damaged_weights_are_an_error(make_gguf: Callable[..., str]) -> None:
    async with open_model(ModelSpec(make_gguf(scale=math.nan), threads=1)) as model:
        with pytest.raises(ModelError, match="not numbers"):
            await model.chat(FRANCE)


async def test_overwriting_a_loaded_file_does_no_harm(make_gguf: Callable[..., str]) -> None:
    path = make_gguf()
    async with open_model(ModelSpec(path, threads=1)) as model:
        await anyio.Path(path).write_bytes(b"")
        assert (await model.score(FRANCE, ["a"])).value["a"] < 0


async def test_a_failed_step_fails_only_its_own_calls(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    evaluate = LlamaContext.evaluate

    def with_a_gap(self: LlamaContext, chunks: Any) -> Any:
        return evaluate(self, [chunk._replace(position=chunk.position + 5) for chunk in chunks])

    async with open_model(ModelSpec(tiny, threads=1)) as model:
        await model.score(FRANCE, ["a"], lane="a")
        with monkeypatch.context() as patch, pytest.raises(ModelError, match="failed to decode"):
            patch.setattr(LlamaContext, "evaluate", with_a_gap)
            await model.score(FRANCE, ["a"], lane="a")
        assert (await model.score(FRANCE, ["a"], lane="a")).usage.reused_tokens == 0


@pytest.mark.parametrize("keep", [0, 100, -100])
async def test_a_truncated_file_is_an_error(tiny: str, tmp_path: Path, keep: int) -> None:
    broken = anyio.Path(tmp_path / "broken.gguf")
    await broken.write_bytes((await anyio.Path(tiny).read_bytes())[:keep])
    with pytest.raises(ModelError, match=r"cannot load .*broken\.gguf"):
        async with open_model(str(broken)):
            pass


async def test_a_model_that_cannot_serve_the_spec_is_refused(
    tiny: str, make_gguf: Callable[..., str]
) -> None:
    for spec, cause in [
        (ModelSpec(make_gguf(template=None)), "no chat template"),
        (ModelSpec(tiny, tokens_per_lane=4097), "trained on 4096 tokens"),
    ]:
        with pytest.raises(ModelError, match=cause):
            async with open_model(spec):
                pass

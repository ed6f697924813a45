"""Specs of one file share its weights, and its lanes where they can."""

import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio
import llama_cpp
import pytest
from msgspec.structs import replace

from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.metrics import registry
from tests.llm.llama.rig import workers

ASKED = [ChatMessage("user", "The service restarted three times in one hour. Why?")]


@pytest.fixture
def live(monkeypatch: pytest.MonkeyPatch) -> Callable[[], tuple[int, int]]:
    """Count the models and the contexts that llama.cpp holds."""
    counts = {"model": 0, "context": 0}

    def counted(name: str, kind: str, change: int) -> None:
        real = getattr(llama_cpp, name)

        def call(*arguments: Any) -> Any:
            counts[kind] += change
            return real(*arguments)

        monkeypatch.setattr(llama_cpp, name, call)

    counted("llama_model_load_from_file", "model", 1)
    counted("llama_model_free", "model", -1)
    counted("llama_init_from_model", "context", 1)
    counted("llama_free", "context", -1)
    return lambda: (counts["model"], counts["context"])


async def test_specs_share_the_weights_and_the_lanes_that_cover_them(
    make_gguf: Callable[..., str], live: Callable[[], tuple[int, int]], tmp_path: Path
) -> None:
    large = ModelSpec(make_gguf(), 4, 512, threads=1)
    (link := tmp_path / "link.gguf").symlink_to(large.name)
    small = replace(large, name=str(link), lanes=2, tokens_per_lane=128, idle_seconds=5)
    async with open_model(large) as first, open_model(small) as second:
        assert live() == (1, 1)
        cold, warm = [await model.score(ASKED, ["a"]) for model in (first, second)]
        with pytest.raises(ModelError, match="a lane holds 128"):
            await second.chat(ASKED)
        size = await first.footprint()
        async with open_model(replace(large, lanes=1, tokens_per_lane=1024)) as third:
            assert live() == (1, 2)
            kv_bytes = size.kv_bytes + (await third.footprint()).kv_bytes
            counted = [
                registry().get_sample_value("colony_model_bytes", {"model": large.name, "part": part})
                for part in ("weights", "kv")
            ]
        assert live() == (1, 1)
    assert warm.usage.reused_tokens == cold.usage.prompt_tokens - 1
    assert counted == [size.weights_bytes, kv_bytes]
    assert live() == (0, 0)


@pytest.mark.parametrize("isolate", [False, True])
async def test_a_reply_continues_while_a_larger_spec_is_opened_and_closed(tiny: str, isolate: bool) -> None:
    small = ModelSpec(tiny, 1, 2048, threads=1, isolate=isolate)
    async with open_model(small) as model:
        alone = await model.chat(ASKED, max_tokens=1500)
        async with model.stream(ASKED, max_tokens=1500, lane="a") as stream:
            await anext(stream)
            async with open_model(replace(small, lanes=3)) as larger:
                assert (await model.footprint()).slots == 3
                assert (await larger.score(ASKED, ["a"])).value["a"] < 0
                assert len(workers()) == isolate
            async for _ in stream:
                pass
        assert (await model.footprint()).slots == 1
    assert stream.reply.value == alone.value


async def test_closing_a_spec_never_increases_the_memory_of_the_others(
    tiny: str, live: Callable[[], tuple[int, int]]
) -> None:
    async with AsyncExitStack() as stack:
        async with open_model(ModelSpec(tiny, 8, 512)):
            smaller = [ModelSpec(tiny, 8, 256), ModelSpec(tiny, 7, 512)]
            models = [await stack.enter_async_context(open_model(spec)) for spec in smaller]
        for model in models:
            await model.score(ASKED, ["a"])
        assert live() == (1, 1)


async def test_closing_a_model_fails_only_its_own_calls(tiny: str) -> None:
    spec = ModelSpec(tiny, 2, 4096, threads=1)
    async with open_model(spec) as stays:
        alone = await stays.chat(ASKED, max_tokens=1000)
        async with stays.stream(ASKED, max_tokens=1000) as kept, anyio.create_task_group() as group:
            started = anyio.Event()

            async def talk() -> None:
                with pytest.raises(ModelError, match="closed before it answered"):
                    async with leaves.stream(ASKED, max_tokens=4000) as stream:
                        async for _ in stream:
                            started.set()

            async with open_model(spec) as leaves:
                group.start_soon(talk)
                await started.wait()
            async for _ in kept:
                pass
    assert kept.reply.value[:40] == alone.value[:40]


async def test_a_spec_that_is_refused_leaves_the_others_working(tiny: str) -> None:
    async with open_model(ModelSpec(tiny, 1, 256)) as model:
        with pytest.raises(ModelError, match=r"4,?096"):
            async with open_model(ModelSpec(tiny, 1, 8192)):
                pass
        assert (await model.score(ASKED, ["a"])).value["a"] < 0


async def test_a_file_that_was_replaced_is_loaded_anew(make_gguf: Callable[..., str]) -> None:
    path = make_gguf()
    async with open_model(path) as old:
        await anyio.Path(make_gguf(scale=0.05)).replace(path)
        async with open_model(path) as new:
            scores = [(await model.score(ASKED, ["a"])).value["a"] for model in (old, new)]
    assert scores[0] != pytest.approx(scores[1], abs=0.01)


def test_event_loops_in_different_threads_share_a_file(
    tiny: str, live: Callable[[], tuple[int, int]]
) -> None:
    together, seen = threading.Barrier(2, lambda: seen.append(live()), timeout=60), []

    async def main() -> None:
        async with open_model(ModelSpec(tiny, threads=1)) as model:
            await model.score(ASKED, ["a"])
            together.wait()

    other = threading.Thread(target=lambda: anyio.run(main, backend="trio"))
    other.start()
    anyio.run(main)
    other.join()
    assert (seen, live()) == ([(1, 1)], (0, 0))

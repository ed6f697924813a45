import asyncio
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import anyio
import anyio.to_thread
import llama_cpp
import pytest

from colony.llm import ChatMessage, Model, ModelError, ModelSpec, open_model
from colony.llm.llama import backend as llama_backend
from colony.llm.llama.context import LlamaContext

HELLO = [ChatMessage("user", "hello")]
LONG = [ChatMessage("user", "word " * 300)]

on_both_loops = pytest.mark.parametrize("backend", ["asyncio", "trio"])


class StepBarrier:
    """Holds llama.cpp's thread before a step, so that a test decides what happens between two."""

    def __init__(self) -> None:
        self.steps = 0
        self.arrival = threading.Event()
        self.open = threading.Event()

    async def reached(self) -> None:
        await anyio.to_thread.run_sync(self.arrival.wait, 60)


@pytest.fixture
def barrier(monkeypatch: pytest.MonkeyPatch) -> Iterator[StepBarrier]:
    barrier, evaluate = StepBarrier(), LlamaContext.evaluate

    def held(self: LlamaContext, chunks: Any) -> Any:
        barrier.steps += 1
        barrier.arrival.set()
        barrier.open.wait(60)
        return evaluate(self, chunks)

    monkeypatch.setattr(LlamaContext, "evaluate", held)
    yield barrier
    barrier.open.set()


def test_importing_loads_no_heavy_library() -> None:
    heavy = {"llama_cpp", "numpy", "pydantic", "jinja2", "gguf", "huggingface_hub", "httpx", "psutil"}
    script = "import sys, colony.llm, colony.llm.load, colony.llm.model_files; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert heavy.isdisjoint(loaded)


@pytest.mark.model
@on_both_loops
def test_a_cancelled_call_stops_at_the_next_step(smollm: str, barrier: StepBarrier, backend: str) -> None:
    async def main() -> None:
        async with open_model(ModelSpec(smollm, lanes=1)) as model:
            async with anyio.create_task_group() as group:
                group.start_soon(model.chat, LONG)
                await barrier.reached()
                group.cancel_scope.cancel()
            barrier.open.set()
            assert (await model.chat(HELLO, max_tokens=1)).value

    anyio.run(main, backend=backend)
    assert barrier.steps == 2


@on_both_loops
def test_closing_the_model_fails_its_running_calls(
    tiny: str, barrier: StepBarrier, backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(llama_backend, "MAX_QUEUED_REQUESTS", 3)
    causes: list[str] = []

    async def call(model: Model) -> None:
        with pytest.raises(ModelError) as caught:
            await model.chat(LONG)
        causes.append(str(caught.value))

    async def release() -> None:
        barrier.open.set()

    async def main() -> None:
        async with anyio.create_task_group() as group, open_model(ModelSpec(tiny, lanes=1)) as model:
            for _ in range(5):
                group.start_soon(call, model)
            await barrier.reached()
            await anyio.wait_all_tasks_blocked()
            group.start_soon(release)

    anyio.run(main, backend=backend)
    assert sum("closed before it answered" in cause for cause in causes) == 3
    assert sum("is closed" in cause for cause in causes) == 2  # These never got into the queue.
    assert barrier.steps == 1


@on_both_loops
def test_errors_are_not_wrapped_in_an_exception_group(tiny: str, backend: str) -> None:
    async def main() -> None:
        with pytest.raises(KeyError):
            async with open_model(tiny):
                raise KeyError
        with pytest.raises(ModelError, match=r"no model file 'gone\.gguf'"):
            async with open_model("gone.gguf"):
                pass

    anyio.run(main, backend=backend)


@on_both_loops
def test_a_cancelled_load_frees_the_model_and_the_thread(
    tiny: str, backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    loading, go_on = threading.Event(), threading.Event()
    threads: list[threading.Thread] = []
    freed: list[object] = []
    init, free = llama_cpp.llama_init_from_model, llama_cpp.llama_model_free

    def slow_init(*args: Any) -> Any:
        threads.append(threading.current_thread())
        if len(threads) == 2:  # The first is the budget's dry run.
            loading.set()
            go_on.wait(60)
        return init(*args)

    monkeypatch.setattr(llama_cpp, "llama_init_from_model", slow_init)
    monkeypatch.setattr(llama_cpp, "llama_model_free", lambda model: freed.append(free(model)))

    async def load() -> None:
        async with open_model(tiny):
            await anyio.sleep_forever()

    async def main() -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(load)
            await anyio.to_thread.run_sync(loading.wait, 60)
            group.cancel_scope.cancel()
            go_on.set()

    anyio.run(main, backend=backend)
    assert len(freed) == 2
    threads[1].join(60)
    assert not threads[1].is_alive()


def test_asyncio_s_own_cancellation_works_too(tiny: str, barrier: StepBarrier) -> None:
    async def main() -> None:
        async with open_model(ModelSpec(tiny, lanes=1, threads=1)) as model:
            task = asyncio.create_task(model.chat(LONG))
            await barrier.reached()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            barrier.open.set()
            await model.score(HELLO, ["a"])

    asyncio.run(main())
    assert barrier.steps == 2


async def test_models_share_one_thread(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    threads, evaluate = set(), LlamaContext.evaluate
    monkeypatch.setattr(
        LlamaContext, "evaluate", lambda *args: threads.add(threading.get_ident()) or evaluate(*args)
    )
    async with open_model(tiny) as outer:
        async with open_model(tiny) as inner:
            await inner.score(HELLO, ["a"])
        await outer.score(HELLO, ["a"])
    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_an_internal_error_reaches_every_caller(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(LlamaContext, "evaluate", lambda *_: 1 / 0)
    async with open_model(tiny) as model:
        for _ in range(2):
            with pytest.raises(ModelError, match=r"internal error \(ZeroDivisionError"):
                await model.chat(HELLO)

"""The engine in a child process, which these tests abort and freeze."""

import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import anyio
import psutil
import pytest

from colony.llm import ChatMessage, Model, ModelError, ModelSpec, open_model
from colony.llm.errors import ModelBroken
from colony.llm.llama import build, child_host, worker_process
from colony.llm.llama.backend import open_llama
from colony.llm.request import CompletionRequest
from colony.llm.spec import Placement
from tests.llm.llama.rig import workers

HELLO = [ChatMessage("user", "hello")]


def apart(path: str) -> ModelSpec:
    return ModelSpec(path, 2, 4096, threads=1, isolate=True)


async def hit_while_it_writes(model: Model, blow: signal.Signals) -> None:
    async with model.stream(HELLO, max_tokens=4000) as stream:
        await anext(stream)
        [worker] = workers()
        worker.rlimit(psutil.RLIMIT_CORE, (0, 0))
        worker.send_signal(blow)
        async for _ in stream:
            pass


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_an_abort_fails_the_calls_under_way_and_the_next_gets_a_new_child(tiny: str, backend: str) -> None:
    async def main() -> None:
        async with open_model(ModelSpec(tiny, 2, 4096, threads=1)) as model:
            expected = (await model.score(HELLO, ["a"])).value, await model.footprint()
        async with open_model(apart(tiny)) as model:
            with pytest.raises(ModelError, match="was killed by SIGABRT; the next call starts another"):
                await hit_while_it_writes(model, signal.SIGABRT)
            assert ((await model.score(HELLO, ["a"])).value, await model.footprint()) == expected
        assert workers() == []
        with pytest.raises(ModelError, match="is closed"):
            await model.chat(HELLO)

    anyio.run(main, backend=backend)


async def test_a_stop_signal_to_the_whole_service_loses_no_lane(tiny):
    said = [ChatMessage("user", "hello " * 50)]
    async with open_model(apart(tiny)) as model:
        await model.chat(said, lane="stopped", max_tokens=1)
        workers()[0].terminate()
    async with open_model(apart(tiny)) as model:
        assert (await model.chat(said, lane="stopped", max_tokens=1)).usage.restored_tokens > 50


async def test_a_child_that_keeps_crashing_is_not_restarted(
    tiny: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(child_host, "MAX_CRASHES", 2)
    async with open_model(apart(tiny)) as model:
        for _ in range(2):
            with pytest.raises(ModelError, match="SIGKILL"):
                await hit_while_it_writes(model, signal.SIGKILL)
        with pytest.raises(ModelBroken, match="has died 2 times"):
            await model.chat(HELLO)


async def test_a_child_that_hangs_is_killed(tiny: str, monkeypatch: pytest.MonkeyPatch) -> None:
    async with open_model(apart(tiny)) as model:
        monkeypatch.setattr(worker_process, "MAX_SILENT_SECONDS", 2)
        with pytest.raises(ModelError, match="hung for 2 seconds"):
            await hit_while_it_writes(model, signal.SIGSTOP)
    assert workers() == []


async def test_refusals_and_cancellation_cross_to_the_child_and_leave_it_alive(tiny: str) -> None:
    async with open_model(apart(tiny)) as model:
        before = workers()
        with pytest.raises(ModelError, match="a lane holds 4096"):
            await model.chat(HELLO, max_tokens=5000)
        async with model.stream(HELLO, lane="a", max_tokens=4000) as stream:
            await anext(stream)
        assert (await model.chat(HELLO, lane="a", max_tokens=1)).usage.reused_tokens > 0
        assert workers() == before


async def test_a_model_that_does_not_load_says_why(make_gguf: Callable[..., str]) -> None:
    with pytest.raises(ModelError, match="no chat template"):
        async with open_model(apart(make_gguf(template=None))):
            pass
    assert workers() == []


def test_the_parent_never_loads_llama_cpp_and_the_child_does_not_outlive_it(tiny: str) -> None:
    script = f"""
import sys, anyio
from colony.llm import ModelSpec, open_model
async def main():
    async with open_model(ModelSpec({tiny!r}, isolate=True)):
        print("llama_cpp" in sys.modules, flush=True)
        await anyio.sleep(60)
anyio.run(main)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as parent:
        assert parent.stdout is not None
        loaded, children = parent.stdout.readline(), psutil.Process(parent.pid).children()
        parent.kill()
    assert (loaded, len(children)) == (b"False\n", 1)
    assert any(has_ended(children[0]) or time.sleep(0.1) for _ in range(200))


def has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_an_abort_in_llama_cpp_is_passed_on_with_its_own_cause(
    tiny: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    # What CUDA's backend does when the card runs out: it logs the cause, and aborts.
    (tmp_path / "sitecustomize.py").write_text(
        """
import resource, sys
if "colony.llm.llama.worker_main" in sys.orig_argv:
    from llama_cpp._ggml import libggml
    from colony.llm.llama.context import LlamaContext
    def fail(*_):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        libggml.ggml_log_internal(4, b"CUDA error: out of memory\\n")
        libggml.ggml_abort(b"ggml-cuda.cu", 97, b"CUDA error")
    LlamaContext.evaluate = fail
"""
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(build, "gpu_backends", lambda: ["cuda"])
    async with open_model(tiny) as model:  # Isolated by default, as on any GPU.
        with pytest.raises(ModelError, match=r"SIGABRT \(CUDA error: out of memory / ggml-cuda.cu:97"):
            await model.chat(HELLO)
    assert "out of memory" in caplog.text


@pytest.mark.parametrize(
    ("libraries", "isolate", "expected"),
    [
        (["base.so", "cpu.so.0.9", "cpu-haswell.so"], None, False),
        (["base.so", "cpu.so", "cuda.so.0"], None, True),
        (["metal.dylib"], None, True),
        (["cuda.so"], False, False),
    ],
)
def test_a_build_for_a_gpu_isolates_unless_told_otherwise(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, libraries: list[str], isolate: bool, expected: bool
) -> None:
    for library in libraries:
        (tmp_path / f"libggml-{library}").touch()
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    monkeypatch.setattr(build, "gpu_backends", build.gpu_backends.__wrapped__)
    assert build.runs_isolated(ModelSpec("a/b", isolate=isolate)) == expected


async def test_the_child_s_warnings_reach_the_parent_s_log(
    tiny: str, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    monkeypatch.setenv("COLONY_LANE_QUOTA", "1KB")
    async with open_model(apart(tiny)) as model:
        await model.score([ChatMessage("user", "hello " * 20)], ["a"], lane="a")
    assert "over COLONY_LANE_QUOTA" in caplog.text


async def test_weights_that_change_under_a_mapped_model_give_no_answer(tiny, tmp_path):
    path, request = Path(shutil.copy(tiny, tmp_path)), CompletionRequest(tuple(HELLO), options=("a",))
    async with open_llama(path, apart(str(path)), Placement(mapped=True)) as backend:
        before = (await backend.complete(request)).log_probabilities
        async with await anyio.open_file(path, "r+b") as file:
            await file.seek(-4096, 2)
            await file.write(bytes(4096))
        with pytest.raises(ModelError, match=r"was written to while in use.*the next call starts another"):
            await backend.complete(request)
        reloaded = (await backend.complete(request)).log_probabilities
        assert reloaded != before
        await anyio.Path(shutil.copy(tiny, tmp_path / "new")).replace(path)
        assert (await backend.complete(request)).log_probabilities == pytest.approx(reloaded, abs=1e-3)

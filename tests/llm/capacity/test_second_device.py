"""Offload for real, with llama.cpp's RPC server on loopback standing in for a GPU.

It runs if LLAMA_RPC_BUILD names the `bin` folder of a build with -DGGML_RPC=ON: see docs/guides/kv.md.
"""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from msgspec.structs import asdict

from benchmarks.llm.shapes import Experts, Shape, write_random
from colony.llm import ChatMessage, ModelSpec, gpu_budget, open_model
from colony.llm.capacity.kv_report import plan
from colony.llm.capacity.memory_limits import memory_to_plan_for
from colony.llm.capacity.planner import ModelToPlace, open_planner
from colony.llm.child_process import in_child
from colony.llm.errors import ModelError
from colony.llm.llama.build import gpu_backends
from colony.llm.sizes import GIB, MIB

BUILD = os.environ.get("LLAMA_RPC_BUILD")
needs_rpc = pytest.mark.skipif(not BUILD, reason="LLAMA_RPC_BUILD names no build with an RPC server")

QUESTION = [ChatMessage("user", "Is the disk of the backup server full? " * 4)]
OPTIONS = ["yes", "no", "perhaps"]


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [next(Path(BUILD).glob("*rpc-server")), "--host", "127.0.0.1", "--port", str(port), "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def attach(server, monkeypatch):
    """From the call on, child processes have the second device. This one keeps its build for the CPU."""

    def attach():
        monkeypatch.setenv("LLAMA_CPP_LIB_PATH", BUILD)
        monkeypatch.setenv("COLONY_RPC_SERVER", server)
        gpu_backends.cache_clear()
        assert gpu_backends() == ["rpc"]

    yield attach
    gpu_backends.cache_clear()


def toy(architecture, folder):
    shape = Shape(architecture, 6, 256, 256, 4, 4, 64, 2000, state=64, state_heads=4, experts=Experts(8))
    return write_random(shape, folder / f"{architecture}.gguf", scale=0.05)


@needs_rpc
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("gpt-oss", {}),
        ("gpt-oss", {"experts_in_ram": 2}),
        ("gpt-oss", {"experts_in_ram": 4, "gpu_layers": 4}),
        ("qwen35moe", {"experts_in_ram": 6}),
        ("qwen35moe", {"gpu_layers": 6}),
        ("qwen35", {"gpu_layers": 2}),
        ("gemma3", {"gpu_layers": 1}),
        ("llama", {"gpu_layers": 0}),
    ],
    ids=str,
)
async def test_each_side_holds_what_was_planned_and_the_answer_is_the_cpus(
    tmp_path, attach, architecture, settings
):
    path = toy(architecture, tmp_path)
    spec = ModelSpec(str(path), 4, 2048, threads=1, **settings)
    async with open_model(spec) as model:
        on_cpu = (await model.score(QUESTION, OPTIONS)).value
    with open_planner(room := memory_to_plan_for(None, GIB, GIB)) as planner:
        from_afar = asdict(planner.judge([ModelToPlace(spec, path)], room).placed[0].footprint)
    attach()
    planned = (await in_child(plan, spec, None, None, with_table=False)).models[0]
    async with open_model(spec) as model:
        real = await model.footprint()
        assert (await model.score(QUESTION, OPTIONS)).value == pytest.approx(on_cpu, abs=1e-3)
    for figure in "weights_bytes", "kv_bytes", "compute_bytes", "host_bytes":
        assert getattr(planned, figure) == pytest.approx(getattr(real, figure), rel=0.01, abs=0.05 * MIB), (
            figure
        )
    for figure in "weights_bytes", "kv_bytes", "host_weights_bytes", "host_kv_bytes":
        assert from_afar[figure] == pytest.approx(getattr(real, figure), abs=0.05 * MIB), figure


@needs_rpc
async def test_a_model_too_large_for_the_device_loads_with_the_rest_mapped(tmp_path, attach, monkeypatch):
    spec = ModelSpec(str(path := toy("gpt-oss", tmp_path)), 1, 512, threads=1)
    attach()
    monkeypatch.setenv("COLONY_MODEL_BUDGET", str(budget := path.stat().st_size * 3 // 4))
    assert await gpu_budget() == budget
    async with open_model(spec) as model:
        real = await model.footprint()
        maps = [
            x for child in psutil.Process().children() for x in child.memory_maps() if x.path == str(path)
        ]
    one_layers_experts = 3 * 8 * 256 * 256 * 4
    assert 0 <= budget - real.total_bytes < one_layers_experts * 1.01
    assert sum(mapping.size for mapping in maps) >= real.host_weights_bytes * 0.95 > 0
    monkeypatch.setenv("COLONY_RAM_BUDGET", str(real.host_weights_bytes))
    with pytest.raises(ModelError, match=r"of RAM, with the experts of .* but COLONY_RAM_BUDGET is"):
        async with open_model(spec):
            pass


async def test_a_server_that_cannot_be_used_is_an_error(tiny, monkeypatch):
    monkeypatch.setenv("COLONY_RPC_SERVER", "no port")
    with pytest.raises(ModelError, match="COLONY_RPC_SERVER is"):
        async with open_model(ModelSpec(tiny, isolate=True)):
            pass

"""`colony kv`'s plan against what a load allocates, and against what the system says that it takes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import anyio
from msgspec.structs import replace

from benchmarks.llm.harness import Bench, planned, run_in_subprocess, verdict, within
from benchmarks.llm.memory_gauges import Gauge, device_gauge, resident
from benchmarks.llm.shapes import KNOWN, Shape, write_hollow, write_quantized
from benchmarks.llm.workload import TextGenerator
from colony.llm import ChatMessage, Footprint, Model, ModelSpec, open_model
from colony.llm.capacity.device import card
from colony.llm.spec import KvType

TOKENS_PER_LANE = 2048

_TURNS = 3
_MIB = 2**20
_TOY = Shape("llama", width=256, inner=256, heads=4, head=64, vocabulary=1000, tied=False)


class MemoryUsed(NamedTuple):
    footprint: Footprint
    device: int
    ram: int
    driver: int
    """The device memory that a process uses with any model. `device` does not include it."""
    least_tokens: int


def memory(bench: Bench) -> Iterator[bool]:
    """Fill every lane to its last token, with text that no two lanes share."""
    spec, writer = (
        ModelSpec(str(bench.path), bench.lanes, TOKENS_PER_LANE, bench.threads),
        TextGenerator(bench.path),
    )
    plan = planned(spec)
    (model,) = plan.models
    print(f"  {bench.model}, {spec.lanes} lanes, in {plan.memory_bytes / 2**30:.1f} GiB: {model.placement}")
    turn = (TOKENS_PER_LANE - 200) // _TURNS
    texts = [[writer.text(turn, f"{lane}:") for _ in range(_TURNS)] for lane in range(spec.lanes)]
    filler = next(text for text in (" a", "a") if writer.count("x" + text * 100) == 101)
    sized = [[(text, writer.count(text)) for text in lane] for lane in texts]
    taken = run_in_subprocess(_measure_full_lanes, spec, device_gauge(bench), sized, filler)
    full = taken.least_tokens == TOKENS_PER_LANE
    yield verdict("the emptiest lane", f"{taken.least_tokens:,} tokens", f"{TOKENS_PER_LANE:,}", full)
    total = plan.weights_bytes + plan.kv_bytes + plan.compute_bytes
    if not bench.on_gpu:
        yield within("resident memory", taken.device, total + plan.checkpoint_bytes, 0.05)
        return
    yield within("the device's memory", taken.device, total, 0.03)
    reserve = card("rtx4090").reserve_bytes
    beyond = taken.driver + taken.device - total
    figure = f"{round(beyond / _MIB):,} MiB, of which {taken.driver / _MIB:,.0f} for any process"
    yield verdict("beyond the plan", figure, f"the reserve of {reserve // _MIB:,}", beyond <= reserve)
    if model.experts_in_ram or model.gpu_layers >= 0:
        yield within("RAM", taken.ram, plan.host_bytes, 0.03)
    else:
        print(f"         RAM: {taken.ram / _MIB:,.1f} MiB against a plan of {plan.host_bytes / _MIB:,.1f}")


def shapes(bench: Bench) -> Iterator[bool]:
    """Plan from a header alone, then load a file of full size."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "Llama-3-8B", "Gemma-3-12B", "Qwen3.5-9B", "gpt-oss-20b":
            header = write_hollow(KNOWN[name], Path(folder, "header.gguf"), header_only=True)
            whole = write_hollow(KNOWN[name], Path(folder, "whole.gguf"))
            for kv_type in get_args(KvType):
                spec = ModelSpec(str(header), 4, 4096, kv_type=kv_type)
                plan = planned(spec)
                taken = run_in_subprocess(
                    _measure_full_lanes, replace(spec, name=str(whole)), device_gauge(bench), [], ""
                )
                yield within(f"KV of {name} in {kv_type}", taken.footprint.kv_bytes, plan.kv_bytes, 0.01)
                share = taken.device / (plan.kv_bytes + plan.weights_bytes)
                print(f"         memory in use grew by {share:.1%} of the planned KV and weights")


async def _measure_full_lanes(
    spec: ModelSpec, gauge: Gauge, lanes: list[list[tuple[str, int]]], filler: str
) -> MemoryUsed:
    # Python, the libraries and a card's driver take the same whatever the model, and the reserve covers that.
    # On a GPU they are in the model's own process, so they are read while a toy is open.
    idle = gauge()
    with tempfile.TemporaryDirectory() as folder:
        path = write_quantized(_TOY, Path(folder, "toy.gguf"))
        async with open_model(ModelSpec(str(path), 1, 256, spec.threads)) as toy:
            await toy.chat([ChatMessage("user", "Hello. " * 20)], max_tokens=4)
            small = await toy.footprint()
            device, ram = gauge() - small.total_bytes, resident(small) - small.host_bytes
    filled: list[int] = []
    async with open_model(spec) as model:

        async def one(lane: int) -> None:
            filled.append(await fill(model, str(lane), lanes[lane], filler))

        async with anyio.create_task_group() as group:
            for lane in range(len(lanes)):
                group.start_soon(one, lane)
        footprint = await model.footprint()
        grown = gauge() - device, resident(footprint) - ram
        return MemoryUsed(footprint, *grown, device - idle, min(filled, default=0))


async def fill(model: Model, lane: str, turns: list[tuple[str, int]], filler: str) -> int:
    """Return the lane's length after a last turn of `filler`, which is one token, that should end it."""
    history: list[ChatMessage] = []

    async def say(text: str, reply_tokens: int) -> int:
        history.append(ChatMessage("user", text))
        reply = await model.chat(history, lane=lane, max_tokens=reply_tokens)
        history.append(ChatMessage("assistant", "Noted."))
        return reply.usage.prompt_tokens

    # Replies of several tokens make the lanes decode together, which has kernels and buffers of its own.
    *_, before, after = [await say(text, 8) for text, _ in turns]
    frame = after - before - turns[-1][1]
    return await say("x" + filler * (TOKENS_PER_LANE - after - frame - 2), 1) + 1

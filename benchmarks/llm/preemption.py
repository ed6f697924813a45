"""An urgent call's wait for its first token when background calls have every lane, against an idle engine."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import anyio

from benchmarks.llm.harness import Bench, at_most, run_in_subprocess, verdict
from benchmarks.llm.workload import LANE_TOKENS, TextGenerator
from colony.llm import ChatMessage, Model, ModelSpec, Usage, open_model

LANES = 4
BACKGROUND_PROMPT_TOKENS, BACKGROUND_REPLY_TOKENS, URGENT_PROMPT_TOKENS = 300, 128, 200


class BusyResult(NamedTuple):
    wait: float
    still_running: int
    """How many background calls had not ended when the urgent one did."""
    background_left: float
    """The seconds from the urgent call to the end of the first background call."""
    background: list[Usage]


def preemption(bench: Bench) -> Iterator[bool]:
    writer, spec = TextGenerator(bench.path), ModelSpec(str(bench.path), LANES, LANE_TOKENS, bench.threads)
    background_prompts = [[writer.question(BACKGROUND_PROMPT_TOKENS)] for _ in range(LANES)]
    urgent_prompts = [[ChatMessage("user", writer.text(URGENT_PROMPT_TOKENS, f"{n}:"))] for n in range(3)]
    runs = [
        run_in_subprocess(_idle_then_busy, spec, background_prompts, urgent_prompts)
        for _ in range(bench.repeats)
    ]
    idle, busy_runs = [wait for wait, _ in runs], [run for _, run in runs]
    print(f"  {bench.model}, idle: {' '.join(f'{wait:.3f}' for wait in idle)} s")
    print(f"  busy: {' '.join(f'{run.wait:.3f}' for run in busy_runs)} s")
    print(f"  a lane came free after {' '.join(f'{run.background_left:.3f}' for run in busy_runs)} s")
    running = min(run.still_running for run in busy_runs)
    yield verdict(
        "background calls that outlasted the urgent one", str(running), str(LANES), running == LANES
    )
    resumed = min(sum(used.preemptions for used in run.background) for run in busy_runs)
    yield verdict("background calls set aside and resumed", str(resumed), "1", resumed == 1)
    yield at_most("the wait, busy against idle", median(run.wait for run in busy_runs) / median(idle), 2)


async def _idle_then_busy(
    spec: ModelSpec, background_prompts: list[list[ChatMessage]], urgent_prompts: list[list[ChatMessage]]
) -> tuple[float, BusyResult]:
    warm_up, when_idle, when_busy = urgent_prompts
    ends: list[float] = []
    background: list[Usage] = []
    async with open_model(spec) as model:

        async def run_background(messages: list[ChatMessage], writing: anyio.Event) -> None:
            async with model.stream(
                messages, priority="background", max_tokens=BACKGROUND_REPLY_TOKENS
            ) as text:
                async for _ in text:
                    writing.set()
            assert text.usage is not None
            ends.append(anyio.current_time())
            background.append(text.usage)

        await _urgent_call_seconds(model, warm_up)
        idle = await _urgent_call_seconds(model, when_idle)
        async with anyio.create_task_group() as group:
            started = [anyio.Event() for _ in background_prompts]
            for messages, writing in zip(background_prompts, started, strict=True):
                group.start_soon(run_background, messages, writing)
            for writing in started:
                await writing.wait()
            asked = anyio.current_time()
            busy, running = await _urgent_call_seconds(model, when_busy), len(background_prompts) - len(ends)
    return idle, BusyResult(busy, running, min(ends) - asked, background)


async def _urgent_call_seconds(model: Model, messages: list[ChatMessage]) -> float:
    began = anyio.current_time()
    await model.chat(messages, priority="urgent", max_tokens=1)
    return anyio.current_time() - began

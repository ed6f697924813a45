"""What hybrid and sliding-window models reuse of their lanes, against a dense one, with Qwen3.5's template.

That template rewrites each earlier reply, so no turn extends the one before it, and a lane has to rewind.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import anyio
from gguf import GGMLQuantizationType

from benchmarks.llm.harness import Bench, run_in_subprocess, verdict
from benchmarks.llm.shapes import Shape, write_quantized
from benchmarks.llm.workload import Council, TextGenerator
from colony.llm import ChatMessage, ModelSpec, Usage, open_model

SEATS, REPLY_TOKENS = 4, 160
"""A reply is longer than the sliding window, so it pushes out the tokens that its lane rewinds to."""
TOLERANCE = 0.01

# The heads, state and window are those of the real models, so that a GPU runs the same kernels.
_DENSE = Shape("llama", 4, 256, 256, 4, 2, 64, 4000, tied=False, window=128, state=128)
_OTHERS = {
    "hybrid": replace(_DENSE, architecture="qwen35", heads=2, kv_heads=1, head=256, full_every=4),
    "sliding window": replace(_DENSE, architecture="gpt-oss"),
}
_OPTIONS = [f"{letter}a" for letter in "ABCDEFGHIJKLMNOP"]


class Outcome(NamedTuple):
    prompt_tokens: int
    reused_tokens: int
    from_cold: float
    """The most that an option's log-probability differs between a warm lane and a cold one."""
    from_other_question: float
    """The same between two questions, which shows that the model would notice a wrong state."""


def reuse(bench: Bench) -> Iterator[bool]:
    template, outcomes = bench.template("Qwen3.5-4B"), {}
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in {"dense": _DENSE, **_OTHERS}.items():
            # With quantized weights, rounding alone would move the logits whenever the batches differ.
            path = write_quantized(
                shape, Path(folder, "m.gguf"), template=template, kind=GGMLQuantizationType.F32
            )
            spec = ModelSpec(str(path), SEATS, 2048, bench.threads)
            found = outcomes[name] = run_in_subprocess(
                _converse, spec, Council.write(TextGenerator(path), SEATS)
            )
            print(f"  {name}: {found.reused_tokens:,} of {found.prompt_tokens:,} prompt tokens reused")
    for name in _OTHERS:
        found = outcomes[name]
        share = found.reused_tokens / outcomes["dense"].reused_tokens
        yield verdict(f"{name}, reuse against dense", f"{share:.1%}", "at least 90%", share >= 0.9)
        yield verdict(
            f"{name}, log-probabilities against a cold lane",
            f"{found.from_cold:.5f} apart, and for another question {found.from_other_question:.3f}",
            f"under and over {TOLERANCE}",
            found.from_cold < TOLERANCE < found.from_other_question,
        )


async def _converse(spec: ModelSpec, council: Council) -> Outcome:
    """The seats talk for some rounds, and then score their last question again: warm, and from cold."""
    histories = [[system] for system in council.systems]
    used: list[Usage] = []
    async with open_model(spec) as model:

        async def turn(seat: int, question: ChatMessage) -> None:
            reply = await model.chat([*histories[seat], question], lane=str(seat), max_tokens=REPLY_TOKENS)
            histories[seat] += question, ChatMessage("assistant", reply.value)
            used.append(reply.usage)

        for question in council.questions:
            async with anyio.create_task_group() as group:
                for seat in range(SEATS):
                    group.start_soon(turn, seat, question)
        # Few tokens follow the point that a lane rewinds to, so a wrong state has no time to fade.
        asked = [history[:-1] for history in histories]
        warm = [await model.score(talk, _OPTIONS, lane=str(seat)) for seat, talk in enumerate(asked)]
    used += [reply.usage for reply in warm]
    cold = []
    for talk in *asked, [*asked[0][:-1], ChatMessage("user", "Is it serious?")]:
        async with open_model(spec) as model:
            cold.append((await model.score(talk, _OPTIONS)).value)
    return Outcome(
        sum(one.prompt_tokens for one in used),
        sum(one.reused_tokens for one in used),
        max(_distance(reply.value, scores) for reply, scores in zip(warm, cold, strict=False)),
        _distance(cold[0], cold[-1]),
    )


def _distance(one: dict[str, float], other: dict[str, float]) -> float:
    return max(abs(one[option] - other[option]) for option in one)

"""One turn on top of 2,000 tokens: cold, warm, and restored from disk by a new process."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.llm.harness import Bench, at_least, run_in_subprocess
from benchmarks.llm.workload import REPLY_TOKENS, TextGenerator
from colony.llm import ChatMessage, ModelSpec, Usage, open_model

HISTORY_TOKENS = 2000


class Turn(NamedTuple):
    seconds: float
    usage: Usage


def warmth(bench: Bench) -> Iterator[bool]:
    writer = TextGenerator(bench.path)
    history = [ChatMessage("system", writer.text(HISTORY_TOKENS, "Evidence:"))]
    # The lane was last used for another question, so each timed turn has its own to evaluate.
    before, turn = [*history, ChatMessage("user", "Ready?")], [*history, writer.question()]
    spec = ModelSpec(str(bench.path), 1, 2304, bench.threads)
    runs: dict[str, list[Turn]] = {"cold": [], "warm": [], "restored": []}
    for _ in range(bench.repeats):
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = run_in_subprocess(_cold_then_warm, spec, folder, before, turn)
            _evict_from_page_cache(Path(folder))
            for name, run in zip(
                runs, (cold, warm, run_in_subprocess(_restored, spec, folder, turn)), strict=True
            ):
                runs[name].append(run)
    print(f"  {bench.model}")
    first = {name: median(one.usage.first_token_seconds for one in turns) for name, turns in runs.items()}
    for name, turns in runs.items():
        used = turns[0].usage
        print(
            f"  {name}: {' '.join(f'{one.seconds:.2f}' for one in turns)} s, first token after "
            f"{first[name]:.2f} s; {used.prompt_tokens:,} prompt tokens, {used.reused_tokens:,} reused, "
            f"{used.restored_tokens:,} from disk, {used.output_tokens} generated"
        )
    for name, least in ("warm", 10), ("restored", 8):
        yield at_least(f"{name} against cold, to the first token", first["cold"] / first[name], least)


async def _cold_then_warm(
    spec: ModelSpec, folder: str, before: list[ChatMessage], turn: list[ChatMessage]
) -> tuple[Turn, Turn]:
    cold, _, warm, _ = await _turns(spec, folder, turn, before, turn, before)
    return cold, warm


async def _restored(spec: ModelSpec, folder: str, turn: list[ChatMessage]) -> Turn:
    return (await _turns(spec, folder, turn))[0]


async def _turns(spec: ModelSpec, folder: str, *conversations: list[ChatMessage]) -> list[Turn]:
    os.environ.update(COLONY_LANE_DIR=folder, COLONY_LANE_QUOTA="8GiB")
    turns = []
    async with open_model(spec) as model:
        await model.chat([ChatMessage("user", "Count to fifty.")], max_tokens=4)
        for messages in conversations:
            began = time.perf_counter()
            reply = await model.chat(messages, lane="seat", max_tokens=REPLY_TOKENS)
            turns.append(Turn(time.perf_counter() - began, reply.usage))
    return turns


def _evict_from_page_cache(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

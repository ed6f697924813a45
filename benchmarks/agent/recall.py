"""Recall by words alone, and by words and meaning: `python -m benchmarks.agent.recall [PART] [MODEL]`.

PART is `test`, `development` (the cases that settings are chosen on), or `speed`. The cases are
model-labelled. Intervals are Wilson's, at 95%.
"""

import statistics
import sys
import time
from pathlib import Path
from random import Random
from typing import NamedTuple

import anyio

from benchmarks.intervals import share
from cells.agent.memory.cell import Memory, Recall, Remember
from cells.agent.messages import Remembered
from cells.models import EMBEDDING_MODEL
from colony import Cell, handler, open_colony
from colony.llm.request import CompletionRequest
from colony.testing import ScriptedModel, run, simulate

SHOWN = 4
LARGEST_ARCHIVE = 10_000


class Case(NamedTuple):
    topic: str
    text: str
    paraphrased: str
    exact: str


class Sink(Cell):
    @handler
    async def take(self, _: Remembered) -> None:
        pass


def document(**params: object) -> dict[str, object]:
    cells = {"memory": {"type": "memory", "params": params}, "sink": {"type": "Sink"}}
    return {"cells": cells, "edges": [{"from": "memory", "to": "sink"}]}


def read_cases(part: str) -> tuple[list[Case], list[str]]:
    """Return the threads with their queries, and the unrelated queries."""
    text = Path(__file__).with_name("recall_cases.txt").read_text()
    rows = text.split(f"[{part}]\n")[1].split("\n[")[0].splitlines()
    return [Case(*x.split(" | ")) for x in rows if x[0] != "?"], [x[2:] for x in rows if x[0] == "?"]


def share_of(hits: list[bool]) -> str:
    return share(sum(hits), len(hits))


async def quality(part: str, model: str) -> None:
    (cases, unrelated), seconds = read_cases(part), []
    async with open_colony(root=document(model=model, timeout="2m"), cells=[Sink]) as colony:
        memory = colony.ref("/memory", Memory)

        async def topics(query: str) -> list[str]:
            began = time.perf_counter()
            found = await memory.ask(Memory.recall, Recall(query, SHOWN))
            seconds.append(time.perf_counter() - began)
            if found.trouble:
                raise SystemExit(found.trouble)
            return [thread.topic for thread in found.threads]

        for case in cases:
            await memory.ask(Memory.remember, Remember(case.topic, case.text))
        while (await memory.ask(Memory.recall, Recall("ready"))).unindexed:
            pass
        print(model or "words alone")
        for kind in "paraphrased", "exact":
            lists = [(case.topic, await topics(getattr(case, kind))) for case in cases]
            print(f"  {kind}: first {share_of([found[:1] == [topic] for topic, found in lists])}", end="")
            print(f", among {SHOWN} {share_of([topic in found for topic, found in lists])}")
        print(f"  unrelated: recalls anything {share_of([bool(await topics(query)) for query in unrelated])}")
        print(f"  median recall {1000 * statistics.median(seconds):.0f} ms")


def random_vectors(request: CompletionRequest) -> list[list[float]]:
    return [[byte - 127.5 for byte in Random(text).randbytes(384)] for text in request.texts]


async def speed(model: str) -> None:
    """The cell's own work on a full archive. The vectors are random, so the model's time is not in it."""
    chance, seconds = Random(0), []
    words = " ".join(case.text for case in read_cases("test")[0]).split()
    root = document(model=model, max_threads=1, max_archive=LARGEST_ARCHIVE)
    async with simulate(root=root, cells=[Sink], model=ScriptedModel(random_vectors)) as colony:
        memory = colony.ref("/memory", Memory)
        for count in range(LARGEST_ARCHIVE + 1):
            await memory.ask(
                Memory.remember, Remember(f"note {count}", " ".join(chance.choices(words, k=30)))
            )
        await anyio.sleep(3600)
        for case in read_cases("test")[0][:15]:
            began = time.process_time()
            found = await memory.ask(Memory.recall, Recall(case.paraphrased, SHOWN, archive=True))
            seconds.append(time.process_time() - began)
            assert (found.archived, found.unindexed, found.trouble) == (LARGEST_ARCHIVE, 0, None)
    median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{model or 'words alone'}: median {median:.0f} ms of CPU, longest {longest:.0f} ms")


def main(part: str = "test", model: str = EMBEDDING_MODEL) -> None:
    if part == "speed":
        for name in "", "random/vectors":
            run(speed, name)
    else:
        for name in "", model:
            anyio.run(quality, part, name)


if __name__ == "__main__":
    main(*sys.argv[1:])

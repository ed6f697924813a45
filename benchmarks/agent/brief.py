"""How well the critic of `colony brief` finds a planted fault.

    python -m benchmarks.agent.brief [MODEL] [test|development]

Each function is reviewed twice: unchanged, and with one faulty line.
The cases are model-written and model-labelled, and none is in the exam.
A model that fails the exam is measured anyway.
"""

import sys
import time
from pathlib import Path

import anyio
from msgspec.structs import replace

from benchmarks.intervals import area, share
from cells.agent.brief.planted_bugs import parse_planted
from cells.agent.brief.reader import Examine, ExcerptReader, Read
from cells.agent.brief.report import Remark
from cells.agent.brief.seats import CRITIC
from colony import open_colony


async def main(model: str = "HuggingFaceTB/SmolLM3-3B", name: str = "test") -> None:
    cases = parse_planted((Path(__file__).with_name("brief_cases") / f"{name}.txt").read_text())
    remarks: list[Remark] = []
    async with open_colony(cells=[ExcerptReader]) as colony:
        reader = await colony.spawn("/reader", ExcerptReader(model))
        skill = await reader.ask(ExcerptReader.examine, Examine())
        print(f"{model} {skill}", flush=True)
        if skill.failure:
            return
        skill, tokens, began = replace(skill, weight=1.0), 0, time.monotonic()
        for case in cases:
            for kind, excerpt in ("sound", case.sound), (f"faulty in line {case.line}", case.faulty):
                reading = await reader.ask(ExcerptReader.read, Read(excerpt, skill, 600, (CRITIC,)))
                [said], tokens = reading.remarks, tokens + reading.tokens
                remarks.append(said)
                print(f"{said.path}, {kind}: {said.verdict}", said.belief, said.line, said.reason, flush=True)
        seconds = time.monotonic() - began
    sound, faulty = remarks[::2], remarks[1::2]
    print("found:", share(sum(x.verdict == "problem" for x in faulty), len(cases)))
    print("right line:", share(sum(x.line == y.line for x, y in zip(faulty, cases, strict=True)), len(cases)))
    print("false objections:", share(sum(x.verdict == "problem" for x in sound), len(cases)))
    print("area under the curve:", area(*([x.belief or 0 for x in each] for each in (faulty, sound))))
    print(f"an excerpt takes {tokens / len(remarks):.0f} tokens and {seconds / len(remarks):.1f} s")


if __name__ == "__main__":
    anyio.run(lambda: main(*sys.argv[1:]))

"""How well `colony brief` finds a planted fault: `python -m benchmarks.agent.brief [MODEL] [development]`.

Each function of brief_cases/test.txt is read twice, sound and with one line changed, as the command reads an
excerpt. The cases are model-written and model-labelled, and none is in the exam.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import anyio

from benchmarks.intervals import interval
from cells.agent.brief.planted import parse_planted
from cells.agent.brief.reader import Examine, Read, Reader
from cells.agent.brief.report import Remark
from cells.agent.brief.review import DEFAULT_MODEL
from colony import open_colony


async def main(model: str = DEFAULT_MODEL, name: str = "test") -> None:
    cases = parse_planted((Path(__file__).with_name("brief_cases") / f"{name}.txt").read_text())
    counts, tokens = Counter[str](), 0
    async with open_colony(cells=[Reader]) as colony:
        reader, began = await colony.spawn("/reader", Reader(model)), time.monotonic()
        skill = await reader.ask(Reader.examine, Examine())
        print(f"{model} {skill}; {time.monotonic() - began:.0f} s", flush=True)
        if not skill.weight:
            return
        began = time.monotonic()
        for case in cases:
            for kind, excerpt in ("sound", case.sound), ("faulty", case.faulty):
                reading = await reader.ask(Reader.read, Read(excerpt, skill, 600))
                tokens += reading.tokens
                objections = [x for x in reading.remarks if x.verdict == "problem"]
                counts[kind] += bool(objections)
                counts["line"] += kind == "faulty" and any(x.line == case.line for x in objections)
                print(f"{excerpt.path}, {kind} in line {case.line}:", *map(said, reading.remarks), flush=True)
        seconds = time.monotonic() - began
    for key, title in ("faulty", "found"), ("line", "right line"), ("sound", "false objections"):
        low, high = interval(counts[key], len(cases))
        print(f"{title}: {counts[key]} of {len(cases)} ({low:.0%} to {high:.0%})")
    print(f"an excerpt takes {tokens / len(cases) / 2:.0f} tokens and {seconds / len(cases) / 2:.1f} s")


def said(remark: Remark) -> str:
    reason = f" ({remark.line}: {remark.reason})" if remark.reason else ""
    return f"{remark.seat} {remark.belief or 0:.2f}{reason};"


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])

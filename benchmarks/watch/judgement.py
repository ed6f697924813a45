"""How well the council tells public fault lines from harmless lines that look like errors.

Each line goes to a real council as the flag of a new error, with one round. A line is shortened as the
sentinel would do it, and has no program's name, since only the harmless ones would have one.
"""

import argparse
import random
import time
from collections import defaultdict
from pathlib import Path

import anyio

from benchmarks.intervals import area, share
from benchmarks.watch.logcheck import harmless_messages
from cells.alerts.messages import Finding, Flag
from cells.models import DEMO_MODEL
from cells.watch.council.cell import FLAG_GROUPING_DELAY, Load, WatchCouncil
from cells.watch.reading.message_shapes import mentions_error
from cells.watch.replay.player import Collect, Stage
from cells.watch.sentinel.headlines import headline
from colony import open_colony


def read_lines(faults: Path, kernel: Path, logcheck: Path, most: int) -> list[tuple[bool, str]]:
    """Each of the kernel's files is one report, and its first line is taken."""
    trouble = [
        *faults.read_text().splitlines(),
        *(x.read_text().split("\n")[0] for x in sorted(kernel.glob("*.log"))),
    ]
    harmless = sorted({headline(x) for x in harmless_messages(logcheck) if mentions_error(x)})
    random.Random(0).shuffle(harmless)
    return [*((True, headline(x)) for x in trouble if x.strip()), *((False, x) for x in harmless[:most])]


async def judge(texts: list[str], model: str) -> list[Finding]:
    params = {"model": model, "rounds": 1, "daily_tokens": 10**9, "daily_time": "1000h"}
    cells = {"stage": {"type": "Stage"}, "council": {"type": "council", "params": params}}
    root = {"cells": cells, "edges": [{"from": "council", "to": "stage"}]}
    now, findings = time.time(), []
    async with open_colony(root=root, cells=[Stage], clock=lambda: now) as colony:
        ready = await colony.ref("/council", WatchCouncil).ask(WatchCouncil.load, Load())
        print(*(f"{name} {skill}" for name, skill in ready.skills.items()), ready.failure or "", sep="\n")
        for line, text in enumerate(texts, 1):
            await colony.tell("/council", Flag("log", line, now, "new_error", "", "warning", str(line), text))
            await colony.wait_idle()
            now += FLAG_GROUPING_DELAY
            await colony.wait_idle()
            [finding] = (await colony.ref("/stage", Stage).ask(Stage.collect, Collect())).findings
            findings.append(finding)
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", type=Path, help="a file of fault lines")
    parser.add_argument("kernel", type=Path, help="a folder of kernel reports")
    parser.add_argument("--logcheck", type=Path, default=Path("/etc/logcheck"))
    parser.add_argument("--harmless", type=int, default=150, help="how many of logcheck's lines to draw")
    parser.add_argument("--model", default=DEMO_MODEL)
    options = parser.parse_args()
    lines = read_lines(options.faults, options.kernel, options.logcheck, options.harmless)
    findings = anyio.run(judge, [text for _, text in lines], options.model)
    beliefs: dict[str, dict[bool, list[float]]] = defaultdict(lambda: {True: [], False: []})
    raised = {True: 0, False: 0}
    for (trouble, _), finding in zip(lines, findings, strict=True):
        votes = [(x.seat, x.belief, x.weight) for x in finding.votes if x.belief is not None and x.weight]
        for seat, belief, _ in votes:
            beliefs[seat][trouble].append(belief)
        beliefs["the council"][trouble].append(sum(b * w for _, b, w in votes) / sum(w for *_, w in votes))
        raised[trouble] += finding.outcome == "candidate"
    for seat, each in beliefs.items():
        print(f"{seat}: area under the curve {area(each[True], each[False])}")
    faults = sum(trouble for trouble, _ in lines)
    print(
        f"Raised: faults {share(raised[True], faults)}, harmless {share(raised[False], len(lines) - faults)}"
    )
    tokens, seconds = sum(x.tokens for x in findings), sum(x.seconds for x in findings)
    print(
        f"A line took {tokens / len(lines):.0f} tokens and {seconds / len(lines):.2f} s of the language model"
    )


if __name__ == "__main__":
    main()

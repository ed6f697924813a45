"""The outcome of each step, kept on disk so that a run can resume later, and the report of them all."""

import json
import re
from pathlib import Path
from typing import Literal, NamedTuple

Outcome = Literal["met", "MISSED", "FAILED", "not run"]

_MOST_LINES = 60


class Result(NamedTuple):
    outcome: Outcome
    seconds: float
    output: str


def judge(status: int, seconds: float, output: str) -> Result:
    """Parse a benchmark's output. A run that never printed its summary line has failed."""
    counts = re.search(r"^(\d+) of (\d+) targets met$", output, re.MULTILINE)
    if not counts or status != (counts[1] != counts[2]):
        return Result("FAILED", seconds, output)
    return Result("MISSED" if status else "not run" if "  not run: " in output else "met", seconds, output)


def save(folder: Path, name: str, result: Result) -> None:
    (partial := folder / "partial").write_text(json.dumps(result))
    partial.replace(folder / f"{name}.json")


def load(folder: Path, name: str) -> Result | None:
    path = folder / f"{name}.json"
    return Result(*json.loads(path.read_text())) if path.exists() else None


def render(title: str, machine: list[str], results: dict[str, Result | None]) -> str:
    lines = [f"# colony on {title}", "", *(f"- {fact}" for fact in machine), ""]
    lines += "| Step | Outcome | Seconds |", "|---|---|---|"
    for name, result in results.items():
        lines.append(
            f"| {name} | {result.outcome} | {result.seconds:.0f} |" if result else f"| {name} | to do | |"
        )
    for name, result in results.items():
        if result and result.output.strip():
            lines += (
                "",
                f"## {name}",
                "",
                "```",
                *result.output.strip("\n").splitlines()[-_MOST_LINES:],
                "```",
            )
    return "\n".join(lines) + "\n"

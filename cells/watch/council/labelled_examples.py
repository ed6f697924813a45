"""Load the labelled log lines and causes that are shipped in examples/."""

from functools import cache
from pathlib import Path

from cells.council import Example
from cells.council.ballots import letter

TROUBLE, HARMLESS = "trouble", "harmless"
TRAINING_FILES = "system", "applications", "terse"
"""The files that the embedding seat is trained on."""

_FOLDER = Path(__file__).with_name("examples")


@cache
def labelled_lines(*names: str) -> list[Example]:
    rows = [row for name in names for row in _text(name).splitlines() if row[:1] in ("+", "-")]
    return [Example([row[2:]], TROUBLE if row[0] == "+" else HARMLESS) for row in rows]


@cache
def labelled_causes() -> list[Example]:
    cases = []
    for block in _text("cause-exam").split("\n! ")[1:]:
        flagged, *rows = block.strip().splitlines()
        answer = letter([row[0] for row in rows].index("+") + 1)
        cases.append(Example([row[2:] for row in rows], answer, flagged))
    return cases


def _text(name: str) -> str:
    return (_FOLDER / f"{name}.txt").read_text(encoding="utf-8")

"""Parses exam.txt: functions, each in a correct version and one with a planted bug. No I/O."""

from typing import NamedTuple

from cells.agent.brief.excerpts import Excerpt


class PlantedBug(NamedTuple):
    sound: Excerpt
    faulty: Excerpt
    line: int
    """The one line in which they differ."""


def parse_planted(text: str) -> list[PlantedBug]:
    cases = []
    for block in text.split("\n== ")[1:]:
        path, *rows = block.rstrip().splitlines()
        sound, faulty = (tuple(row[1:] for row in rows if row[0] != other) for other in "+-")
        line = [row[0] for row in rows].index("-") + 1
        cases.append(PlantedBug(Excerpt(path, 1, sound), Excerpt(path, 1, faulty), line))
    return cases

"""The thresholds for a persistent error: how often, and for how long, it must repeat."""

import math
from typing import NamedTuple

from msgspec import Struct

from cells.watch.reading.message_shapes import Level

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0


class ErrorPace(NamedTuple):
    step: float
    """A line counts only if it comes at least this long after the last one counted."""
    pause: float
    """A longer silence starts the count again."""
    times: dict[Level, int]
    known: float
    """`times` is multiplied by this for an error that the log has long had now and then."""
    lines: int = 0
    """The minimum number of lines in the streak."""


PACES = (
    ErrorPace(55, 150, {Level.ERROR: 5, Level.SUSPECT: 5, Level.WARNING: 60}, 1, lines=20),
    ErrorPace(270, 35 * MINUTE, {Level.ERROR: 4, Level.SUSPECT: 5, Level.WARNING: 24}, 3),
    ErrorPace(28 * MINUTE, 2.2 * HOUR, {Level.ERROR: 5, Level.SUSPECT: 6}, math.inf),
    ErrorPace(11 * HOUR, 26 * HOUR, {Level.ERROR: 4, Level.SUSPECT: 6}, math.inf),
)
_FEWEST = min(min(pace.times.values()) for pace in PACES)


class Streak(Struct, array_like=True):
    """An error's count at one pace."""

    since: float
    lines_before: int
    counted: float
    times: int = 1
    longest_pause: float = 0.0


def advance(streaks: list[Streak], at: float, pause: float, lines: int) -> bool:
    """Count a line that came after `pause`, and return whether any streak has grown."""
    grown = False
    if not streaks:
        streaks += (Streak(at, lines - 1, at) for _ in PACES)
        return False
    for index, (step, longest, _, _, _) in enumerate(PACES):
        streak = streaks[index]
        if pause > longest:
            streaks[index] = Streak(at, lines - 1, at)
            continue
        if pause > streak.longest_pause:
            streak.longest_pause = pause
        if at - streak.counted >= step:
            streak.counted, streak.times, grown = at, streak.times + 1, True
    return grown


def reached(streaks: list[Streak], lines: int, level: Level, *, is_new: bool) -> int | None:
    """Return the index of the fastest pace at which the error has repeated for long enough."""
    for index, streak in enumerate(streaks):
        if streak.times < _FEWEST:
            continue
        pace = PACES[index]
        times = pace.times.get(level, math.inf) * (1 if is_new else pace.known)
        if streak.times >= times and lines - streak.lines_before >= pace.lines:
            return index
    return None

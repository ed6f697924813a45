"""What `ctx.recorded` and `ctx.rehearse` return, and the rules for scores that the two share. No I/O."""

import math
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from colony.messages import HeaderValue

MAX_RECORDED = 1000
MAX_DEPTH = 4
"""Scores are collected up to this many hops from a turn."""
MAX_DESCENDANTS = 64
"""Scores are collected from at most this many descendants of a turn."""

ScoreReport = tuple[str, str, float]
"""A cell's path, and the name and value of a score that it reported."""
Scores = dict[str, dict[str, float]]
"""By cell path, then by name."""


class RecordedTurn(Struct, frozen=True):
    """A message that a cell has handled. Its text came from outside, and is not to be trusted."""

    id: int
    """The message's id."""
    at: float
    type: str
    body: Any
    emitted: list[tuple[str, Any]]
    """The type and plain body of what the turn sent."""
    scores: Scores
    """The turn's own, and those that other cells reported on what it sent."""
    context: dict[str, HeaderValue] = {}
    """The headers that the message kept along its trace."""


class Rehearsal(Struct, frozen=True):
    """The result of running a recorded turn again."""

    scores: Scores
    seconds: float
    """The time in the cell's own handler, without the time to load a model."""
    model_seconds: float
    prompt_tokens: int
    output_tokens: int
    """`model_seconds` and the token counts are the cell's own, and exclude a grader's."""
    failure: str | None = None
    """The error message, if the handler raised."""


def mean_scores(reports: Iterable[ScoreReport]) -> Scores:
    """A cell may report a score several times, as when it grades each of several emissions."""
    values: dict[str, dict[str, list[float]]] = {}
    for path, name, value in reports:
        values.setdefault(path, {}).setdefault(name, []).append(value)
    return {
        path: {name: math.fsum(x / len(each) for x in each) for name, each in named.items()}
        for path, named in values.items()
    }

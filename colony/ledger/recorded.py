"""A cell's past turns, with the scores that they led to."""

from typing import Any

from msgspec import Struct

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


class Rehearsal(Struct, frozen=True):
    """What came of running a recorded turn again."""

    scores: Scores
    seconds: float
    """Of the cell's own handler, without the time to load a model."""
    model_seconds: float
    prompt_tokens: int
    output_tokens: int
    """These three are the cell's own, and not a grader's."""
    failure: str | None = None
    """The error in words, if the handler raised."""

"""The interface of an engine, and the state of one call inside it."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from colony.llm.request import Completion, CompletionRequest, OnText
from colony.llm.spec import Footprint, ModelSpec

if TYPE_CHECKING:
    from colony.llm.llama.chat import ReplyPlan
    from colony.llm.llama.lane_assignment import LaneJob


@dataclass(eq=False, slots=True)
class EngineCall:
    user: int
    """Identifies the `open_model` that made the call."""
    spec: ModelSpec
    request: CompletionRequest
    future: Future[Completion]
    on_text: OnText | None
    began: float
    """By `time.monotonic`, which is the same in all processes."""
    progress: tuple[ReplyPlan, LaneJob] | None = None
    """Its generation state. With this it can resume in another engine of the same file."""
    first_token_seconds: float = 0.0

    def end(self, outcome: Completion | Exception) -> None:
        if self.progress:
            self.progress[0].steps.close()
        resolve_future(self.future, outcome)


class InferenceEngine(Protocol):
    """One llama.cpp context serving many calls. It is synchronous, and lives on llama.cpp's thread."""

    footprint: Footprint

    @property
    def calls(self) -> Collection[EngineCall]:
        """The calls that have not ended."""

    def add(self, call: EngineCall) -> None:
        """Add a call, or raise if it cannot be answered."""

    def remove(self, call: EngineCall) -> None:
        """Remove a call without ending it."""

    def step(self) -> None:
        """Evaluate one batch, and end the calls that it completes."""

    def save_lanes(self) -> None: ...


def resolve_future(future: Future[Any], outcome: object) -> None:
    with suppress(InvalidStateError):  # The caller may cancel at any moment.
        if isinstance(outcome, BaseException):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)

"""The results of a tool loop, and its error for a spent budget."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

from colony.errors import ColonyError
from colony.llm.request import ChatMessage
from colony.tools.tool import Status

T = TypeVar("T")


class ToolResult(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]
    """The validated arguments, as plain data."""
    status: Status
    """`done`; `failed` after a `ToolError`; `refused` or `timed_out` if it was not approved."""
    text: str
    """The result or the error, cut to the size limit."""


class Finished(Struct, Generic[T], frozen=True):
    value: T
    messages: list[ChatMessage]
    """The whole conversation, ending with the answer. Append the next question to continue it."""
    results: list[ToolResult]
    calls: int
    tokens: int
    cut_short: bool
    """The loop forced the model to answer, or `max_tokens` ended a streamed text."""


class BudgetSpent(ColonyError):
    """The model gave no valid answer within the budget. A retry of the turn replays this at no cost."""

    def __init__(self, cause: str, results: Sequence[ToolResult] = ()) -> None:
        super().__init__(cause)
        self.results = list(results)
        """The results of the tool calls so far."""

"""What a tool loop gives back."""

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
    """As checked, in plain data."""
    status: Status
    """`done`, `failed` by a `ToolError`, or for want of approval `refused` or `timed_out`."""
    text: str
    """The bounded result, or what went wrong."""


class Finished(Struct, Generic[T], frozen=True):
    value: T
    messages: list[ChatMessage]
    """The whole conversation, ending with the answer. Add the next question to go on with it."""
    results: list[ToolResult]
    calls: int
    tokens: int
    cut_short: bool
    """The loop made the model answer, or `max_tokens` ended a streamed text."""


class BudgetSpent(ColonyError):
    """The model gave no valid answer within the budget. A retry of the turn replays this at no cost."""

    def __init__(self, cause: str, results: Sequence[ToolResult] = ()) -> None:
        super().__init__(cause)
        self.results = list(results)
        """What the tools have done."""

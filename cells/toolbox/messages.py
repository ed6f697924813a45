"""The messages with which an ego or a council lists and calls a cell's tools."""

from typing import Any

from msgspec import Struct

from colony import Message

MAX_RESULT_BYTES = 16_000


class ListTools(Message):
    pass


class ToolboxEntry(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]
    """The JSON Schema of the arguments, which are an object."""
    read_only: bool = False


class CallTool(Message):
    name: str
    arguments: dict[str, Any]


class Outcome(Struct, frozen=True):
    text: str
    failed: bool = False
    written: float | None = None
    """When the source of `text` last changed. The agent is told its age."""

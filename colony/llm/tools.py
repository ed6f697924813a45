"""Tool calls for any chat model: the tools go into the system prompt, and a schema holds the choice.

Each family of models wraps a call in markers of its own, and many templates have no place for tools at all.
What the markers wrap is nearly always `{"name": ..., "arguments": ...}`, so that is the form asked for.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import Struct

from colony.llm.model import ChatMessage, InvalidValue

if TYPE_CHECKING:
    from pydantic import BaseModel

ToolT = TypeVar("ToolT", bound="BaseModel", covariant=True)

MAX_TOOLS = 128

_INSTRUCTION = 'Call one of these tools. Reply only with JSON: {"name": <tool>, "arguments": <its arguments>}'


class ToolCall(Struct, Generic[ToolT], frozen=True):
    tool: ToolT
    """An instance of the chosen tool, whose fields are the arguments."""
    text: str
    """The call as the model wrote it."""

    def with_result(self, result: str) -> list[ChatMessage]:
        """Return the call and its result, as the next messages of the conversation."""
        name = type(self.tool).__name__
        return [ChatMessage("assistant", self.text), ChatMessage("user", f"Result of {name}:\n{result}")]


class Toolbox(Generic[ToolT]):
    def __init__(self, tools: Sequence[type[ToolT]]) -> None:
        from pydantic import BaseModel

        if not 1 <= len(tools) <= MAX_TOOLS:
            raise InvalidValue(f"there are {len(tools)} tools; pass from 1 to {MAX_TOOLS}")
        self._tools: dict[str, type[ToolT]] = {}
        for tool in tools:
            if not (isinstance(tool, type) and issubclass(tool, BaseModel)):
                raise InvalidValue(f"{tool!r:.80} is no tool; pass a subclass of pydantic's BaseModel")
            if tool.__name__ in self._tools:
                raise InvalidValue(f"two tools are named {tool.__name__}; rename one")
            self._tools[tool.__name__] = tool

    def introduce(self, messages: Sequence[ChatMessage]) -> tuple[ChatMessage, ...]:
        """Add the tools to the system message. They come first in every turn, so the lane stays warm."""
        lines = [_INSTRUCTION]
        for name, tool in self._tools.items():
            schema = tool.model_json_schema()
            entry = {"name": name, "description": schema.pop("description", ""), "parameters": schema}
            lines.append(json.dumps(entry, ensure_ascii=False))
        match messages:
            case [ChatMessage("system", own), *rest]:
                return ChatMessage("system", "\n".join([own, "", *lines])), *rest
        return ChatMessage("system", "\n".join(lines)), *messages

    def schema(self) -> dict[str, Any]:
        from pydantic.json_schema import models_json_schema

        references, shared = models_json_schema([(tool, "validation") for tool in self._tools.values()])
        calls = [
            {
                "type": "object",
                "properties": {"name": {"const": name}, "arguments": references[tool, "validation"]},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for name, tool in self._tools.items()
        ]
        return {"anyOf": calls, **shared}

    def read(self, text: str) -> ToolCall[ToolT]:
        """Raise ValueError unless `text` is a valid call."""
        match json.loads(text):
            case {"name": str(name), "arguments": arguments} if name in self._tools:
                return ToolCall(self._tools[name].model_validate_json(json.dumps(arguments)), text)
        raise ValueError(f"{text!r:.200} calls none of {', '.join(self._tools)}")

"""Tools as pydantic models, and a model's call of one."""

from __future__ import annotations

from collections.abc import Collection
from types import UnionType
from typing import TYPE_CHECKING, Generic, TypeVar, Union, get_args, get_origin

from msgspec import Struct

from colony.llm.errors import InvalidValue
from colony.llm.prompt_instructions import call_text, with_date_hints
from colony.llm.request import MAX_TOOLS, ChatMessage, FunctionCall, FunctionSpec

if TYPE_CHECKING:
    from pydantic import BaseModel

ToolT = TypeVar("ToolT", bound="BaseModel", covariant=True)


class ToolCall(Struct, Generic[ToolT], frozen=True):
    tool: ToolT
    """An instance of the chosen tool, whose fields are the arguments."""
    call: FunctionCall

    @property
    def text(self) -> str:
        """The call as JSON, with `name` and `arguments`."""
        return call_text(self.call)

    def with_result(self, result: str) -> list[ChatMessage]:
        """Return the call and its result, as the next messages of the conversation."""
        return [ChatMessage("assistant", "", self.call), ChatMessage("tool", result, self.call)]


class PydanticTools:
    def __init__(self, tools: object) -> None:
        """`tools` is a sequence of pydantic models, their union, or one of them."""
        from colony.llm.pydantic_schema import is_model

        if get_origin(tools) in (Union, UnionType):
            tools = get_args(tools)
        if isinstance(tools, str) or not isinstance(tools, Collection):
            tools = [tools]
        if not 1 <= len(tools) <= MAX_TOOLS:
            raise InvalidValue(f"there are {len(tools)} tools; pass from 1 to {MAX_TOOLS}")
        self._tools: dict[str, type[BaseModel]] = {}
        for tool in tools:
            if not is_model(tool):
                raise InvalidValue(f"{tool!r:.80} is not a tool; pass a subclass of pydantic's BaseModel")
            if tool.__name__ in self._tools:
                raise InvalidValue(f"two tools are named {tool.__name__}; rename one")
            self._tools[tool.__name__] = tool

    def specs(self) -> tuple[FunctionSpec, ...]:
        return tuple(function_spec_of(name, tool) for name, tool in self._tools.items())

    def read(self, call: FunctionCall | None) -> ToolCall[BaseModel]:
        """Raise ValueError unless `call` is a valid call of one of the tools."""
        if call is None or call.name not in self._tools:
            raise ValueError(f"it calls none of {', '.join(self._tools)}")
        return ToolCall(self._tools[call.name].model_validate_json(call.arguments), call)


def function_spec_of(name: str, tool: type[BaseModel]) -> FunctionSpec:
    from colony.llm.pydantic_schema import json_schema

    schema = dict(json_schema(tool))
    if reference := schema.pop("$ref", None):  # A recursive model has only a `$ref` at the top.
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    if schema.get("type") != "object":
        raise InvalidValue(f"the tool {name} has no fields; a tool's arguments are an object")
    description = with_date_hints(schema.pop("description", ""), schema)
    return FunctionSpec(name, description, {"properties": {}} | schema)

"""Schemas and tools as text in a prompt, for every backend."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from colony.llm.errors import BadAnswer
from colony.llm.request import ChatMessage, Completion, CompletionRequest, FunctionCall, FunctionSpec
from colony.llm.schema_refs import parts, without_annotations

_ANSWER = "Reply only with JSON that follows this schema:"
_CALL = 'Call one of these tools. Reply only with JSON: {"name": <tool>, "arguments": <its arguments>}'
_DATE_FORMAT_HINTS = {
    "date": "Write a date as YYYY-MM-DD.",
    "date-time": "Write a date with a time as YYYY-MM-DDThh:mm:ss.",
    "time": "Write a time as hh:mm:ss, on the 24-hour clock.",
    "duration": "Write a duration as in ISO 8601, such as P2D or PT1H30M.",
}


def with_schema_shown(request: CompletionRequest) -> CompletionRequest:
    """Append the schema to the last message, so that the lane's cached prefix stays valid."""
    if request.json_schema is None or not request.show_schema:
        return request
    shown = json.dumps(without_annotations(request.json_schema), ensure_ascii=False)
    text = with_date_hints(f"{_ANSWER} {shown}", request.json_schema)
    *earlier, last = request.messages
    if last.role == "user":
        messages = *earlier, replace(last, content=f"{last.content}\n\n{text}")
    else:
        messages = *earlier, last, ChatMessage("user", text)
    return replace(request, messages=messages, show_schema=False)


def describe_prompt_additions(request: CompletionRequest) -> str:
    """Name what was added to the prompt, for a length error: it may far exceed the caller's messages."""
    if request.json_schema is not None and request.show_schema:
        return " with its schema, which show_schema=False leaves out,"
    return " with its tools" if request.tools else ""


def with_date_hints(text: str, schema: dict[str, Any]) -> str:
    """Append how to write the schema's dates and times. A format's name is not enough for a small model.

    Without this a model may begin "20 July", be forced by the grammar to four digits, and write the year
    2007.
    """
    formats = {str(part.get("format")).removesuffix("-local") for part in parts(schema)}
    forms = [form for name, form in _DATE_FORMAT_HINTS.items() if name in formats]
    return "\n".join(filter(None, [text, *forms]))


def without_native_tools(request: CompletionRequest) -> CompletionRequest:
    """For a model that has no format for tools: put calls and results as text, and the choice as a schema.

    If the request has tools, pass its completion through `read_call`.
    """
    messages = tuple(map(as_text, request.messages))
    if not request.tools:
        return replace(request, messages=messages)
    lines = [_CALL, *(_describe(tool) for tool in request.tools)]
    # In the system message the tools come first in every turn, so the lane stays warm.
    if messages[0].role == "system":
        messages = ChatMessage("system", "\n".join([messages[0].content, "", *lines])), *messages[1:]
    else:
        messages = ChatMessage("system", "\n".join(lines)), *messages
    return replace(
        request, messages=messages, tools=(), json_schema=call_schema(request.tools), show_schema=False
    )


def read_call(done: Completion) -> Completion:
    """Read the call from an answer that follows `call_schema`."""
    if done.truncated:
        return done
    try:
        document = json.loads(done.text)
    except ValueError:
        document = None
    match document:
        case {"name": str(name), "arguments": dict(arguments)}:
            return replace(done, call=FunctionCall(name, json.dumps(arguments, ensure_ascii=False)))
    raise BadAnswer(f"the answer is no valid tool call: {done.text!r:.200}")


def call_schema(tools: Sequence[FunctionSpec]) -> dict[str, Any]:
    """Return the schema of `{"name": ..., "arguments": ...}` for any one of the tools."""
    calls = []
    definitions: dict[str, Any] = {}
    for index, tool in enumerate(tools):
        parameters = _with_own_definitions(tool.parameters, f"tool{index}_")
        definitions |= {f"tool{index}_{name}": part for name, part in parameters.pop("$defs", {}).items()}
        calls.append(
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": parameters},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
        )
    return {"anyOf": calls, **({"$defs": definitions} if definitions else {})}


def _with_own_definitions(schema: Any, prefix: str) -> Any:
    if isinstance(schema, list):
        return [_with_own_definitions(item, prefix) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.replace("#/$defs/", f"#/$defs/{prefix}", 1)
        if key == "$ref" and isinstance(value, str)
        else _with_own_definitions(value, prefix)
        for key, value in schema.items()
    }


def _describe(tool: FunctionSpec) -> str:
    entry = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return json.dumps(entry, ensure_ascii=False)


def call_text(call: FunctionCall) -> str:
    return f'{{"name": {json.dumps(call.name, ensure_ascii=False)}, "arguments": {call.arguments}}}'


def as_text(message: ChatMessage) -> ChatMessage:
    """Write a call or a result as an ordinary message."""
    if message.role == "tool":
        name = message.call.name if message.call else "the tool"
        return ChatMessage("user", f"Result of {name}:\n{message.content}")
    if message.call:
        return ChatMessage("assistant", f"{message.content}\n{call_text(message.call)}".lstrip())
    return message

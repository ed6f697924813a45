"""Convert a conversation and its tools to the OpenAI request format."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from colony.llm.answer_schema import AnswerSchema
from colony.llm.endpoint.control_tokens import escape, escape_data
from colony.llm.endpoint.dialect import ToolFormat
from colony.llm.endpoint.portable_schema import portable
from colony.llm.errors import InvalidValue, TooLong
from colony.llm.prompt_instructions import as_text, call_text
from colony.llm.request import ChatMessage, CompletionRequest, FunctionCall, FunctionSpec

MAX_PROMPT_CHARACTERS = 2**24

_NOTES = "You have thought this so far:\n{}\n\nThere is no more time to think. Give only your final answer."

Entry = dict[str, Any]


def conversation(request: CompletionRequest, tools: ToolFormat) -> dict[str, Any]:
    """Return the fields `messages` and `tools`."""
    size = sum(len(m.content) + len(m.call.arguments if m.call else "") for m in request.messages)
    if size > MAX_PROMPT_CHARACTERS:
        raise TooLong(f"the prompt has {size:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}")
    # Many templates refuse or drop a late system message, and two in a row of one role.
    entries: list[Entry] = []
    for entry in _entries(request.messages, tools):
        if entry["role"] == "system" and entries and entries[-1]["role"] != "system":
            entry["role"] = "user"
        if entries and entries[-1]["role"] == entry["role"]:
            entry["content"] = f"{entries.pop()['content']}\n\n{entry['content']}"
        entries.append(entry)
    if not request.tools:
        return {"messages": entries}
    return {"messages": entries, "tools": [_tool(tool) for tool in request.tools]}


def _entries(messages: Sequence[ChatMessage], tools: ToolFormat) -> Iterator[Entry]:
    index = 0
    while index < len(messages):
        message, *after = messages[index : index + 2]
        # Servers accept a call only together with its result.
        if message.role == "assistant" and message.call and after and after[0].role == "tool":
            yield from _call_and_result(message.content, message.call, after[0].content, index, tools)
            index += 2
        else:
            plain = as_text(message)
            yield {"role": plain.role, "content": escape(plain.content, system=plain.role == "system")}
            index += 1


def _call_and_result(
    content: str, call: FunctionCall, result: str, index: int, tools: ToolFormat
) -> Iterator[Entry]:
    try:
        # The server decodes the arguments, so a control token may hide behind JSON's own escapes.
        arguments = json.dumps(escape_data(json.loads(call.arguments)), ensure_ascii=False)
    except ValueError as error:
        raise InvalidValue(f"the arguments of a call of {call.name:.80} are not JSON: {error}") from error
    # Mistral's templates accept only ids of nine letters and digits.
    call = FunctionCall(escape(call.name), arguments, escape(call.id) or f"call{index:05}")
    if tools == "tagged":
        text = f"{escape(content)}\n<tool_call>\n{call_text(call)}\n</tool_call>"
        yield {"role": "assistant", "content": text.lstrip()}
    else:
        function = {"name": call.name, "arguments": call.arguments}
        made = {"id": call.id, "type": "function", "function": function}
        yield {"role": "assistant", "content": escape(content), "tool_calls": [made]}
    yield {"role": "tool", "content": escape(result), "tool_call_id": call.id}


def _tool(tool: FunctionSpec) -> Entry:
    function = {"name": tool.name, "description": tool.description, "parameters": portable(tool.parameters)}
    return {"type": "function", "function": escape_data(function)}


def after_thought(request: CompletionRequest, thought: str) -> CompletionRequest:
    """Ask for the answer with thinking off. The API cannot resume after a thought, so quote it."""
    notes = (ChatMessage("user", _NOTES.format(thought)),) if thought else ()
    return replace(request, messages=request.messages + notes, think=False)


def tagged_call(text: str) -> FunctionCall | None:
    """Read a call that the server left in the text."""
    _, tag, rest = text.partition("<tool_call>")
    with suppress(ValueError, RecursionError):
        match json.JSONDecoder().raw_decode((rest if tag else text).lstrip())[0]:
            case {"name": str(name), "arguments": dict(arguments)}:
                return FunctionCall(name, json.dumps(arguments, ensure_ascii=False))
    return None


def is_valid(call: FunctionCall | None, tools: Sequence[FunctionSpec]) -> bool:
    for tool in tools:
        if call and call.name == tool.name:
            with suppress(ValueError):
                AnswerSchema(tool.parameters).read(call.arguments)
                return True
    return False

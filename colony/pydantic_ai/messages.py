"""pydantic-ai's messages as a conversation for colony's models."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile

from pydantic_ai.messages import (
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from colony.llm import ChatMessage, FunctionCall, InvalidValue


def conversation(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> list[ChatMessage]:
    """Times and metadata are left out, so that an equal request replays."""
    chat: list[ChatMessage] = []
    calls: dict[str, ToolCallPart] = {}
    for message in messages:
        if isinstance(message, ModelResponse):
            calls |= {call.tool_call_id: call for call in message.tool_calls}
            chat += _from_response(message)
        else:
            chat += _from_request(message, calls)
    system = list(takewhile(lambda message: message.role == "system", chat))
    texts = [*(message.content for message in system), *_instructions(messages, parameters)]
    return ([ChatMessage("system", "\n\n".join(texts))] if texts else []) + chat[len(system) :]


def without_calls(chat: Sequence[ChatMessage]) -> Iterator[ChatMessage]:
    """For a prompt that offers no tools. A small model that sees its calls writes another as its answer."""
    for message in chat:
        if message.call is None:
            yield message
        elif message.role == "tool":
            heading = f"Result of {message.call.name} for {message.call.arguments}:"
            yield ChatMessage("user", f"{heading}\n{message.content}")


def _instructions(messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> list[str]:
    if parameters.instruction_parts is not None:
        return [part.content for part in parameters.instruction_parts]
    return [x.instructions for x in messages if isinstance(x, ModelRequest) and x.instructions][-1:]


def _from_response(response: ModelResponse) -> Iterator[ChatMessage]:
    for part in response.parts:
        if not isinstance(part, TextPart | ThinkingPart | ToolCallPart):
            raise _unsupported(part, "an earlier answer")
    if text := response.text:
        yield ChatMessage("assistant", text)


def _from_request(request: ModelRequest, calls: dict[str, ToolCallPart]) -> Iterator[ChatMessage]:
    for part in request.parts:
        if isinstance(part, SystemPromptPart):
            yield ChatMessage("system", part.content)
        elif isinstance(part, UserPromptPart):
            items = [part.content] if isinstance(part.content, str) else part.content
            yield ChatMessage("user", "\n".join(_text(x) for x in items if not isinstance(x, CachePoint)))
        elif isinstance(part, ToolReturnPart):
            if part.files:
                raise _unsupported(part.files[0], f"the result of the tool {part.tool_name}")
            # A message holds one call, so each of several parallel ones is put before its result.
            made = calls.get(part.tool_call_id)
            arguments = json.dumps(made.args_as_dict() if made else {}, ensure_ascii=False)
            call = FunctionCall(part.tool_name, arguments, part.tool_call_id)
            yield ChatMessage("assistant", "", call)
            yield ChatMessage("tool", part.model_response_str(), call)
        else:
            raise _unsupported(part, "a request")


def _text(item: UserContent) -> str:
    if not isinstance(item, str | TextContent):
        raise _unsupported(item, "a prompt")
    return item if isinstance(item, str) else item.content


def _unsupported(part: object, place: str) -> InvalidValue:
    return InvalidValue(
        f"{place} holds a {type(part).__name__}, and colony's models take only text and tool calls"
    )

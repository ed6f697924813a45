"""The fields of a chat request, and what has been learned about the ones that a server supports.

Servers use different names for the same setting. All names are sent, since most servers ignore unknown
fields. A field that is rejected is left out from then on.
"""

import re
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any, Literal

from colony.llm.endpoint.portable_schema import portable
from colony.llm.request import CompletionRequest

TOP_LOG_PROBABILITIES = 20  # The most that OpenAI's API allows.
_MAX_STOPS = 4  # Likewise. The reader applies them all.
_MARKER_TOKENS = 16  # For what opens and closes a thought.

# Optional fields. Without them a call may be slower or report less, but gives the same kind of answer.
_OPTIONAL_FIELDS = {
    "chat_template_kwargs",
    "parallel_tool_calls",
    "reasoning_effort",
    "stop",
    "stream_options",
    "thinking_budget_tokens",
    "thinking_token_budget",
    "timings_per_token",
    "tool_choice",
}
_PENALTY = {"repeat_penalty", "repetition_penalty"}
_NO_EFFORT = "reasoning_effort=none"
_ABOUT_A_FIELD = re.compile(r"unknown|unrecogni|unexpected|unsupported|extra |additional|field|param", re.I)

ToolFormat = Literal["native", "tagged", "text"]
"""In the API's fields, as `<tool_call>` in the text, or by a prompt and a schema."""


@dataclass
class Dialect:
    refused: set[str] = field(default_factory=set)
    tools: ToolFormat | None = None
    """None until the server has been asked."""
    thinks_unasked: bool = False
    opens_thought: bool = False
    """Whether the template opens a thought that the server leaves in the text."""
    token_counts: dict[str, int] = field(default_factory=dict)
    """A cache of the token counts that scoring has requested."""

    def fields(
        self, model: str, request: CompletionRequest, thought_budget: int, refused: Set[str]
    ) -> dict[str, Any]:
        """Return all fields but the messages and tools. `thought_budget` is in tokens."""
        limit = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        fields: dict[str, Any] = {
            limit: server_tokens(request, thought_budget),
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": request.temperature,
            "top_k": request.top_k,
            "top_p": request.top_p,
            "min_p": request.min_p,
            "presence_penalty": request.presence_penalty,
            "frequency_penalty": request.frequency_penalty,
            **dict.fromkeys(sorted(_PENALTY), request.repeat_penalty),
            "chat_template_kwargs": dict.fromkeys(("enable_thinking", "thinking"), bool(request.think)),
        }
        if not request.think:
            # gpt-oss cannot turn thinking off, and treats "none" as its default effort.
            least = "low" if _NO_EFFORT in refused or "gpt-oss" in model.lower() else "none"
            fields |= {"reasoning_effort": least, "thinking_budget_tokens": 0}
            # vLLM refuses this unless it was started with a reasoning parser.
            fields["thinking_token_budget"] = 0 if thought_budget else None
        if thought_budget:
            fields["timings_per_token"] = True  # The reader may disconnect before the usage arrives.
        elif request.stop:  # A server would stop in the thought too.
            fields["stop"] = request.stop[:_MAX_STOPS]
        if request.seed is not None:
            fields["seed"] = request.seed % 2**31  # Servers differ in the largest seed that they accept.
        if request.json_schema is not None:
            schema = {"name": "answer", "schema": portable(request.json_schema)}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.options:
            fields |= {"logprobs": True, "top_logprobs": TOP_LOG_PROBABILITIES}
        if request.tools:
            fields |= {"tool_choice": "required", "parallel_tool_calls": False}
        return {name: value for name, value in fields.items() if value is not None and name not in refused}


def server_tokens(request: CompletionRequest, thought_budget: int) -> int:
    """A server has one limit for the thought and the answer together."""
    return request.max_tokens + (thought_budget and thought_budget + _MARKER_TOKENS)


def fields_to_drop(server_message: str, body: dict[str, Any]) -> set[str]:
    """Return the fields to drop after a rejected request. The caller's settings are never dropped."""
    optional = body.keys() & _OPTIONAL_FIELDS
    if body.keys() >= _PENALTY:
        optional |= _PENALTY
    if "max_tokens" in body and "max_completion_tokens" in server_message:
        optional.add("max_tokens")
    # Use the first field that is named: the error may go on to quote the whole request.
    named = next((word for word in re.findall(r"\w+", server_message) if word in optional), None)
    if named is None and "reasoning_effort" in body and re.search("think|reasoning", server_message):
        named = "reasoning_effort"
    if named == "reasoning_effort" and body[named] == "none":
        return {_NO_EFFORT}
    if named:
        return {named}
    has_tools = "tools" in body or any(message["role"] == "tool" for message in body["messages"])
    if has_tools and "tool" in server_message.lower():
        return {"tools"}
    return body.keys() & _OPTIONAL_FIELDS if _ABOUT_A_FIELD.search(server_message) else set()


def tool_format(properties: Any) -> ToolFormat:
    """llama-server accepts tools for any model, and drops what the model's template does not support."""
    match properties:
        case {"chat_template_caps": {"supports_tools": False}}:
            return "text"
        case {"chat_template_caps": {"supports_tool_calls": False}}:
            return "tagged" if "<tool_call>" in str(properties.get("chat_template")) else "text"
    return "native"

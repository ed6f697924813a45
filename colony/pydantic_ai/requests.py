"""Translate a pydantic-ai model request into calls of a colony model.

A call that offers tools always ends in one of them. So where the agent may also answer, the answer is a tool.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings, ToolOrOutput
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from colony.llm import BadAnswer, InvalidValue, Model
from colony.llm.model import complete
from colony.llm.prompt_instructions import with_date_hints
from colony.llm.request import MAX_TOOLS, Completion, CompletionRequest, FunctionSpec, OnText
from colony.pydantic_ai.messages import conversation, without_calls
from colony.values import fingerprint

FINAL_ANSWER = "final_answer"

_SHARED_SETTINGS = (
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "presence_penalty",
    "frequency_penalty",
)
_THINK_TOKENS = {"minimal": 128, "low": 256, "medium": True, "high": 2048, "xhigh": 4096, "max": 8192}
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


class Exchange:
    """Raises `InvalidValue` for a request that no colony model can take."""

    def __init__(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        defaults: Mapping[str, Any],
    ) -> None:
        given: Mapping[str, Any] = settings
        options = {**defaults, **{name: given[name] for name in _SHARED_SETTINGS if name in given}}
        if isinstance(level := parameters.thinking, str) and level not in _THINK_TOKENS:
            raise InvalidValue(f"thinking is {level!r:.80}; it must be one of {', '.join(_THINK_TOKENS)}")
        if level is not None:
            options["think"] = _THINK_TOKENS[level] if isinstance(level, str) else level
        self._tools, self._may_answer = _offered(settings, parameters)
        self.parameters, self._output = parameters, parameters.output_object
        self._stops = tuple(settings.get("stop_sequences") or ())
        self._request = CompletionRequest(
            tuple(conversation(messages, parameters)),
            show_schema=parameters.output_mode != "prompted",
            **options,
        )

    async def respond(self, model: Model, on_text: OnText | None = None) -> ModelResponse:
        """`on_text` gets the pieces of an answer that is written as text, and never of a tool call."""
        if not self._tools:
            done = await complete(model, self._for_answer(), on_text)
            return _response([done], self._text(done))
        streams = on_text is not None and self._output is None
        tools = (*self._tools, *([self._final_answer(streams)] if self._may_answer else []))
        done = await complete(model, replace(self._request, tools=tools))
        if done.truncated:
            raise self._cut_off("tool call")
        if done.call is None:  # An endpoint may not force its model to call a tool.
            return _response([done], self._text(done))
        if not (self._may_answer and done.call.name == FINAL_ANSWER):
            # Not random: the id is in the next prompt, which has to be the same on every attempt.
            call_id = done.call.id or f"call_{fingerprint((self._request.messages, done.call)).hex()[:16]}"
            return _response([done], ToolCallPart(done.call.name, done.call.arguments, call_id))
        if not streams:
            return _response([done], TextPart(self._answer_from_arguments(done.call.arguments)))
        # A prompt without the tools begins differently, and would make their lane cold.
        lane = self._request.lane and f"{self._request.lane}/text"
        written = await complete(model, replace(self._for_answer(), lane=lane), on_text)
        return _response([done, written], self._text(written))

    def _for_answer(self) -> CompletionRequest:
        request = replace(self._request, messages=tuple(without_calls(self._request.messages)))
        if self._output is None:
            return replace(request, stop=self._stops)
        return replace(request, json_schema=self._output.json_schema)

    def _final_answer(self, streams: bool) -> FunctionSpec:
        if self._output is not None:
            described = f"Give your final answer. {self._output.description or ''}".strip()
            return _spec(FINAL_ANSWER, described, self._output.json_schema)
        if streams:
            return FunctionSpec(FINAL_ANSWER, "Call this when you are ready to answer.", _NO_ARGUMENTS)
        return FunctionSpec(FINAL_ANSWER, "Give your final answer.", _TEXT)

    def _answer_from_arguments(self, arguments: str) -> str:
        if self._output is not None:
            return arguments
        try:
            text: str = json.loads(arguments)["text"]
            return text[: min((text.index(stop) for stop in self._stops if stop in text), default=len(text))]
        except (ValueError, LookupError, TypeError):
            raise BadAnswer(f"the call of {FINAL_ANSWER} has no text: {arguments!r:.200}") from None

    def _text(self, done: Completion) -> TextPart:
        if done.truncated and self._output is not None:
            raise self._cut_off("answer")
        return TextPart(done.text)

    def _cut_off(self, what: str) -> BadAnswer:
        return BadAnswer(f"the {what} was cut off at {self._request.max_tokens} tokens; raise max_tokens")


def _offered(settings: ModelSettings, parameters: ModelRequestParameters) -> tuple[list[FunctionSpec], bool]:
    """Return the tools that `tool_choice` leaves, and whether the model may answer in place of a call."""
    functions, choice = parameters.declared_function_tools, settings.get("tool_choice")
    forced = choice == "required" or isinstance(choice, list)
    if choice == "none":
        functions = []
    elif isinstance(choice, list | ToolOrOutput):
        functions = list(_named(choice if isinstance(choice, list) else choice.function_tools, functions))
    tools = functions if forced else [*functions, *parameters.output_tools]
    may_answer = parameters.allow_text_output and not forced
    if forced and not tools:
        raise InvalidValue("tool_choice demands a call, and there is no function tool")
    if may_answer and any(tool.name == FINAL_ANSWER for tool in tools):
        raise InvalidValue(f"a tool is named {FINAL_ANSWER}, which is how the model answers; rename it")
    if len(tools) >= MAX_TOOLS:
        raise InvalidValue(f"there are {len(tools)} tools, and the limit is {MAX_TOOLS - 1}")
    return [_spec(x.name, x.description or "", x.parameters_json_schema) for x in tools], may_answer


def _named(names: Sequence[str], tools: Sequence[ToolDefinition]) -> Iterator[ToolDefinition]:
    by_name = {tool.name: tool for tool in tools}
    for name in names:
        if name not in by_name:
            raise InvalidValue(f"tool_choice names {name!r:.80}, which is none of {', '.join(by_name)}")
        yield by_name[name]


def _spec(name: str, description: str, schema: dict[str, Any]) -> FunctionSpec:
    schema = dict(schema)
    if reference := schema.pop("$ref", None):  # A recursive model's schema is only a `$ref` at the top.
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    return FunctionSpec(name, with_date_hints(description, schema), {"properties": {}} | schema)


def _response(calls: list[Completion], part: TextPart | ToolCallPart) -> ModelResponse:
    thoughts = [ThinkingPart(done.reasoning) for done in calls if done.reasoning]
    usage = RequestUsage(
        input_tokens=sum(done.usage.prompt_tokens for done in calls),
        cache_read_tokens=sum(done.usage.reused_tokens for done in calls),
        output_tokens=sum(done.usage.output_tokens for done in calls),
        output_reasoning_tokens=sum(done.usage.reasoning_tokens for done in calls),
    )
    if isinstance(part, ToolCallPart):
        return ModelResponse([*thoughts, part], usage=usage, finish_reason="tool_call")
    texts = [part] if part.content else []
    return ModelResponse(
        [*thoughts, *texts], usage=usage, finish_reason="length" if calls[-1].truncated else "stop"
    )

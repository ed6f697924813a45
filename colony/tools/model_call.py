"""Make one model call of a tool loop, and parse and validate the reply.

The result is recorded as a step, including whether it is valid and whether it needs approval. So a later
attempt takes the same path even if a validator, a limit or the time has changed.
"""

import json
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from colony.llm.errors import BadAnswer, InvalidValue
from colony.llm.model import GenerationOptions, complete
from colony.llm.request import ChatMessage, Completion, CompletionRequest, FunctionCall, FunctionSpec, Reply
from colony.llm.spec import ModelSpec
from colony.runtime.context import Context
from colony.tools.approval import is_needed
from colony.tools.parameters import of_answer
from colony.tools.tool import Tool, as_json, clip, spec_of

Chooser = Callable[[Sequence[ChatMessage], Sequence[Tool]], Awaitable[Reply[FunctionCall | str]]]

FINAL_ANSWER = "final_answer"

_MAX_ERROR_BYTES = 600
_BYTES_PER_TOKEN = 3
_NO_MORE_TOOLS = "You may call no more tools. Give your answer now, and say what you could not do."
_IN_PLAIN_WORDS = "Now write your answer to the user, in plain words."


class ModelChoice(Struct, frozen=True):
    kind: Literal["tool", "answer", "ready", "invalid"]
    """With `ready` the model has ended its use of tools, and the next call writes the text."""
    tokens: int
    call: FunctionCall | None = None
    text: str = ""
    """A tool's checked arguments as JSON, an answer in plain text, or why the choice is invalid."""
    needs_approval: bool = False
    cut_short: bool = False


class AnswerTool:
    """The tool with which the model gives its answer."""

    def __init__(self, answer: Any, *, stream: bool) -> None:
        if not isinstance(answer, Hashable) or isinstance(answer, str):
            raise TypeError(f"the answer is {answer!r:.80}; pass a type, such as str or a pydantic model")
        name, parameters = of_answer(answer)
        self.is_text, self.read = answer is str, parameters.read
        self.is_streamed = stream
        if stream and not self.is_text:
            raise TypeError(f"stream=True needs an answer in text, not {answer!r:.80}")
        if stream:
            no_arguments = {"type": "object", "properties": {}}
            self.spec = FunctionSpec(FINAL_ANSWER, "Call this when you are ready to answer.", no_arguments)
        else:
            described = f"Give your final answer. {parameters.spec.description}".strip()
            self.spec = FunctionSpec(name or FINAL_ANSWER, described, parameters.spec.parameters)


class ModelCaller:
    def __init__(
        self,
        ctx: Context[Any],
        model: ModelSpec | Chooser,
        tools: Mapping[str, Tool],
        answer_tool: AnswerTool,
        generation: GenerationOptions,
    ) -> None:
        self._ctx, self._model, self._tools, self._answer_tool = ctx, model, tools, answer_tool
        options: dict[str, Any] = {"trim": True, **generation}
        self._request = CompletionRequest((ChatMessage("user", ""),), **options)
        self.streamed = False
        """Whether this attempt has sent the answer's pieces."""

    async def choose(self, messages: Sequence[ChatMessage], *, last: bool) -> ModelChoice:
        """On the last call the model is offered only its answer."""
        if last and self._answer_tool.is_streamed:
            return await self.write(messages, last=True)
        tools = {} if last else self._tools
        specs = (*map(spec_of, tools.values()), self._answer_tool.spec)
        request = replace(self._request, messages=self._prompt(messages, last), tools=specs)
        try:
            done = await self._complete(request, list(tools.values()))
        except (BadAnswer, UnicodeEncodeError) as error:  # The latter: the call cannot be recorded.
            return _invalid(_estimate_tokens(request), None, str(error))
        choice = await self._parse(done, tools, _tokens_used(request, done))
        return replace(choice, cut_short=last and bool(self._tools))

    async def write(self, messages: Sequence[ChatMessage], *, last: bool = False) -> ModelChoice:
        """Have the answer written as plain text, and stream it."""
        # A prompt without the tools begins differently, and would make their lane cold.
        lane = self._request.lane and f"{self._request.lane}/text"
        prompt = self._prompt(messages, last)
        if any(message.call for message in prompt):  # Else a small model writes another call, as text.
            prompt = tuple(with_notes(prompt, [_IN_PLAIN_WORDS]))
        request = replace(self._request, messages=prompt, lane=lane)
        try:
            done = await self._complete(request, [])
        except BadAnswer as error:
            return _invalid(_estimate_tokens(request), None, str(error))
        if not done.text.strip():
            return _invalid(_tokens_used(request, done), None, "the answer is empty")
        cut_short = done.truncated or (last and bool(self._tools))
        return ModelChoice(
            "answer", _tokens_used(request, done), text=_storable(done.text), cut_short=cut_short
        )

    def _prompt(self, messages: Sequence[ChatMessage], last: bool) -> tuple[ChatMessage, ...]:
        return tuple(with_notes(messages, [_NO_MORE_TOOLS] if last and self._tools else []))

    async def _complete(self, request: CompletionRequest, tools: Sequence[Tool]) -> Completion:
        if isinstance(self._model, ModelSpec):
            return await complete(
                self._ctx.model(self._model), request, None if request.tools else self._send
            )
        reply = await self._model(request.messages, tools)
        call, text = (None, reply.value) if isinstance(reply.value, str) else (reply.value, "")
        return Completion(text, truncated=reply.truncated, usage=reply.usage, call=call)

    def _send(self, piece: str) -> None:
        self.streamed = True
        self._ctx.stream(piece)

    async def _parse(self, done: Completion, tools: Mapping[str, Tool], tokens: int) -> ModelChoice:
        call = done.call and replace(done.call, arguments=_storable(done.call.arguments))
        answer_tool = self._answer_tool
        if done.truncated:
            return _invalid(tokens, None, f"it was cut off at {self._request.max_tokens} tokens; be briefer")
        if call is None and answer_tool.is_text and done.text.strip():
            return ModelChoice("answer", tokens, text=_storable(done.text))
        if call is None or not (call.name in tools or call.name == answer_tool.spec.name):
            return _invalid(
                tokens, None, f"you must call one of {', '.join([*tools, answer_tool.spec.name])}"
            )
        tool = tools.get(call.name)
        if tool is None and answer_tool.is_streamed:
            return ModelChoice("ready", tokens)
        try:
            given = (tool or answer_tool).read(call.arguments)
            checked = as_json(given) if tool else ""
        except InvalidValue:  # The schema is invalid, which the model cannot fix.
            raise
        except ValueError as error:
            return _invalid(tokens, call if _is_object(call.arguments) else None, str(error))
        if tool is None:
            return ModelChoice("answer", tokens, call)
        return ModelChoice("tool", tokens, call, checked, await is_needed(tool.approval, given))


def with_notes(messages: Sequence[ChatMessage], notes: Sequence[str]) -> list[ChatMessage]:
    """Append notes to the last message. As a new message, `trim` would keep them and drop the question."""
    return [*messages[:-1], replace(messages[-1], content="\n\n".join([messages[-1].content, *notes]))]


def _storable(text: str) -> str:
    """Replace lone surrogates, which JSON escapes allow and UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def _invalid(tokens: int, call: FunctionCall | None, why: str) -> ModelChoice:
    return ModelChoice("invalid", tokens, call, clip(why, _MAX_ERROR_BYTES))


def _is_object(arguments: str) -> bool:
    """Backends reject a conversation in which a call's arguments are not a JSON object."""
    try:
        return isinstance(json.loads(arguments), dict)
    except (RecursionError, ValueError):
        return False


def _tokens_used(request: CompletionRequest, done: Completion) -> int:
    return done.usage.prompt_tokens + done.usage.output_tokens or _estimate_tokens(request)


def _estimate_tokens(request: CompletionRequest) -> int:
    """Estimate the tokens of a call with unknown usage, so that it still counts against the budget."""
    prompt = sum(len(message.content.encode(errors="replace")) for message in request.messages)
    return prompt // _BYTES_PER_TOKEN + request.max_tokens

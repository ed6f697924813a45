"""`Model`: the chat, stream, answer, call_tool, score and embed calls, for any backend."""

from __future__ import annotations

import math
from array import array
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

import anyio

from colony.llm.answer_schema import AnswerSchema
from colony.llm.background_task import background_task
from colony.llm.errors import BadAnswer, InvalidValue, ModelError
from colony.llm.request import (
    ChatMessage,
    Completion,
    CompletionRequest,
    ModelBackend,
    OnText,
    Priority,
    Reply,
    T,
    Usage,
)
from colony.llm.spec import Footprint
from colony.llm.tools import PydanticTools, ToolCall

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic._internal._model_construction import ModelMetaclass
    from typing_extensions import TypeForm

SchemaT = TypeVar("SchemaT", bound="BaseModel")


class QueueOptions(TypedDict, total=False):
    priority: Priority
    trim: bool
    """Leave the oldest turns out of a prompt that is too long, instead of raising."""


class LaneOptions(QueueOptions, total=False):
    lane: str | None
    """The name of a conversation whose KV cache is kept. Calls with the same name run one at a time."""
    think: bool | int
    """Let the model think before it answers: True, or the most tokens that the thought may take."""


class GenerationOptions(LaneOptions, total=False):
    max_tokens: int
    temperature: float | None
    seed: int | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None


class TextOptions(GenerationOptions, total=False):
    stop: Sequence[str]
    """The text ends before the first of these."""


class AnswerOptions(GenerationOptions, total=False):
    show_schema: bool
    """False keeps the schema out of a prompt that describes the answer itself."""


class Model:
    """A loaded model. Calls made at the same time are decoded together.

    Calls that name the same `lane` reuse its KV cache. A cancelled call stops at the next decoding step.
    """

    def __init__(self, backend: ModelBackend) -> None:
        self._backend = backend

    async def footprint(self) -> Footprint:
        """Return what llama.cpp allocated. An endpoint takes no memory here, and reports none."""
        return await self._backend.footprint()

    async def chat(self, messages: Sequence[ChatMessage], **kwargs: Unpack[TextOptions]) -> Reply[str]:
        """Continue the conversation in free text, for at most `max_tokens`."""
        return await self._call(_text_request(messages, kwargs), _text)

    @asynccontextmanager
    async def stream(
        self, messages: Sequence[ChatMessage], **kwargs: Unpack[TextOptions]
    ) -> AsyncIterator[TextStream]:
        """Like `chat`, but stream the text as it is generated. Leaving the block cancels the call."""
        stream = TextStream(self, _text_request(messages, kwargs))
        with stream._send, stream._receive:
            async with background_task(stream._produce):
                yield stream

    @overload
    async def answer(
        self, messages: Sequence[ChatMessage], schema: type[SchemaT], **kwargs: Unpack[AnswerOptions]
    ) -> Reply[SchemaT]: ...

    @overload
    async def answer(
        self, messages: Sequence[ChatMessage], schema: Mapping[str, Any], **kwargs: Unpack[AnswerOptions]
    ) -> Reply[Any]: ...

    async def answer(
        self,
        messages: Sequence[ChatMessage],
        schema: type[BaseModel] | Mapping[str, Any],
        **kwargs: Unpack[AnswerOptions],
    ) -> Reply[Any]:
        """Answer with an instance of a pydantic model, or with plain data that follows a JSON Schema."""
        expected = AnswerSchema(schema)
        request = CompletionRequest(tuple(messages), json_schema=expected.json_schema, **kwargs)
        return await self._structured_call(request, expected.name, lambda done: expected.read(done.text))

    @overload
    async def call_tool(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[type[SchemaT]],
        **kwargs: Unpack[GenerationOptions],
    ) -> Reply[ToolCall[SchemaT]]: ...

    # mypy infers a list of several pydantic classes as a list of their metaclass.
    @overload
    async def call_tool(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ModelMetaclass],
        **kwargs: Unpack[GenerationOptions],
    ) -> Reply[ToolCall[BaseModel]]: ...

    @overload
    async def call_tool(
        self, messages: Sequence[ChatMessage], tools: TypeForm[SchemaT], **kwargs: Unpack[GenerationOptions]
    ) -> Reply[ToolCall[SchemaT]]: ...

    async def call_tool(
        self, messages: Sequence[ChatMessage], tools: object, **kwargs: Unpack[GenerationOptions]
    ) -> Reply[ToolCall[Any]]:
        """Choose one tool and fill in its arguments. Running it is up to the caller.

        A tool is a pydantic model: its name, docstring and fields are what the language model is told.
        Pass a list of them, or their union. With a union, a type checker knows the type of the chosen tool.
        """
        toolbox = PydanticTools(tools)
        request = CompletionRequest(tuple(messages), tools=toolbox.specs(), **kwargs)
        return await self._structured_call(request, "tool call", lambda done: toolbox.read(done.call))

    async def score(
        self, messages: Sequence[ChatMessage], options: Sequence[str], **kwargs: Unpack[LaneOptions]
    ) -> Reply[dict[str, float]]:
        """Return the log-probability that the answer starts with each option."""
        if not options:
            raise InvalidValue("there are no options to score")
        request = CompletionRequest(tuple(messages), options=_strings("options", options), **kwargs)
        return await self._call(request, lambda done: dict(zip(options, done.log_probabilities, strict=True)))

    async def embed(self, texts: Sequence[str], **kwargs: Unpack[QueueOptions]) -> Reply[list[list[float]]]:
        """Return a unit-length vector for each text, so that a dot product is their cosine similarity.

        With `trim=True`, a text that is too long for a lane is truncated.
        """
        if not (texts := _strings("texts", texts)):
            return Reply([], Usage())
        return await self._call(CompletionRequest((), texts=texts, **kwargs), _vectors)

    async def _structured_call(
        self, request: CompletionRequest, what: str, read: Callable[[Completion], T]
    ) -> Reply[T]:
        def checked(done: Completion) -> T:
            if done.truncated:
                raise BadAnswer(f"the {what} was cut off at {request.max_tokens} tokens; raise max_tokens")
            try:
                return read(done)
            except ValueError as error:
                raise BadAnswer(f"the answer is no valid {what}: {error}") from error

        return await self._call(request, checked)

    async def _call(
        self, request: CompletionRequest, read: Callable[[Completion], T], on_text: OnText | None = None
    ) -> Reply[T]:
        """Every call goes through here. It counts as failed if `read` raises."""
        return to_reply(await self._backend.complete(request, on_text), read)


async def complete(model: Model, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
    """Make a call and leave validation to the caller, so an invalid answer keeps its text and usage."""
    return (await model._call(request, lambda done: done, on_text)).value


def to_reply(done: Completion, read: Callable[[Completion], T]) -> Reply[T]:
    return Reply(read(done), done.usage, done.reasoning, done.truncated)


def _strings(name: str, values: Sequence[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise InvalidValue(f"{name} is a single str, {values!r:.80}; pass a list of them")
    return tuple(values)


def _text_request(messages: Sequence[ChatMessage], kwargs: TextOptions) -> CompletionRequest:
    options: dict[str, Any] = {**kwargs, "stop": _strings("stop", kwargs.get("stop", ()))}
    return CompletionRequest(tuple(messages), **options)


def _text(done: Completion) -> str:
    # A truncated reply is returned with `truncated` set, unless the thought used up all its tokens.
    if done.text.strip() or (done.truncated and not done.reasoning):
        return done.text
    if done.truncated:
        raise BadAnswer("the model thought, and had no tokens left for an answer; raise max_tokens")
    raise BadAnswer(f"the model's answer is empty{', after its thought' if done.reasoning else ''}")


def _vectors(done: Completion) -> list[list[float]]:
    return [array("f", vector).tolist() for vector in done.vectors]


class TextStream:
    """The pieces of a reply, for `async for`. They are buffered, so a slow reader does not block a lane."""

    def __init__(self, model: Model, request: CompletionRequest) -> None:
        self.reply: Reply[str] | None = None
        """Set once the reply is complete."""
        self._model = model
        self._request = request
        self._failure: ModelError | None = None
        # The request's max_tokens bounds the buffer.
        self._send, self._receive = anyio.create_memory_object_stream[str](math.inf)

    @property
    def usage(self) -> Usage | None:
        return None if self.reply is None else self.reply.usage

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        try:
            return await self._receive.receive()
        except anyio.EndOfStream:
            pass
        raise self._failure or StopAsyncIteration

    async def _produce(self) -> None:
        with self._send:
            try:
                self.reply = await self._model._call(self._request, _text, self._send.send_nowait)
            except ModelError as error:
                self._failure = error

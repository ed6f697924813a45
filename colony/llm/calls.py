"""The calls that a model takes, whatever runs behind it."""

from __future__ import annotations

import math
from array import array
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

import anyio

from colony.llm.background_task import background_task
from colony.llm.errors import BadAnswer, InvalidValue, ModelError
from colony.llm.request import Backend, ChatMessage, Completion, OnText, Priority, Reply, Request, T, Usage
from colony.llm.schemas import AnswerSchema
from colony.llm.spec import Footprint
from colony.llm.tools import Toolbox, ToolCall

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
    """The name of a conversation to keep warm. Calls with the same name take turns."""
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

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def footprint(self) -> Footprint:
        """Return what llama.cpp allocated. An endpoint takes no memory here, and reports none."""
        return await self._backend.footprint()

    async def chat(self, messages: Sequence[ChatMessage], **how: Unpack[TextOptions]) -> Reply[str]:
        """Continue the conversation in free text, for at most `max_tokens`."""
        return await self._call(_text_request(messages, how), _text)

    @asynccontextmanager
    async def stream(
        self, messages: Sequence[ChatMessage], **how: Unpack[TextOptions]
    ) -> AsyncIterator[TextStream]:
        """Like `chat`, but give the text as it is written. Leaving the block cancels what is left."""
        stream = TextStream(self, _text_request(messages, how))
        with stream._send, stream._receive:
            async with background_task(stream._fill):
                yield stream

    @overload
    async def answer(
        self, messages: Sequence[ChatMessage], schema: type[SchemaT], **how: Unpack[AnswerOptions]
    ) -> Reply[SchemaT]: ...

    @overload
    async def answer(
        self, messages: Sequence[ChatMessage], schema: Mapping[str, Any], **how: Unpack[AnswerOptions]
    ) -> Reply[Any]: ...

    async def answer(
        self,
        messages: Sequence[ChatMessage],
        schema: type[BaseModel] | Mapping[str, Any],
        **how: Unpack[AnswerOptions],
    ) -> Reply[Any]:
        """Answer with an instance of a pydantic model, or with plain data that follows a JSON Schema."""
        expected = AnswerSchema(schema)
        request = Request(tuple(messages), json_schema=expected.json_schema, **how)
        return await self._document(request, expected.name, lambda done: expected.read(done.text))

    @overload
    async def call_tool(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[type[SchemaT]],
        **how: Unpack[GenerationOptions],
    ) -> Reply[ToolCall[SchemaT]]: ...

    # mypy takes a list of several pydantic classes for a list of their metaclass.
    @overload
    async def call_tool(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ModelMetaclass],
        **how: Unpack[GenerationOptions],
    ) -> Reply[ToolCall[BaseModel]]: ...

    @overload
    async def call_tool(
        self, messages: Sequence[ChatMessage], tools: TypeForm[SchemaT], **how: Unpack[GenerationOptions]
    ) -> Reply[ToolCall[SchemaT]]: ...

    async def call_tool(
        self, messages: Sequence[ChatMessage], tools: object, **how: Unpack[GenerationOptions]
    ) -> Reply[ToolCall[Any]]:
        """Choose one tool and fill in its arguments. Running it is up to the caller.

        A tool is a pydantic model: its name, docstring and fields are what the language model is told.
        Pass a list of them, or their union, which a type checker then knows the chosen tool to be.
        """
        toolbox = Toolbox(tools)
        request = Request(tuple(messages), tools=toolbox.specs(), **how)
        return await self._document(request, "tool call", lambda done: toolbox.read(done.call))

    async def score(
        self, messages: Sequence[ChatMessage], options: Sequence[str], **how: Unpack[LaneOptions]
    ) -> Reply[dict[str, float]]:
        """Give the log-probability that the answer starts with each option."""
        if not options:
            raise InvalidValue("there are no options to score")
        request = Request(tuple(messages), options=_strings("options", options), **how)
        return await self._call(request, lambda done: dict(zip(options, done.log_probabilities, strict=True)))

    async def embed(self, texts: Sequence[str], **how: Unpack[QueueOptions]) -> Reply[list[list[float]]]:
        """Give a vector of length 1 for each text, so that a dot product is their cosine similarity.

        With `trim=True` a text that is too long for a lane loses its end.
        """
        if not (texts := _strings("texts", texts)):
            return Reply([], Usage())
        return await self._call(Request((), texts=texts, **how), _vectors)

    async def _document(self, request: Request, what: str, read: Callable[[Completion], T]) -> Reply[T]:
        def checked(done: Completion) -> T:
            if done.truncated:
                raise BadAnswer(f"the {what} was cut off at {request.max_tokens} tokens; raise max_tokens")
            try:
                return read(done)
            except ValueError as error:
                raise BadAnswer(f"the answer is no valid {what}: {error}") from error

        return await self._call(request, checked)

    async def _call(
        self, request: Request, read: Callable[[Completion], T], on_text: OnText | None = None
    ) -> Reply[T]:
        """Every call comes this way. It has failed if `read` raises."""
        return to_reply(await self._backend.complete(request, on_text), read)


async def complete(model: Model, request: Request, on_text: OnText | None = None) -> Completion:
    """Make a call whose answer the caller checks, so that an invalid one still has its text and its usage."""
    return (await model._call(request, lambda done: done, on_text)).value


def to_reply(done: Completion, read: Callable[[Completion], T]) -> Reply[T]:
    return Reply(read(done), done.usage, done.reasoning, done.truncated)


def _strings(name: str, values: Sequence[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise InvalidValue(f"{name} is the one str {values!r:.80}; pass a list of them")
    return tuple(values)


def _text_request(messages: Sequence[ChatMessage], how: TextOptions) -> Request:
    options: dict[str, Any] = {**how, "stop": _strings("stop", how.get("stop", ()))}
    return Request(tuple(messages), **options)


def _text(done: Completion) -> str:
    # A reply that is cut off says so itself, unless thought took its place.
    if done.text.strip() or (done.truncated and not done.reasoning):
        return done.text
    if done.truncated:
        raise BadAnswer("the model thought, and had no tokens left for an answer; raise max_tokens")
    raise BadAnswer(f"the model's answer is empty{', after its thought' if done.reasoning else ''}")


def _vectors(done: Completion) -> list[list[float]]:
    return [array("f", vector).tolist() for vector in done.vectors]


class TextStream:
    """The pieces of a reply, for `async for`. A slow reader holds up no lane: the pieces wait for it."""

    def __init__(self, model: Model, request: Request) -> None:
        self.reply: Reply[str] | None = None
        """Set once the reply is whole."""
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

    async def _fill(self) -> None:
        with self._send:
            try:
                self.reply = await self._model._call(self._request, _text, self._send.send_nowait)
            except ModelError as error:
                self._failure = error

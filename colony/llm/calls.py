"""The calls that a model takes, whatever runs behind it."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self, TypedDict, TypeVar, Unpack

import anyio
from msgspec.structs import replace

from colony.llm.beside import beside
from colony.llm.model import (
    Backend,
    BadAnswer,
    ChatMessage,
    Completion,
    Footprint,
    InvalidValue,
    ModelError,
    OnText,
    Priority,
    Reply,
    Request,
    T,
    Usage,
)
from colony.llm.tools import Toolbox, ToolCall

if TYPE_CHECKING:
    from pydantic import BaseModel

SchemaT = TypeVar("SchemaT", bound="BaseModel")


class Placing(TypedDict, total=False):
    lane: str | None
    """The name of a conversation to keep warm. Calls with the same name take turns."""
    priority: Priority
    trim: bool
    """Leave the oldest turns out of a prompt that is too long, instead of raising."""


class Writing(Placing, total=False):
    max_tokens: int
    temperature: float
    seed: int | None


class Model:
    """A loaded model. Calls made at the same time are decoded together.

    Calls that name the same `lane` reuse its KV cache. A cancelled call stops at the next decoding step.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def footprint(self) -> Footprint:
        """Return what llama.cpp allocated. An endpoint takes no memory here, and reports none."""
        return await self._backend.footprint()

    async def chat(self, messages: Sequence[ChatMessage], **how: Unpack[Writing]) -> Reply[str]:
        """Continue the conversation in free text, for at most `max_tokens`."""
        return await self._call(Request(tuple(messages), **how), _text)

    @asynccontextmanager
    async def stream(
        self, messages: Sequence[ChatMessage], **how: Unpack[Writing]
    ) -> AsyncIterator[TextStream]:
        """Like `chat`, but give the text as it is written. Leaving the block cancels what is left."""
        stream = TextStream(self, Request(tuple(messages), **how))
        with stream._send, stream._receive:
            async with beside(stream._fill):
                yield stream

    async def answer(
        self, messages: Sequence[ChatMessage], schema: type[SchemaT], **how: Unpack[Writing]
    ) -> Reply[SchemaT]:
        """Answer with an instance of a pydantic model, or raise `ModelError`."""
        request = Request(tuple(messages), json_schema=schema.model_json_schema(), **how)
        return await self._document(request, schema.__name__, schema.model_validate_json)

    async def call_tool(
        self, messages: Sequence[ChatMessage], tools: Sequence[type[SchemaT]], **how: Unpack[Writing]
    ) -> Reply[ToolCall[SchemaT]]:
        """Choose one tool and fill in its arguments. Running it is up to the caller.

        A tool is a pydantic model: its name, docstring and fields are what the language model is told.
        """
        toolbox = Toolbox(tools)
        request = Request(tuple(messages), json_schema=toolbox.schema(), **how)
        request = replace(request, messages=toolbox.introduce(request.messages))
        return await self._document(request, "tool call", toolbox.read)

    async def score(
        self, messages: Sequence[ChatMessage], options: Sequence[str], **how: Unpack[Placing]
    ) -> Reply[dict[str, float]]:
        """Give the log-probability that the reply starts with each option."""
        if isinstance(options, str):
            raise InvalidValue(f"options is the one str {options!r:.80}; pass a list of them")
        if not options:
            raise InvalidValue("there are no options to score")
        request = Request(tuple(messages), options=tuple(options), **how)
        return await self._call(request, lambda done: dict(zip(options, done.log_probabilities, strict=True)))

    async def _document(self, request: Request, what: str, read: Callable[[str], T]) -> Reply[T]:
        def checked(done: Completion) -> T:
            if done.truncated:
                raise BadAnswer(f"the {what} was cut off at {request.max_tokens} tokens; raise max_tokens")
            try:
                return read(done.text)
            except ValueError as error:
                raise BadAnswer(f"the answer is no valid {what}: {error}") from error

        return await self._call(request, checked)

    async def _call(
        self, request: Request, read: Callable[[Completion], T], on_text: OnText | None = None
    ) -> Reply[T]:
        """Every call comes this way. It has failed if `read` raises."""
        done = await self._backend.complete(request, on_text)
        return Reply(read(done), done.usage)


def _text(done: Completion) -> str:
    return done.text


class TextStream:
    """The pieces of a reply, for `async for`. A slow reader holds up no lane: the pieces wait for it."""

    def __init__(self, model: Model, request: Request) -> None:
        self.usage: Usage | None = None
        """Set once the reply is whole."""
        self._model = model
        self._request = request
        self._failure: ModelError | None = None
        # The request's max_tokens bounds the buffer.
        self._send, self._receive = anyio.create_memory_object_stream[str](math.inf)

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
                self.usage = (await self._model._call(self._request, _text, self._send.send_nowait)).usage
            except ModelError as error:
                self._failure = error

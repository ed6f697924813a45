"""The backend for an OpenAI-compatible server, such as llama-server, Ollama or vLLM."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from colony.llm.endpoint.chat import EndpointChat
from colony.llm.endpoint.dialect import Dialect
from colony.llm.endpoint.embeddings import embed
from colony.llm.endpoint.transport import Transport, open_transport
from colony.llm.errors import ModelError, TooLong
from colony.llm.request import Completion, CompletionRequest, ModelBackend, OnText
from colony.llm.spec import Footprint, ModelSpec
from colony.llm.trim import trim_candidates

MAX_CALL_SECONDS = 1800


@asynccontextmanager
async def open_endpoint(spec: ModelSpec) -> AsyncIterator[ModelBackend]:
    async with open_transport(spec) as transport:
        yield _Endpoint(spec, transport)


class _Endpoint:
    def __init__(self, spec: ModelSpec, transport: Transport) -> None:
        self._spec = spec
        self._transport = transport
        self._dialect = Dialect()
        lanes, foreground = anyio.Semaphore(spec.lanes), anyio.Semaphore(spec.lanes)
        # A call on a server cannot be preempted, so urgent calls run in addition to the background calls.
        self._limits = {
            "background": (anyio.Semaphore(spec.lanes - spec.reserved_lanes), lanes),
            "normal": (lanes, foreground),
            "urgent": (foreground,),
        }

    async def footprint(self) -> Footprint:
        await anyio.lowlevel.checkpoint()
        return Footprint(self._spec.lanes, self._spec.tokens_per_lane, 0, 0, 0)

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        began = time.monotonic()
        async with AsyncExitStack() as permits:
            for limit in self._limits[request.priority]:
                await permits.enter_async_context(limit)
            with anyio.move_on_after(MAX_CALL_SECONDS):
                if request.texts:
                    return await embed(self._transport, request, began)
                return await self._chat(request, on_text, began)
        raise ModelError(f"{self._spec.endpoint} did not finish its answer in {MAX_CALL_SECONDS} seconds")

    async def _chat(self, request: CompletionRequest, on_text: OnText | None, began: float) -> Completion:
        conversations = trim_candidates(request, self._spec.tokens_per_lane)
        while True:
            messages = conversations.pop(0)
            chat = EndpointChat(self._transport, self._dialect, on_text, began)
            try:
                done = await chat.complete(replace(request, messages=messages))
            except TooLong:
                if chat.streamed or not conversations:
                    raise
            else:
                trimmed = len(request.messages) - len(messages)
                return replace(done, usage=replace(done.usage, trimmed_messages=trimmed))

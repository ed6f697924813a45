"""A colony model as a pydantic-ai `Model`."""

import asyncio
import math
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Unpack

import anyio
from pydantic_ai import RunContext, models
from pydantic_ai.exceptions import ModelAPIError, UnsupportedSettingWarning
from pydantic_ai.messages import ModelMessage, ModelResponse, ModelResponseStreamEvent, TextPart
from pydantic_ai.models import ModelRequestParameters, StreamedResponse
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from colony.llm import Model, ModelError
from colony.llm.background_task import background_task
from colony.llm.model import GenerationOptions
from colony.llm.request import OnText
from colony.pydantic_ai.requests import Exchange
from colony.words import did_you_mean

_SYSTEM = "colony"
_PROFILE = ModelProfile(
    supports_json_schema_output=True, default_structured_output_mode="native", supports_thinking=True
)


class ModelDown(ModelAPIError, ModelError):
    """A model outage. Its two bases let both `FallbackModel` and colony recognise it."""


class ColonyModel(models.Model):
    """A pydantic-ai model that runs on `open_model(...)`'s or `ctx.model(...)`'s lanes.

    `options` are those of `Model.answer`, such as `lane`, `priority` and `trim`. An agent's model settings
    override them. `name` is what responses and traces call the model. A cancelled request frees its lane.
    """

    def __init__(self, model: Model, *, name: str = "local", **options: Unpack[GenerationOptions]) -> None:
        if not isinstance(model, Model):
            raise TypeError(
                f"{model!r:.80} is not an open model; pass ctx.model(spec), or what open_model gives"
            )
        known = GenerationOptions.__optional_keys__
        for unknown in sorted(options.keys() - known):
            raise TypeError(f"ColonyModel has no option {unknown!r}{did_you_mean(unknown, known)}")
        super().__init__(profile=_PROFILE)
        self._model, self._name, self._options = model, name, options

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def system(self) -> str:
        return _SYSTEM

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._respond(self._exchange(messages, model_settings, model_request_parameters), None)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        exchange = self._exchange(messages, model_settings, model_request_parameters)
        stream = _ColonyStreamedResponse(exchange.parameters, self._name)
        async with stream.filled_by(partial(self._respond, exchange)):
            yield stream

    def _exchange(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Exchange:
        settings, parameters = self.prepare_request(settings, parameters)
        if settings and settings.get("logit_bias"):
            warnings.warn("colony's models ignore logit_bias", UnsupportedSettingWarning, stacklevel=3)
        return Exchange(messages, settings or {}, parameters, self._options)

    async def _respond(self, exchange: Exchange, on_text: OnText | None) -> ModelResponse:
        try:
            response = await exchange.respond(self._model, on_text)
        except ModelError as error:
            if isinstance(error, ValueError):
                raise
            raise ModelDown(self._name, str(error)) from error
        return replace(response, model_name=self._name, provider_name=_SYSTEM)


@dataclass
class _ColonyStreamedResponse(StreamedResponse):
    """Text comes as it is written. A thought and a tool call are known only when the model has ended."""

    name: str
    _began: datetime = field(default_factory=partial(datetime.now, UTC))

    def __post_init__(self) -> None:
        # The request's max_tokens bounds the buffer.
        self._send, self._receive = anyio.create_memory_object_stream[str](math.inf)
        self._scope = anyio.CancelScope()
        self._first: str | None = None
        self._end: ModelResponse | Exception | None = None

    @asynccontextmanager
    async def filled_by(self, respond: Callable[[OnText], Awaitable[ModelResponse]]) -> AsyncIterator[None]:
        async def fill() -> None:
            with self._send, self._scope:
                try:
                    self._end = await respond(self._send.send_nowait)
                except Exception as error:
                    self._end = error

        on_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
        with self._send, self._receive:
            async with self._asyncio_task(fill) if on_asyncio else background_task(fill):
                # `FallbackModel` tries the next model only if a stream fails to open.
                self._first = await anext(self._receive, None)
                if self._first is None and isinstance(self._end, Exception):
                    raise self._end
                yield

    @asynccontextmanager
    async def _asyncio_task(self, fill: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        """No task group: an agent enters a stream inside one cancel scope, and leaves it inside another."""
        task = asyncio.create_task(fill())
        try:
            yield
        finally:
            self._scope.cancel()
            with anyio.CancelScope(shield=True):
                await task

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        piece = self._first
        while piece is not None:
            for event in self._parts_manager.handle_text_delta(vendor_part_id="text", content=piece):
                yield event
            piece = await anext(self._receive, None)
        if isinstance(self._end, Exception):
            raise self._end
        if self._end is not None:
            self._usage, self.finish_reason = self._end.usage, self._end.finish_reason
            for index, part in enumerate(self._end.parts):
                if self._first is None or not isinstance(part, TextPart):
                    yield self._parts_manager.handle_part(vendor_part_id=index, part=part)

    async def close_stream(self) -> None:
        self._scope.cancel()

    @property
    def model_name(self) -> str:
        return self.name

    @property
    def provider_name(self) -> str:
        return _SYSTEM

    @property
    def provider_url(self) -> None:
        return None

    @property
    def timestamp(self) -> datetime:
        return self._began

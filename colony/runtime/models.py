"""The models that cells share. Each is loaded at its first call, and every call is on record."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field

import anyio
import msgspec
from anyio.abc import TaskGroup

from colony.ledger.journal import Journal
from colony.llm.model import Backend, Completion, Footprint, ModelError, ModelSpec, Request

OpenBackend = Callable[[ModelSpec], AbstractAsyncContextManager[Backend]]


@dataclass
class _Loading:
    done: anyio.Event = field(default_factory=anyio.Event)
    backend: Backend | None = None
    failure: str = "the colony is stopping"


class Models:
    def __init__(self, tasks: TaskGroup, open_backend: OpenBackend) -> None:
        self._tasks = tasks
        self._open_backend = open_backend
        self._loaded: dict[ModelSpec, _Loading] = {}

    async def backend(self, spec: ModelSpec) -> Backend:
        """Cancelling the caller leaves the load running, so that a slow one is there for the next call."""
        if (loading := self._loaded.get(spec)) is None:
            loading = self._loaded[spec] = _Loading()
            self._tasks.start_soon(self._keep, spec, loading, name=f"colony model {spec.name}")
        await loading.done.wait()
        if loading.backend is None:
            raise ModelError(loading.failure)
        return loading.backend

    async def _keep(self, spec: ModelSpec, loading: _Loading) -> None:
        try:
            async with self._open_backend(spec) as loading.backend:
                loading.done.set()
                await anyio.sleep_forever()
        except Exception as error:  # A dead model must not take the colony with it; its callers are told.
            loading.failure = str(error) if isinstance(error, ModelError) else f"{spec.name}: {error!r}"
        finally:
            loading.backend = None
            loading.done.set()
            del self._loaded[spec]


@dataclass(frozen=True)
class RecordedBackend:
    """A shared model as one turn sees it."""

    spec: ModelSpec
    cell: int
    letter: int
    models: Models
    journal: Journal
    clock: Callable[[], float]
    record_attempt: Callable[[], Awaitable[None]]

    async def footprint(self) -> Footprint:
        await self.record_attempt()
        return await (await self.models.backend(self.spec)).footprint()

    async def complete(self, request: Request) -> Completion:
        await self.record_attempt()
        backend = await self.models.backend(self.spec)
        if request.lane is not None:  # Two cells may well give their lanes the same name.
            request = msgspec.structs.replace(request, lane=f"{self.cell}/{request.lane}")
        began = self.clock()
        done = await backend.complete(request)
        now, used = self.clock(), done.usage
        tokens = used.prompt_tokens, used.reused_tokens, used.output_tokens
        self.journal.edit().append("model_calls", now, self.cell, self.letter, self.spec.name, now - began, *tokens)
        return done

"""The models that cells share. Each loads at its first call and unloads when idle."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from colony.llm.errors import ModelBroken, ModelError, OverBudget
from colony.llm.request import ModelBackend
from colony.llm.spec import ModelSpec

OpenBackend = Callable[[ModelSpec], AbstractAsyncContextManager[ModelBackend]]


@dataclass(eq=False)
class _SharedModel:
    ready: anyio.Event = field(default_factory=anyio.Event)
    unloaded: anyio.Event = field(default_factory=anyio.Event)
    keep_loaded: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    """Its deadline is when the model is unloaded."""
    backend: ModelBackend | None = None
    failure: str = "the colony is stopping"
    callers: int = 0
    last_used: float = 0.0

    @property
    def is_unloading(self) -> bool:
        return self.ready.is_set() and (
            self.keep_loaded.cancel_called or self.keep_loaded.deadline <= anyio.current_time()
        )


class Models:
    def __init__(self, tasks: TaskGroup, open_backend: OpenBackend) -> None:
        self._tasks = tasks
        self._open_backend = open_backend
        self._shared: dict[ModelSpec, _SharedModel] = {}

    @asynccontextmanager
    async def borrow(self, spec: ModelSpec) -> AsyncIterator[ModelBackend]:
        """Cancelling the caller leaves the load running, so that a slow one is there for the next call."""
        while (shared := self._shared.get(spec)) and shared.is_unloading:
            await shared.unloaded.wait()
        if shared is None:
            shared = self._shared[spec] = _SharedModel()
            self._tasks.start_soon(self._load_and_keep, spec, shared, name=f"colony model {spec.name}")
        shared.callers += 1
        shared.keep_loaded.deadline = math.inf
        try:
            await shared.ready.wait()
            if shared.backend is None:
                raise ModelError(shared.failure)
            yield shared.backend
        except ModelBroken:
            shared.keep_loaded.cancel()
            raise
        finally:
            shared.callers -= 1
            _start_idling(spec, shared)

    async def _load_and_keep(self, spec: ModelSpec, shared: _SharedModel) -> None:
        try:
            while not shared.ready.is_set():
                try:
                    async with self._open_backend(spec) as shared.backend:
                        shared.ready.set()
                        _start_idling(spec, shared)
                        with shared.keep_loaded:
                            await anyio.sleep_forever()
                except OverBudget:
                    if not await self._unload_one():
                        raise
        except Exception as error:  # A failed model must not stop the colony. Its callers get the error.
            shared.failure = str(error) if isinstance(error, ModelError) else f"{spec.name}: {error!r}"
        finally:
            shared.backend = None
            shared.ready.set()
            shared.unloaded.set()
            del self._shared[spec]

    def idle(self) -> list[ModelSpec]:
        """Return the loaded models that may be unloaded if another needs their memory."""
        return [
            spec
            for spec, shared in list(self._shared.items())
            if shared.ready.is_set() and not shared.callers and spec.idle_seconds and not spec.endpoint
        ]

    async def _unload_one(self) -> bool:
        """Unload the model that has been idle for longest, if any may be unloaded."""
        if not (idle := [self._shared[spec] for spec in self.idle()]):
            return False
        oldest = min(idle, key=lambda shared: shared.last_used)
        oldest.keep_loaded.cancel()
        await oldest.unloaded.wait()
        return True


def _start_idling(spec: ModelSpec, shared: _SharedModel) -> None:
    if not shared.callers and shared.ready.is_set():
        shared.last_used = anyio.current_time()
        shared.keep_loaded.deadline = shared.last_used + (spec.idle_seconds or math.inf)

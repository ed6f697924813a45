"""The backend that runs a model in this process: tasks on one side, llama.cpp's thread on the other."""

from __future__ import annotations

from collections.abc import AsyncIterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from colony.llm.model import Backend, Completion, Footprint, ModelError, ModelSpec, Request
from colony.llm.thread import StopFlag, llama_thread, wait_for

if TYPE_CHECKING:
    from colony.llm.engine import Engine

QUEUE = 1024
"""How many requests the engine holds. Further callers wait their turn."""


@asynccontextmanager
async def open_local(path: Path, spec: ModelSpec) -> AsyncIterator[Backend]:
    stop, resources = StopFlag(), ExitStack()
    with llama_thread() as thread:
        try:
            engine = await wait_for(thread.submit(_load, path, spec, stop, resources))
            yield _LocalBackend(spec.name, engine, thread, stop)
        finally:
            stop.set()
            # The thread runs this after the load or step that it is in, which `stop` cuts short.
            freed = thread.submit(resources.close)
            with anyio.CancelScope(shield=True):
                await wait_for(freed, cancel=False)


def _load(path: Path, spec: ModelSpec, stop: StopFlag, resources: ExitStack) -> Engine:
    try:
        # Here, because importing numpy and llama.cpp would hold the event loop for half a second.
        from colony.llm.engine import open_engine
    except (ImportError, OSError, RuntimeError) as error:
        raise ModelError(f"llama.cpp cannot be loaded: {error}; reinstall llama-cpp-python") from error
    return resources.enter_context(open_engine(path, spec, stop))


class _LocalBackend:
    def __init__(self, name: str, engine: Engine, thread: Executor, stop: StopFlag) -> None:
        self._name = name
        self._engine = engine
        self._thread = thread
        self._stop = stop
        self._places = anyio.Semaphore(QUEUE)
        # These two belong to the thread.
        self._stepping = False
        self._broken: str | None = None

    async def footprint(self) -> Footprint:
        await anyio.lowlevel.checkpoint()
        return self._engine.footprint

    async def complete(self, request: Request) -> Completion:
        async with self._places:
            if self._stop.is_set():
                raise ModelError(f"{self._name} is closed; use it inside its `async with` block")
            future: Future[Completion] = Future()
            self._thread.submit(self._submit, request, future)
            return await wait_for(future)

    def _submit(self, request: Request, future: Future[Completion]) -> None:
        if future.cancelled():
            return
        if self._broken or self._stop.is_set():
            if future.set_running_or_notify_cancel():
                future.set_exception(
                    ModelError(f"{self._name} {self._broken or 'was closed before it answered'}")
                )
            return
        self._engine.submit(request, future)
        if not self._stepping:
            self._stepping = True
            self._thread.submit(self._step)

    def _step(self) -> None:
        # Each step goes to the back of the thread's queue, so new requests and other models get their turn.
        if self._stop.is_set():
            return
        try:
            self._engine.step()
        except Exception as error:
            # Nobody waits on this call, so the callers must be told or they would wait for ever.
            self._broken = f"stopped after an internal error ({error!r}); open it again"
            self._engine.fail_all(self._broken)
        self._stepping = self._engine.busy
        if self._stepping:
            self._thread.submit(self._step)

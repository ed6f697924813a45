"""The backend for a model that llama.cpp runs. All backends for the same file share one host."""

import itertools
import threading
import time
from collections.abc import AsyncIterator, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import anyio

from colony.llm.errors import ModelError
from colony.llm.llama.build import runs_isolated
from colony.llm.llama.child_host import ChildHost
from colony.llm.llama.host_interface import Host, HostCommand
from colony.llm.llama.local_host import LocalHost
from colony.llm.llama.reply_queue import ReplyQueue
from colony.llm.llama.thread import threadsafe_caller, wait_for
from colony.llm.model_files import file_identity
from colony.llm.request import Completion, CompletionRequest, OnText, Priority
from colony.llm.spec import Footprint, ModelSpec, Placement

MAX_QUEUED_REQUESTS = 1024
"""How many requests of one priority the engine holds. Further callers wait."""


@dataclass(eq=False)
class _SharedHost:
    host: Host
    users: set[int] = field(default_factory=set)
    closed: Future[None] | None = None


_files: dict[Hashable, _SharedHost] = {}
_lock = threading.Lock()
_users = itertools.count()


@asynccontextmanager
async def open_llama(path: Path, spec: ModelSpec, placement: Placement) -> AsyncIterator["LlamaBackend"]:
    isolated = runs_isolated(spec)
    try:
        key = file_identity(path), isolated
    except OSError as error:
        raise ModelError(f"cannot load {path}: {error}") from error
    user = next(_users)
    while True:
        with _lock:
            shared = _files.get(key)
            if shared is None or (shared.closed and shared.closed.done()):
                shared = _files[key] = _SharedHost((ChildHost if isolated else LocalHost)(path, placement))
            if not (closed := shared.closed):
                shared.users.add(user)
                break
        await wait_for(closed, cancel=False)  # Otherwise the weights would be in memory twice.
    backend, loaded = LlamaBackend(shared.host, user, spec, key), False
    try:
        await backend.footprint()
        loaded = True
        yield backend
    finally:
        backend.closed = True
        left: Future[None] = Future()
        with _lock:
            shared.users.remove(user)
            if last := not shared.users:
                left = shared.closed = shared.host.close()
            else:
                shared.host.send(HostCommand(user, spec, "leave"), left)
        try:
            if loaded or last:  # Otherwise the load continues for other users, so do not wait for it.
                with anyio.CancelScope(shield=True):
                    await wait_for(left, cancel=False)
        finally:
            with _lock:
                if last and left.done() and _files.get(key) is shared:
                    del _files[key]


class LlamaBackend:
    def __init__(self, host: Host, user: int, spec: ModelSpec, weights: Hashable) -> None:
        self.weights = weights
        """Equal for backends that share one copy of the weights."""
        self.closed = False
        self._host = host
        self._user = user
        self._spec = spec
        # With a single queue, a backlog of background calls could block an urgent one.
        self._queue_limits = {
            priority: anyio.Semaphore(MAX_QUEUED_REQUESTS) for priority in get_args(Priority)
        }

    async def footprint(self) -> Footprint:
        self._check_open()
        future: Future[Footprint] = Future()
        self._host.send(HostCommand(self._user, self._spec, "open"), future)
        return await wait_for(future)

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        began = time.monotonic()
        async with self._queue_limits[request.priority]:
            self._check_open()
            future: Future[Completion] = Future()
            replies, call = ReplyQueue(), threadsafe_caller()

            def forward_text(piece: str) -> None:
                call(lambda: replies.put(piece))

            def finish() -> None:
                if not future.cancelled():
                    replies.put(future.exception() or future.result())

            future.add_done_callback(lambda _: call(finish))
            self._host.send(
                HostCommand(self._user, self._spec, request, began), future, on_text and forward_text
            )
            try:
                return await replies.read(on_text)
            finally:
                future.cancel()

    def _check_open(self) -> None:
        if self.closed:
            raise ModelError(f"{self._spec.name} is closed; use it inside its `async with` block")

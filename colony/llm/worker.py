"""The child's end of an isolated model. It goes when its input ends, so it does not outlive its parent."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from colony.llm.child import frame, read_frame, take_stdout
from colony.llm.isolated import ALIVE, SECONDS_TO_SAVE_LANES
from colony.llm.local import open_local
from colony.llm.model import Backend, ModelError, ModelSpec, Request
from colony.llm.thread import into_loop, llama_thread, wait_for

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 1


class _Worker:
    def __init__(self, tasks: TaskGroup, send: Callable[[object], None]) -> None:
        self._tasks = tasks
        self._send = send
        self._scopes: dict[int, anyio.CancelScope] = {}
        self._backend: Backend | None = None

    async def run(self, path: Path, spec: ModelSpec) -> None:
        async with open_local(path, spec) as self._backend:
            self._send(await self._backend.footprint())
            with llama_thread() as thread:
                while True:
                    await anyio.sleep(_SECONDS_BETWEEN_SIGNS_OF_LIFE)
                    # By way of llama.cpp's thread, or a step that hangs would look alive.
                    await wait_for(thread.submit(lambda: None))
                    self._send(ALIVE)

    def take(self, number: int, request: Request | None, wants_text: bool) -> None:
        if request is not None:
            self._scopes[number] = anyio.CancelScope()
            self._tasks.start_soon(self._answer, number, request, wants_text)
        elif scope := self._scopes.get(number):
            scope.cancel()

    async def _answer(self, number: int, request: Request, wants_text: bool) -> None:
        def send(item: object) -> None:
            self._send((number, item))

        assert self._backend is not None
        with self._scopes[number]:
            try:
                send(await self._backend.complete(request, send if wants_text else None))
            except Exception as error:
                send(error if isinstance(error, ModelError) else ModelError(repr(error)))
        del self._scopes[number]


def _read(take: Callable[..., None], stop: Callable[[], None], call: Callable[[Any], None]) -> None:
    while message := read_frame(sys.stdin.buffer):
        call(partial(take, *message))
    call(stop)
    # The parent may be dead, and then nobody else would end a process that hangs.
    threading.Event().wait(SECONDS_TO_SAVE_LANES)
    os._exit(1)


async def _serve(send: Callable[[object], None], path: Path, spec: ModelSpec) -> None:
    async with anyio.create_task_group() as tasks:
        worker = _Worker(tasks, send)
        arguments = worker.take, tasks.cancel_scope.cancel, into_loop()
        threading.Thread(target=_read, args=arguments, daemon=True).start()
        try:
            await worker.run(path, spec)
        except ModelError as error:
            send(error)


def main() -> None:
    out = take_stdout()

    def send(value: object) -> None:
        with suppress(BrokenPipeError):
            out.write(frame(value))
            out.flush()

    if start := read_frame(sys.stdin.buffer):
        anyio.run(_serve, send, *start)
    os._exit(0)  # The reader may still hold standard input, on which Python's own exit would abort.


if __name__ == "__main__":
    main()

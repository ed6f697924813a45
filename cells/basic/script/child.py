"""The colony's end of a script's process: a line of JSON in, a line of JSON out."""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from colony import ColonyError

MAX_OUTPUT_BYTES = 16 << 20
_PRINTED_BYTES_KEPT = 2000


class ScriptFailed(ColonyError):
    pass


class Done(msgspec.Struct):
    error: str | None = None
    reply: Any = None
    state: dict[str, Any] = {}
    emitted: list[tuple[str, dict[str, Any]]] = []


class Child:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._input, self._errors = process.stdin, process.stderr
        self._output = BufferedByteReceiveStream(process.stdout)
        self._printed = b""

    async def keep_what_it_prints(self) -> None:
        async for data in self._errors:
            self._printed = (self._printed + data)[-_PRINTED_BYTES_KEPT:]

    async def exchange(self, request: dict[str, Any]) -> Done:
        try:
            await self._input.send(msgspec.json.encode(request) + b"\n")
            done = msgspec.json.decode(await self._output.receive_until(b"\n", MAX_OUTPUT_BYTES), type=Done)
        except (anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError):
            raise self._failure(f"its process ended with status {await self._process.wait()}") from None
        except anyio.DelimiterNotFound:
            raise self._failure(f"one turn may put out at most {MAX_OUTPUT_BYTES:,} bytes") from None
        except msgspec.DecodeError as error:
            raise self._failure(f"its state, or a message that it emitted, is no dict: {error}") from None
        if done.error is not None:
            raise self._failure(done.error)
        return done

    def _failure(self, cause: str) -> ScriptFailed:
        printed = self._printed.decode(errors="replace").strip()
        return ScriptFailed(f"the script printed:\n{printed}\nand failed: {cause}" if printed else cause)


@asynccontextmanager
async def open_child(command: Sequence[str]) -> AsyncIterator[Child]:
    process = await anyio.open_process(command, env={}, cwd="/", start_new_session=True)
    failure: Exception | None = None
    try:
        async with anyio.create_task_group() as tasks:
            child = Child(process)
            tasks.start_soon(child.keep_what_it_prints)
            try:
                yield child
            except Exception as error:  # Kept out of an exception group.
                failure = error
            tasks.cancel_scope.cancel()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with anyio.CancelScope(shield=True):
            await process.aclose()
    if failure:
        raise failure

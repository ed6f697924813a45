"""Start a script's process and talk to it. Each request and each reply is one line of JSON."""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from cells.basic.script.runner import unpack
from colony import ColonyError

MAX_OUTPUT_BYTES = 16 << 20
_STDERR_BYTES = 2000


class ScriptFailed(ColonyError):
    """The script has a bug, or broke one of its limits."""


class ScriptOSError(OSError):
    """The script raised an `OSError`. The cause is external, so the turn is retried later."""


class ScriptResult(msgspec.Struct):
    error: str | None = None
    os_error: bool = False
    reply: Any = None
    state: Any = {}
    emitted: list[tuple[str, dict[str, Any]]] = []


class ScriptProcess:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._input, self._errors = process.stdin, process.stderr
        self._output = BufferedByteReceiveStream(process.stdout)
        self._printed = b""

    async def capture_stderr(self) -> None:
        async for data in self._errors:
            self._printed = (self._printed + data)[-_STDERR_BYTES:]

    async def exchange(self, request: dict[str, Any]) -> ScriptResult:
        try:
            await self._input.send(msgspec.json.encode(request) + b"\n")
            line = await self._output.receive_until(b"\n", MAX_OUTPUT_BYTES)
        except (anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError):
            raise self._failure(f"its process ended with status {await self._process.wait()}") from None
        except anyio.DelimiterNotFound:
            raise self._failure(f"one turn may output at most {MAX_OUTPUT_BYTES:,} bytes") from None
        try:
            done = msgspec.convert(unpack(line), ScriptResult)
        except msgspec.ValidationError as error:
            raise self._failure(f"a message that it emitted is not a dict with str keys: {error}") from None
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise self._failure(f"its process wrote an invalid reply: {error!r:.200}") from None
        if done.error is not None:
            raise self._failure(done.error, ScriptOSError if done.os_error else ScriptFailed)
        if not isinstance(done.state, dict):
            raise self._failure("its state is not a dict")
        return done

    def _failure(self, cause: str, kind: type[Exception] = ScriptFailed) -> Exception:
        printed = self._printed.decode(errors="replace").strip()
        return kind(f"the script printed:\n{printed}\nand failed: {cause}" if printed else cause)


@asynccontextmanager
async def open_script_process(command: Sequence[str]) -> AsyncIterator[ScriptProcess]:
    process = await anyio.open_process(command, env={}, cwd="/", start_new_session=True)
    failure: Exception | None = None
    try:
        async with anyio.create_task_group() as tasks:
            child = ScriptProcess(process)
            tasks.start_soon(child.capture_stderr)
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

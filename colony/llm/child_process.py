"""Child processes, for work that cannot be cancelled in a thread or that may crash the process.

Both ends run this package, so they use pickle. A frame is a length followed by the pickled value.
"""

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, BinaryIO, ParamSpec, TypeVar, cast

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from colony.llm.errors import ModelError

P = ParamSpec("P")
R = TypeVar("R")

_EXIT_TIMEOUT_SECONDS = 1
_LENGTH_BYTES = 8


def command(module: str, *arguments: str) -> list[str]:
    # -P keeps the working directory off the child's path, so it imports only from where this process does.
    return [sys.executable, "-P", "-m", module, *arguments]


def environment() -> dict[str, str]:
    # On an abort ggml would otherwise attach a debugger to itself.
    return os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GGML_NO_BACKTRACE": "1"}


@asynccontextmanager
async def open_child(module: str, *arguments: str, stderr: IO[bytes] | None = None) -> AsyncIterator[Process]:
    """Run a module in a child process, and stop it when the block ends."""
    try:
        child = await anyio.open_process(command(module, *arguments), stderr=stderr, env=environment())
    except OSError as error:
        raise ModelError(f"cannot start a child process: {error}") from error
    try:
        yield child
    finally:
        with anyio.CancelScope(shield=True):
            for stop in child.terminate, child.kill:
                if child.returncode is None:
                    with suppress(ProcessLookupError), anyio.move_on_after(_EXIT_TIMEOUT_SECONDS):
                        stop()
                        await child.wait()
            await child.aclose()


def describe_exit(status: int) -> str:
    if -status in set(signal.Signals):
        return f"was killed by {signal.Signals(-status).name}"
    return f"ended with status {status}"


def frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(_LENGTH_BYTES) + data


async def frames(child: Process) -> AsyncGenerator[Any, None]:
    """Yield what the child sends, until it ends."""
    assert child.stdout is not None
    stream = BufferedByteReceiveStream(child.stdout)
    with suppress(anyio.IncompleteRead):
        while True:
            yield pickle.loads(
                await stream.receive_exactly(int.from_bytes(await stream.receive_exactly(_LENGTH_BYTES)))
            )


async def send(child: Process, data: bytes) -> None:
    """Ignore a dead child here: the reader notices when the child's output ends."""
    assert child.stdin is not None
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
        await child.stdin.send(data)


def read_frame(source: IO[bytes]) -> Any:
    """Return the next value, or None at the end."""
    length = int.from_bytes(source.read(_LENGTH_BYTES))
    data = source.read(length)
    return pickle.loads(data) if 0 < length == len(data) else None


def detach_stdout() -> BinaryIO:
    """Return the pipe to the parent, and redirect all later standard output to standard error."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return out


async def in_child(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function of this package in a new process. Cancellation kills it."""
    # anyio.to_process would run the user's main module again, and keep the worker and its GPU memory.
    with tempfile.TemporaryFile() as errors:
        async with open_child("colony.llm.subprocess_main", stderr=errors) as child:
            await send(child, frame((function, args, kwargs)))
            answers = [answer async for answer in frames(child)]
            status = await child.wait()
        if not answers:
            errors.seek(0)
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise ModelError(
                f"llama.cpp's process {describe_exit(status)}: {last_line or 'it gave no reason'}"
            )
    if isinstance(answers[0], ModelError):
        raise answers[0]
    return cast("R", answers[0])

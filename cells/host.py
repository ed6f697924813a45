"""Run commands and read files on the host, with limits on time and size."""

import os
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar, TypeVarTuple

import anyio

from cells.alerts.redaction import redact
from cells.text import cause, one_line

ResultT = TypeVar("ResultT")
Arguments = TypeVarTuple("Arguments")

TIMEOUT = 30.0
_STDERR_BYTES = 2000


class HostError(Exception):
    """A command or a read failed. The message says how."""


async def in_thread(function: Callable[[*Arguments], ResultT], *arguments: *Arguments) -> ResultT | None:
    """Call a function in a thread. Return None on timeout, as happens with a dead network mount."""
    with anyio.move_on_after(TIMEOUT):
        # Its own limiter, or threads that hang would use up those of the whole process.
        return await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    return None


async def read(function: Callable[[*Arguments], ResultT], *arguments: *Arguments) -> ResultT:
    """Call a function that reads files, in a thread. If cancelled, the thread is left to finish."""
    try:
        done = await in_thread(lambda: [function(*arguments)])
    except (OSError, ValueError) as error:
        raise HostError(cause(error)) from None
    if done is None:
        raise HostError(f"the disk did not answer within {TIMEOUT:g} seconds")
    return done[0]


async def read_limited(chunks: AsyncIterator[bytes], limit: int) -> bytes | None:
    """Join the chunks. Return None if there are over `limit` bytes."""
    data = bytearray()
    with anyio.CancelScope() as reading:
        async for chunk in chunks:
            if len(data) <= limit:
                data += chunk
            if len(data) > limit:
                reading.cancel()  # A `break` would leave httpx's nested generators unfinished.
    return bytes(data) if len(data) <= limit else None


class CommandResult(NamedTuple):
    status: int
    output: bytes
    printed: int
    """How many bytes it printed in all."""
    complaint: str
    """The last line of its standard error."""

    @property
    def ending(self) -> str:
        """How the command ended, in words."""
        if self.status < 0:
            return f"was killed by signal {-self.status}"
        return f"exited with status {self.status}"


async def run(
    command: Sequence[str], seconds: float, keep: int, stdin: str = "", *, stop_when_full: bool = False
) -> tuple[bytes, int]:
    """Return the first `keep` bytes that the command prints, and how many it printed in all.

    A status other than 0 raises `HostError`. See `execute` for the rest.
    """
    result = await execute(command, seconds, keep, stdin, stop_when_full=stop_when_full)
    if result.status:
        detail = one_line(redact(result.complaint), 200)
        raise HostError(f"{command[0]} {result.ending}{': ' * bool(detail)}{detail}")
    return result.output, result.printed


async def execute(
    command: Sequence[str], seconds: float, keep: int, stdin: str = "", *, stop_when_full: bool = False
) -> CommandResult:
    """Run a command to its end, and keep the first `keep` bytes that it prints.

    If it runs out of time, or the call is cancelled, the command and its children are killed.
    """
    output, errors, printed = bytearray(), bytearray(), 0

    async def collect_output() -> None:
        nonlocal printed
        assert process.stdout
        async for chunk in process.stdout:
            output.extend(chunk[: keep - len(output)])
            printed += len(chunk)
            if stop_when_full and printed > keep:
                readers.cancel_scope.cancel()

    async def collect_errors() -> None:
        assert process.stderr
        async for chunk in process.stderr:
            errors[:] = (errors + chunk)[-_STDERR_BYTES:]

    try:
        # From a file, so that a command that never reads its input blocks nothing.
        with tempfile.TemporaryFile() as input_file:
            input_file.write(stdin.encode(errors="replace"))
            input_file.seek(0)
            process = await anyio.open_process(command, stdin=input_file, start_new_session=True)
    except (OSError, ValueError) as error:
        raise HostError(f"cannot run {command[0]}: {getattr(error, 'strerror', None) or error}") from None
    async with process:
        try:
            with anyio.move_on_after(seconds):
                async with anyio.create_task_group() as readers:
                    readers.start_soon(collect_output)
                    readers.start_soon(collect_errors)
                    while process.returncode is None:  # asyncio's wait() would wait for the pipes too.
                        with anyio.move_on_after(0.5):
                            await process.wait()
                    # A child of the command, such as the agent itself, may keep the pipes open for days.
                    readers.cancel_scope.deadline = anyio.current_time() + 1
        finally:
            if (status := process.returncode) is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if stop_when_full and printed > keep:
        raise HostError(f"it is over the limit of {keep:,} bytes")
    if status is None:
        raise HostError(f"{command[0]} did not finish within {seconds:g} seconds")
    return CommandResult(
        status, bytes(output), printed, errors.decode(errors="replace").strip().rpartition("\n")[2]
    )

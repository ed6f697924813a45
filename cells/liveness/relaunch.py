"""Run the operator's command that restarts a silent node."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import anyio

TIMEOUT = 60.0


async def run(command: Sequence[str]) -> str:
    """Return a description of how the command ended.

    On timeout or cancellation it is killed with its children. Otherwise its children keep running.
    """
    # Into a file, since a daemon that the command leaves behind would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        try:
            process = await anyio.open_process(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        except OSError as error:
            return f"the command did not start: {error.strerror}"
        async with process:
            try:
                with anyio.move_on_after(TIMEOUT):
                    status = await process.wait()
                    output.seek(max(output.seek(0, os.SEEK_END) - 300, 0))
                    last = output.read(300).decode(errors="replace").strip().rpartition("\n")[2]
                    return f"the command ended with status {status}{f': {last}' if last else ''}"
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
    return f"the command was killed after {TIMEOUT:g} seconds"

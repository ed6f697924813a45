"""Opening a model by name. Importing this is cheap: the heavy libraries load when a model does."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from colony.llm.files import find, why_missing
from colony.llm.local import open_local
from colony.llm.model import Backend, Model, ModelError, ModelSpec

_SECONDS_TO_TIDY_UP = 1


@asynccontextmanager
async def open_model(spec: ModelSpec | str) -> AsyncIterator[Model]:
    """Load a model for the length of the block, downloading it first if need be.

    Cancellation interrupts the download or the load. Leaving the block frees the model's memory, and
    calls still under way raise `ModelError`.
    """
    async with open_backend(spec if isinstance(spec, ModelSpec) else ModelSpec(spec)) as backend:
        yield Model(backend)


@asynccontextmanager
async def open_backend(spec: ModelSpec) -> AsyncIterator[Backend]:
    """Like `open_model`, but give the bare backend. Any task of the same event loop may call it."""
    if reason := why_missing(spec.name):
        raise ModelError(reason)
    try:
        path = find(spec.name) or await _fetch(spec.name)
    except OSError as error:
        raise ModelError(f"cannot get {spec.name}: {error}") from error
    async with open_local(path, spec) as backend:
        yield backend


async def _fetch(name: str) -> Path:
    # The child imports from where this process does, and not from a working directory besides.
    command = [sys.executable, "-P", "-m", "colony.llm.fetch", name]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = b""
    async with await anyio.open_process(
        command, stdin=subprocess.DEVNULL, stderr=None, env=environment
    ) as child:
        assert child.stdout is not None
        try:
            async for data in child.stdout:
                output += data
            await child.wait()
        finally:
            with anyio.CancelScope(shield=True):
                for stop in child.terminate, child.kill:
                    if child.returncode is None:
                        with suppress(ProcessLookupError), anyio.move_on_after(_SECONDS_TO_TIDY_UP):
                            stop()
                            await child.wait()
    if path := find(name):
        return path
    cause = output.decode(errors="replace").strip() or f"its download ended with status {child.returncode}"
    raise ModelError(f"cannot get {name}: {cause}")

"""Opening a model by name. Importing this is cheap: the heavy libraries load when a model does."""

from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from colony.llm.capacity.budget import reserve_memory
from colony.llm.child_process import describe_exit, open_child
from colony.llm.errors import ModelError
from colony.llm.llama.backend import open_llama
from colony.llm.model import Model
from colony.llm.model_files import find, why_unusable
from colony.llm.request import ModelBackend
from colony.llm.spec import ModelSpec


@asynccontextmanager
async def open_model(spec: ModelSpec | str) -> AsyncIterator[Model]:
    """Load a model for the length of the block, downloading it first if need be.

    Cancellation interrupts the download or the load. Leaving the block saves the named lanes and frees the
    model's memory, and calls still under way raise `ModelError`.
    """
    async with open_backend(spec if isinstance(spec, ModelSpec) else ModelSpec(spec)) as backend:
        yield Model(backend)


@asynccontextmanager
async def open_backend(spec: ModelSpec) -> AsyncIterator[ModelBackend]:
    """Like `open_model`, but give the bare backend. Any task of the same event loop may call it."""
    from colony.llm.metrics import metered

    if reason := why_unusable(spec):
        raise ModelError(reason)
    async with AsyncExitStack() as stack:
        if spec.endpoint is not None:
            from colony.llm.endpoint.client import open_endpoint

            backend = await stack.enter_async_context(open_endpoint(spec))
            weights: Hashable = object()
        else:
            path = await model_file(spec.name)
            reservation = await stack.enter_async_context(reserve_memory(path, spec))
            llama = await stack.enter_async_context(open_llama(path, spec, reservation.placement))
            reservation.loaded = True
            backend, weights = llama, llama.weights
        yield stack.enter_context(metered(spec, backend, await backend.footprint(), weights))


async def model_file(name: str) -> Path:
    """Return the GGUF file that `name` stands for, downloading it if need be."""
    try:
        return find(name) or await _fetch(name)
    except OSError as error:
        raise ModelError(f"cannot get {name}: {error}") from error


async def _fetch(name: str) -> Path:
    async with open_child("colony.llm.hub.fetch", name) as child:
        assert child.stdout is not None
        output = b"".join([data async for data in child.stdout])
        status = await child.wait()
    if path := find(name):
        return path
    cause = output.decode(errors="replace").strip() or f"its download {describe_exit(status)}"
    raise ModelError(f"cannot get {name}: {cause}")

"""Makes llama.cpp abort in the model's process. The caller must get the cause, and then recover."""

import ctypes
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from ctypes import c_int, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from llama_cpp.llama_cpp import _lib as libllama

from benchmarks.llm.harness import Bench, NotRun, verdict
from benchmarks.llm.rpc import RpcServer
from benchmarks.llm.shapes import Shape, write_quantized
from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.llama.build import gpu_backends

Fault = Callable[[], AbstractContextManager[object]]

_GPU = 1  # GGML_BACKEND_DEVICE_TYPE_GPU
# It is wide so that a long prompt needs scratch memory that a short one did not.
_SHAPE = Shape("llama", layers=1, width=512, inner=16384, heads=4, head=128, vocabulary=1000, tied=False)
_SHORT, _LONG = [ChatMessage("user", "Hello")], [ChatMessage("user", "The disk is full. " * 60)]


def abort(bench: Bench) -> Iterator[bool]:
    fault: Fault
    if bench.rpc:
        fault, cause = partial(_server_down, bench.rpc), "RPC server crashed"
    elif bench.on_gpu and "cuda" in gpu_backends():
        fault, cause = partial(memory_taken, _GPU), "CUDA error"
    else:
        raise NotRun("an abort is provoked by filling a CUDA card, or with --rpc by killing the server")
    with tempfile.TemporaryDirectory() as folder:
        spec = ModelSpec(str(write_quantized(_SHAPE, Path(folder, "wide.gguf"))), 1, threads=bench.threads)
        before, error, after = anyio.run(_survive, spec, fault)
    yield verdict("the call's error", error or "none", f"it says {cause!r}", cause in error)
    yield verdict("the next call", repr(after), f"{before!r}, as before the abort", after == before)


async def _survive(spec: ModelSpec, fault: Fault) -> tuple[str, str, str]:
    async with open_model(spec) as model:
        before, failure = await model.chat(_SHORT, max_tokens=4), ""
        with fault():
            try:
                await model.chat(_LONG, max_tokens=4)
            except ModelError as error:
                failure = str(error)
        return before.value, failure, (await model.chat(_SHORT, max_tokens=4)).value


@contextmanager
def _server_down(rpc: RpcServer) -> Iterator[None]:
    rpc.close()
    yield
    rpc.start()


@contextmanager
def memory_taken(device_type: int) -> Iterator[None]:
    """Allocate all of a device's free memory, as another program might."""

    def bound(name: str, result: Any, *arguments: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_backend_{name}", libllama))

    kind = bound("dev_buffer_type", c_void_p, c_void_p)(bound("dev_by_type", c_void_p, c_int)(device_type))
    allocate, free = (
        bound("buft_alloc_buffer", c_void_p, c_void_p, c_size_t),
        bound("buffer_free", None, c_void_p),
    )
    with ExitStack() as buffers:
        for size in 2**30, 2**25, 2**21:
            while buffer := allocate(kind, size):
                buffers.callback(free, buffer)
        yield

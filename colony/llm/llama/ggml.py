"""The parts of ggml that llama-cpp-python does not bind: its devices, buffers and reader of GGUF headers."""

import ctypes
import functools
import os
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from llama_cpp.llama_cpp import _lib as libllama

from colony.llm.errors import ModelError
from colony.llm.llama.native import initialize
from colony.llm.sizes import MIB

MAX_HEADER_BYTES = 256 * MIB

_CPU, _F32 = 0, 0
_GPU_TYPES = 1, 2  # GGML_BACKEND_DEVICE_TYPE_GPU and _IGPU


class _GgufParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


class _ContextParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    # Through libllama, to get the ggml that it uses. The bindings' own handle ignores LLAMA_CPP_LIB_PATH.
    return ctypes.CFUNCTYPE(result, *arguments)((name, libllama))


_device_count = _bind("ggml_backend_dev_count", c_size_t)
_device = _bind("ggml_backend_dev_get", c_void_p, c_size_t)
_device_type = _bind("ggml_backend_dev_type", c_int, c_void_p)
_device_description = _bind("ggml_backend_dev_description", c_char_p, c_void_p)
_device_memory = _bind("ggml_backend_dev_memory", None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
_read = _bind("gguf_init_from_file", c_void_p, c_char_p, _GgufParams)
_free = _bind("gguf_free", None, c_void_p)
_data_offset = _bind("gguf_get_data_offset", c_size_t, c_void_p)
_tensor_count = _bind("gguf_get_n_tensors", c_int64, c_void_p)
_tensor_name = _bind("gguf_get_tensor_name", c_char_p, c_void_p, c_int64)
_tensor_offset = _bind("gguf_get_tensor_offset", c_size_t, c_void_p, c_int64)
_tensor_size = _bind("gguf_get_tensor_size", c_size_t, c_void_p, c_int64)
_tensor_type = _bind("gguf_get_tensor_type", c_int, c_void_p, c_int64)
_device_of_type = _bind("ggml_backend_dev_by_type", c_void_p, c_int)
_registry = _bind("ggml_backend_dev_backend_reg", c_void_p, c_void_p)
_extension = _bind("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
_supports = _bind("ggml_backend_dev_supports_op", c_bool, c_void_p, c_void_p)
_new_context = _bind("ggml_init", c_void_p, _ContextParams)
_free_context = _bind("ggml_free", None, c_void_p)
_new_matrix = _bind("ggml_new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
_multiply = _bind("ggml_mul_mat", c_void_p, c_void_p, c_void_p, c_void_p)
_allocate = _bind("ggml_backend_alloc_ctx_tensors_from_buft", c_void_p, c_void_p, c_void_p)
_free_buffer = _bind("ggml_backend_buffer_free", None, c_void_p)
_registry_named = _bind("ggml_backend_reg_by_name", c_void_p, c_char_p)
_register = _bind("ggml_backend_register", None, c_void_p)
cpu_buffer_type = _bind("ggml_backend_cpu_buffer_type", c_void_p)


class Gpu(NamedTuple):
    name: str
    free: int
    total: int


def start_devices() -> None:
    initialize()
    if address := os.environ.get("COLONY_RPC_SERVER"):
        _add_rpc_server(address)


@functools.cache
def _add_rpc_server(address: str) -> None:
    """llama.cpp treats the server's devices as GPUs."""
    if not (rpc := _registry_named(b"RPC")):
        raise ModelError("COLONY_RPC_SERVER is set, but llama.cpp was built without -DGGML_RPC=ON")
    add = ctypes.CFUNCTYPE(c_void_p, c_char_p)(_extension(rpc, b"ggml_backend_rpc_add_server"))
    if not (server := add(os.fsencode(address))):
        raise ModelError(f"COLONY_RPC_SERVER is {address!r:.80}, and no RPC server answers at that host:port")
    _register(server)


def gpus() -> list[Gpu]:
    """Return the GPUs that this build can use. llama.cpp spreads a model's layers over all of them."""
    start_devices()
    devices = [_device(index) for index in range(_device_count())]
    for kind in _GPU_TYPES:  # An integrated GPU is used only where there is no other.
        if found := [_describe(device) for device in devices if _device_type(device) == kind]:
            return found
    return []


def _describe(device: int) -> Gpu:
    free, total = c_size_t(), c_size_t()
    _device_memory(device, free, total)
    return Gpu(_device_description(device).decode(errors="replace"), free.value, total.value)


def cpu_repacks(kind: int, rows: int, columns: int) -> bool:
    """Return whether the CPU backend repacks such a matrix, using the same test as llama.cpp."""
    cpu = _device_of_type(_CPU)
    address = _extension(_registry(cpu), b"ggml_backend_dev_get_extra_bufts")
    layouts = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(cpu) if address else None
    for layout in takewhile(bool, layouts or ()):
        with ExitStack() as resources:
            resources.callback(_free_context, context := _new_context(_ContextParams(2**16, None, True)))
            # Only what divides the number of rows matters, so a few of them will do.
            matrix = _new_matrix(context, kind, columns, 64 + rows % 64)
            resources.callback(_free_buffer, buffer := _allocate(context, layout))
            product = _multiply(context, matrix, _new_matrix(context, _F32, columns, 512))
            if buffer and _supports(cpu, product):
                return True
    return False


class GgufTensor(NamedTuple):
    size: int
    kind: int


class GgufLayout(NamedTuple):
    header_bytes: int
    file_bytes: int
    tensors: dict[str, GgufTensor]


def read_layout(path: Path) -> GgufLayout | None:
    """Return the sizes of a GGUF file and its tensors, or None unless it begins with a complete header."""
    initialize()
    header = _read(os.fsencode(path), _GgufParams(True, None))
    if not header:
        return None
    try:
        tensors = range(_tensor_count(header))
        found = {
            _tensor_name(header, n).decode(errors="replace"): GgufTensor(
                _tensor_size(header, n), _tensor_type(header, n)
            )
            for n in tensors
        }
        end = max((_tensor_offset(header, n) + _tensor_size(header, n) for n in tensors), default=0)
        return GgufLayout(_data_offset(header), _data_offset(header) + end, found)
    finally:
        _free(header)

"""Choose the parameters of a llama.cpp context (a KV cache and compute buffers), and create it."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import llama_cpp

from colony.llm.errors import ModelError
from colony.llm.llama.native import LlamaLog, capture_log
from colony.llm.llama.thread import StopFlag
from colony.llm.spec import ModelSpec

# Tokens per step. On a CPU, step time is proportional to this, and every decoding lane waits for the step.
_GPU_STEP = 512
_CPU_STEP = 128
_GPU_OFFLOAD_MIN_TOKENS = 32  # From this many tokens, a GPU also evaluates the layers in RAM.

_KV_TYPES = {
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8_0": llama_cpp.GGML_TYPE_Q8_0,
    "q4_0": llama_cpp.GGML_TYPE_Q4_0,
}


_POOLINGS = (
    llama_cpp.LLAMA_POOLING_TYPE_MEAN,
    llama_cpp.LLAMA_POOLING_TYPE_CLS,
    llama_cpp.LLAMA_POOLING_TYPE_LAST,
)


def is_embedder(model: llama_cpp.llama_model_p) -> bool:
    """Return whether the model's file has a pooling type, which turns a text into one vector."""
    pooling = read_metadata(model, f"{read_metadata(model, 'general.architecture')}.pooling_type")
    return pooling in map(str, _POOLINGS)


def embedder_tokens(model: llama_cpp.llama_model_p, spec: ModelSpec) -> int:
    """Return the length of an embedding model's lane. Most were trained on less than the default."""
    return min(spec.tokens_per_lane, llama_cpp.llama_model_n_ctx_train(model) or spec.tokens_per_lane)


def read_metadata(model: llama_cpp.llama_model_p, key: str) -> str:
    value = ctypes.create_string_buffer(256)
    llama_cpp.llama_model_meta_val_str(model, key.encode(), value, len(value))
    return value.value.decode(errors="replace")


@contextmanager
def open_cache(
    model: llama_cpp.llama_model_p, spec: ModelSpec, stop: StopFlag, *, on_gpu: bool, cpu_layers: bool = False
) -> Iterator[tuple[llama_cpp.llama_context_p, LlamaLog]]:
    """Create a context. Dry runs and real loads both use this, so their settings cannot differ."""
    params = _context_params(model, spec, _GPU_STEP if on_gpu else _CPU_STEP, stop)
    if on_gpu and cpu_layers and spec.lanes >= _GPU_OFFLOAD_MIN_TOKENS:
        # llama.cpp probes flash attention with one token per lane. It would see the GPU run a CPU layer,
        # conclude that support is missing, and fall back to buffers of several GiB.
        params.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
    with capture_log() as log:
        context = llama_cpp.llama_init_from_model(model, params)
    if not context:
        raise ModelError(
            f"llama.cpp cannot give {spec.name} {spec.lanes} lanes of {spec.tokens_per_lane} tokens "
            f"in {spec.kv_type}: {log.cause()}"
        )
    try:
        if not is_embedder(model) and not llama_cpp.llama_get_memory(context):
            raise ModelError(
                f"{spec.name} neither generates text nor pools it into a vector; "
                "name a chat model or an embedding model"
            )
        yield context, log
    finally:
        llama_cpp.llama_free(context)


def _context_params(
    model: llama_cpp.llama_model_p, spec: ModelSpec, batch: int, stop: StopFlag
) -> llama_cpp.llama_context_params:
    params: llama_cpp.llama_context_params = llama_cpp.llama_context_default_params()
    # A unified KV cache lets lanes share a prefix. It has room for every lane at its longest, so it is never
    # full. But llama.cpp never reuses a shared cell that has left a sliding window, so in such a model each
    # lane gets its own ring buffer, only a little longer than the window.
    params.kv_unified = llama_cpp.llama_model_n_swa(model) <= 0
    params.swa_full = False
    params.type_k = params.type_v = _KV_TYPES[spec.kv_type]
    params.n_ctx = spec.lanes * spec.tokens_per_lane
    params.n_seq_max = params.n_outputs_max = spec.lanes
    params.n_batch = params.n_ubatch = max(batch, 2 * spec.lanes)
    if is_embedder(model):
        # A text must be read in one pass, so a step is one lane long, and short texts share it.
        params.embeddings = params.kv_unified = True
        # llama.cpp aborts unless the batch size is a multiple of the number of lanes.
        params.n_ctx = math.ceil(embedder_tokens(model, spec) / spec.lanes) * spec.lanes
        params.n_batch = params.n_ubatch = params.n_outputs_max = params.n_ctx
    params.n_threads = params.n_threads_batch = spec.threads or default_threads()
    params.no_perf = True
    # llama.cpp polls this after every operation of a step, so it must not need the GIL. The flag is
    # a C string that is empty until it is set, which makes strlen the predicate.
    params.abort_callback = ctypes.cast(ctypes.CDLL(None).strlen, llama_cpp.ggml_abort_callback)
    params.abort_callback_data = stop.pointer
    return params


def default_threads() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a larger machine half the CPUs are usually hyperthreads, which slow decoding down.
    return min(cpus, max(4, cpus // 2), 16)

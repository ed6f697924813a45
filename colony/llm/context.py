"""A model's weights and KV cache in llama.cpp. Every method must be called on llama.cpp's thread."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from colony.llm.ggml import gpus
from colony.llm.model import Footprint, ModelError, ModelSpec
from colony.llm.native import Log, capture_log, holding_gil, initialize
from colony.llm.scheduler import Chunk
from colony.llm.thread import StopFlag

Logits = NDArray[np.float32]

_clear_batch = holding_gil(llama_cpp.llama_batch_ext_clear)
_add_token = holding_gil(llama_cpp.llama_batch_ext_add_token)
_set_position = holding_gil(llama_cpp.llama_batch_ext_set_pos)
_want_logits = holding_gil(llama_cpp.llama_batch_ext_set_output_logits)
_get_logits = holding_gil(llama_cpp.llama_get_logits_ith)
_first_position = holding_gil(llama_cpp.llama_memory_seq_pos_min)
_last_position = holding_gil(llama_cpp.llama_memory_seq_pos_max)

# Tokens a step. On a CPU a step takes time in proportion to them, and every decoding lane waits for it.
_GPU_STEP = 512
_CPU_STEP = 128
# ggml's fast attention on a CPU takes this many tokens at a time, and runs each of them over the cells of
# every lane in the pass. So a run that is long enough for it is cheapest in a pass of its own.
_CPU_TILE = 64

_KV_TYPES = {
    "f16": llama_cpp.GGML_TYPE_F16,
    "q8_0": llama_cpp.GGML_TYPE_Q8_0,
    "q4_0": llama_cpp.GGML_TYPE_Q4_0,
}


class Weights(NamedTuple):
    model: llama_cpp.llama_model_p
    log: Log


@contextmanager
def open_weights(path: Path, stop: StopFlag, *, dry: bool = False) -> Iterator[Weights]:
    """With `dry`, read the header alone: neither the weights nor any context of theirs takes memory."""
    initialize()
    params = llama_cpp.llama_model_default_params()
    params.n_gpu_layers = -1
    params.no_alloc = dry
    # Read, do not map: overwriting a mapped file kills the process.
    params.load_mode = llama_cpp.LLAMA_LOAD_MODE_NONE
    params.lazy_mode = llama_cpp.LLAMA_LAZY_MODE_OFF
    params.progress_callback = llama_cpp.llama_progress_callback(lambda *_: not stop.is_set())
    with capture_log() as log:
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise ModelError(f"llama.cpp cannot load {path}: {log.cause()}; is it a whole GGUF file?")
    try:
        if llama_cpp.llama_model_has_encoder(model) or llama_cpp.llama_model_is_diffusion(model):
            raise ModelError(f"{path} is an encoder or diffusion model; name a chat model")
        yield Weights(model, log)
    finally:
        llama_cpp.llama_model_free(model)


@contextmanager
def open_cache(
    model: llama_cpp.llama_model_p, spec: ModelSpec, stop: StopFlag, *, on_gpu: bool
) -> Iterator[tuple[llama_cpp.llama_context_p, Log]]:
    """Make a context. A plan and a real load both come this way, so they cannot differ in a setting."""
    params = _context_params(model, spec, _GPU_STEP if on_gpu else _CPU_STEP, stop)
    with capture_log() as log:
        context = llama_cpp.llama_init_from_model(model, params)
    if not context:
        raise ModelError(
            f"llama.cpp cannot give {spec.name} {spec.lanes} lanes of {spec.tokens_per_lane} tokens "
            f"in {spec.kv_type}: {log.cause()}"
        )
    try:
        if not llama_cpp.llama_get_memory(context):
            raise ModelError(f"{spec.name} does not generate text; name a chat model")
        yield context, log
    finally:
        llama_cpp.llama_free(context)


class Context:
    """The scheduler's `Cache`, and the evaluation of its steps. Closing `resources` frees it."""

    def __init__(self, weights: Weights, spec: ModelSpec, stop: StopFlag, resources: ExitStack) -> None:
        model, on_gpu = weights.model, bool(gpus())
        trained = llama_cpp.llama_model_n_ctx_train(model)
        if 0 < trained < spec.tokens_per_lane:
            raise ModelError(
                f"{spec.name} was trained on {trained} tokens; "
                f"lower tokens_per_lane from {spec.tokens_per_lane}"
            )
        context, log = resources.enter_context(open_cache(model, spec, stop, on_gpu=on_gpu))
        memory = llama_cpp.llama_get_memory(context)
        assert memory
        buffer = llama_cpp.llama_batch_ext_init(context)
        if not buffer:
            raise ModelError(f"llama.cpp could not allocate a batch for {spec.name}")
        resources.callback(llama_cpp.llama_batch_ext_free, buffer)

        self._context, self._memory, self._buffer = context, memory, buffer
        self._on_gpu = on_gpu
        self._recurrent = llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        self._window = llama_cpp.llama_model_n_swa(model)
        vocab = llama_cpp.llama_model_get_vocab(model)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(vocab)
        # llama.cpp clamps the batch in silence, and aborts on one that is longer.
        self.batch = llama_cpp.llama_n_batch(context)
        self.footprint = Footprint(
            slots=spec.lanes,
            tokens_per_slot=spec.tokens_per_lane,
            kv_bytes=log.buffer_bytes("KV|RS", on_gpu=on_gpu),
            weights_bytes=weights.log.buffer_bytes("model", on_gpu=on_gpu),
            compute_bytes=log.buffer_bytes("compute|output", on_gpu=on_gpu),
        )
        self.layout = llama_cpp.__version__, on_gpu, spec.kv_type, spec.lanes if self._window > 0 else 1
        """What, beside the weights, a saved lane must have in common with this cache."""

    def can_rewind(self, lane: int, length: int) -> bool:
        if self._recurrent:
            return bool(length == _last_position(self._memory, lane) + 1)
        # A sliding-window cache drops old tokens, and then reports success for a rewind that needs them.
        needed_from = max(0, length - self._window) if self._window > 0 else 0
        return bool(0 <= _first_position(self._memory, lane) <= needed_from)

    def rewind(self, lane: int, length: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, lane, length, -1))

    def copy(self, source: int, target: int) -> None:
        # Always the whole lane, which is the one copy that every kind of cache supports.
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def export(self, lane: int) -> memoryview:
        """Return the lane's state, which is empty if llama.cpp could not give it."""
        state = np.empty(llama_cpp.llama_state_seq_get_size(self._context, lane), np.uint8)
        size = llama_cpp.llama_state_seq_get_data(self._context, _bytes_at(state), state.size, lane)
        return state[:size].data

    def adopt(self, lane: int, state: memoryview, length: int) -> bool:
        """Put a state of `length` tokens into an empty lane. llama.cpp does not notice a damaged one."""
        data = np.frombuffer(state, np.uint8)
        taken = llama_cpp.llama_state_seq_set_data(self._context, _bytes_at(data), data.size, lane)
        return bool(taken == data.size and _last_position(self._memory, lane) == length - 1)

    def evaluate(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Return logits for each chunk that wants them."""
        passes: dict[int | None, list[Chunk]] = {}
        for chunk in chunks:
            alone = len(chunk.tokens) >= _CPU_TILE and not self._on_gpu
            passes.setdefault(chunk.lane if alone else None, []).append(chunk)
        logits = {lane: row for together in passes.values() for lane, row in self._pass(together).items()}
        return [logits[chunk.lane] for chunk in chunks if chunk.wants_logits]

    def _pass(self, chunks: Sequence[Chunk]) -> dict[int, Logits]:
        buffer, position, rows = self._buffer, (llama_cpp.llama_pos * 1)(), {}
        _clear_batch(buffer)
        for chunk in chunks:
            for position[0], token in enumerate(chunk.tokens, chunk.position):
                row = _add_token(buffer, chunk.lane, token)
                if row < 0 or not _set_position(buffer, row, position):
                    raise ModelError(f"llama.cpp refused token {token} for lane {chunk.lane} (status {row})")
            if chunk.wants_logits:
                _want_logits(buffer, row, True)
                rows[chunk.lane] = row
        with capture_log() as log:
            status = llama_cpp.llama_process(self._context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, buffer)
        if status != 0:
            raise ModelError(f"llama.cpp failed to decode (status {status}): {log.cause()}")
        # A GPU is still at work here. Wait for it without the GIL, which reading the logits holds.
        llama_cpp.llama_synchronize(self._context)
        return {
            lane: np.ctypeslib.as_array(_get_logits(self._context, row), (self._vocabulary_size,)).copy()
            for lane, row in rows.items()
        }


def _bytes_at(array: NDArray[np.uint8]) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * array.size).from_address(array.ctypes.data)


def _context_params(
    model: llama_cpp.llama_model_p, spec: ModelSpec, batch: int, stop: StopFlag
) -> llama_cpp.llama_context_params:
    params: llama_cpp.llama_context_params = llama_cpp.llama_context_default_params()
    # One pool of cells lets lanes share a prefix. It has room for every lane at its longest, so it is
    # never full. But llama.cpp never reuses a shared cell that has left a sliding window, so there each
    # lane gets a ring of its own, which need be little longer than the window.
    params.kv_unified = llama_cpp.llama_model_n_swa(model) <= 0
    params.swa_full = False
    params.type_k = params.type_v = _KV_TYPES[spec.kv_type]
    params.n_ctx = spec.lanes * spec.tokens_per_lane
    params.n_seq_max = params.n_outputs_max = spec.lanes
    params.n_batch = params.n_ubatch = max(batch, 2 * spec.lanes)
    params.n_threads = params.n_threads_batch = spec.threads or default_threads()
    params.no_perf = True
    # llama.cpp polls this after every operation of a step, so it must not need the GIL. The flag is
    # a C string that is empty until it is set, which makes strlen the predicate.
    params.abort_callback = ctypes.cast(ctypes.CDLL(None).strlen, llama_cpp.ggml_abort_callback)
    params.abort_callback_data = stop.pointer
    return params


def default_threads() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # On a larger machine half the CPUs are usually second threads of a core, which slow decoding down.
    return min(cpus, max(4, cpus // 2), 16)

"""A llama.cpp context and its KV cache. Every method must be called on llama.cpp's thread."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from colony.llm.errors import ModelError
from colony.llm.llama.batch import TokenBatch
from colony.llm.llama.context_params import open_cache
from colony.llm.llama.footprint import read_footprint
from colony.llm.llama.ggml import gpus
from colony.llm.llama.native import holding_gil
from colony.llm.llama.scheduler import Chunk
from colony.llm.llama.thread import StopFlag
from colony.llm.llama.weights import Weights
from colony.llm.spec import ModelSpec

Logits = NDArray[np.float32]

_get_logits = holding_gil(llama_cpp.llama_get_logits_ith)
_first_position = holding_gil(llama_cpp.llama_memory_seq_pos_min)
_last_position = holding_gil(llama_cpp.llama_memory_seq_pos_max)

# ggml's flash attention on a CPU takes this many tokens at a time, and runs each of them over the cells of
# every lane in the pass. So a chunk at least this long is cheapest in a pass of its own.
_CPU_TILE = 64


class LlamaContext:
    """Implements the scheduler's `KvCache`, and evaluates its steps. Closing `resources` frees it."""

    def __init__(self, weights: Weights, spec: ModelSpec, stop: StopFlag, resources: ExitStack) -> None:
        model, on_gpu = weights.model, bool(gpus())
        trained = llama_cpp.llama_model_n_ctx_train(model)
        if 0 < trained < spec.tokens_per_lane:
            raise ModelError(
                f"{spec.name} was trained on {trained} tokens; "
                f"lower tokens_per_lane from {spec.tokens_per_lane}"
            )
        cache = open_cache(model, spec, stop, on_gpu=on_gpu, cpu_layers=weights.has_cpu_layers)
        context, log = resources.enter_context(cache)
        memory = llama_cpp.llama_get_memory(context)
        assert memory
        self._context, self._memory = context, memory
        self._batch = TokenBatch(context, resources)
        self._on_gpu = on_gpu
        self._recurrent = llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        self._window = llama_cpp.llama_model_n_swa(model)
        vocab = llama_cpp.llama_model_get_vocab(model)
        self._row = ctypes.c_float * llama_cpp.llama_vocab_n_tokens(vocab)
        self.batch = self._batch.size
        self.max_checkpoints = spec.checkpoints if self._recurrent or self._window > 0 else 0
        self.defers_copies = bool(self._window > 0)
        self.footprint = read_footprint(spec, weights, log, on_gpu=on_gpu)
        self.layout = llama_cpp.__version__, on_gpu, spec.kv_type, spec.lanes if self._window > 0 else 1
        """What a saved lane must have in common with this cache, in addition to the weights."""

    def can_rewind(self, lane: int, length: int) -> bool:
        # A sliding-window cache drops old tokens, and then reports success for a rewind that needs them.
        needed_from = max(0, length - self._window) if self._window > 0 else 0
        return not self._recurrent and bool(0 <= _first_position(self._memory, lane) <= needed_from)

    def rewind(self, lane: int, length: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, lane, length, -1))

    def share(self, source: int, target: int) -> None:
        # Always the whole lane, which is the one copy that every kind of cache supports.
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def get_state(self, lane: int, *, checkpoint: bool = False) -> memoryview:
        flags = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if checkpoint else 0
        state = np.empty(llama_cpp.llama_state_seq_get_size_ext(self._context, lane, flags), np.uint8)
        size = llama_cpp.llama_state_seq_get_data_ext(
            self._context, _bytes_at(state), state.size, lane, flags
        )
        return state[:size].data

    def set_state(self, lane: int, state: memoryview, length: int, *, checkpoint: bool = False) -> bool:
        """llama.cpp does not notice a damaged state."""
        flags = llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY if checkpoint else 0
        data = np.frombuffer(state, np.uint8)
        taken = llama_cpp.llama_state_seq_set_data_ext(self._context, _bytes_at(data), data.size, lane, flags)
        return bool(0 < taken == data.size and _last_position(self._memory, lane) == length - 1)

    def evaluate(self, chunks: Sequence[Chunk]) -> list[Logits]:
        """Return logits for each chunk that wants them."""
        passes: dict[int | None, list[Chunk]] = {}
        for chunk in chunks:
            alone = len(chunk.tokens) >= _CPU_TILE and not self._on_gpu
            passes.setdefault(chunk.lane if alone else None, []).append(chunk)
        logits = {lane: row for together in passes.values() for lane, row in self._pass(together).items()}
        return [logits[chunk.lane] for chunk in chunks if chunk.wants_logits]

    def _pass(self, chunks: Sequence[Chunk]) -> dict[int, Logits]:
        return {lane: self._logits(row) for lane, row in self._batch.run(chunks).items()}

    def _logits(self, row: int) -> Logits:
        address = ctypes.addressof(_get_logits(self._context, row).contents)
        return np.frombuffer(self._row.from_address(address), np.float32).copy()


def _bytes_at(array: NDArray[np.uint8]) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * array.size).from_address(array.ctypes.data)

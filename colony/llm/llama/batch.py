"""Evaluate one batch of tokens in a llama.cpp context."""

from collections.abc import Sequence
from contextlib import ExitStack

import llama_cpp

from colony.llm.errors import ModelError
from colony.llm.llama.native import capture_log, holding_gil
from colony.llm.llama.scheduler import Chunk

_clear = holding_gil(llama_cpp.llama_batch_ext_clear)
_add_token = holding_gil(llama_cpp.llama_batch_ext_add_token)
_set_position = holding_gil(llama_cpp.llama_batch_ext_set_pos)
_want_output = holding_gil(llama_cpp.llama_batch_ext_set_output_logits)


class TokenBatch:
    def __init__(self, context: llama_cpp.llama_context_p, resources: ExitStack) -> None:
        buffer = llama_cpp.llama_batch_ext_init(context)
        if not buffer:
            raise ModelError("llama.cpp could not allocate a batch")
        resources.callback(llama_cpp.llama_batch_ext_free, buffer)
        self._context, self._buffer = context, buffer
        self.size: int = llama_cpp.llama_n_batch(context)
        """llama.cpp silently clamps this, and aborts on a longer batch."""

    def run(self, chunks: Sequence[Chunk], *, all_outputs: bool = False) -> dict[int, int]:
        """Evaluate the chunks. Return, by lane, the row of each that wants logits."""
        buffer, position, rows = self._buffer, (llama_cpp.llama_pos * 1)(), {}
        _clear(buffer)
        for chunk in chunks:
            for position[0], token in enumerate(chunk.tokens, chunk.position):
                row = _add_token(buffer, chunk.lane, token)
                if row < 0 or not _set_position(buffer, row, position):
                    raise ModelError(f"llama.cpp refused token {token} for lane {chunk.lane} (status {row})")
                if all_outputs:
                    _want_output(buffer, row, True)
            if chunk.wants_logits:
                _want_output(buffer, row, True)
                rows[chunk.lane] = row
        with capture_log() as log:
            status = llama_cpp.llama_process(self._context, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, buffer)
        if status != 0:
            raise ModelError(f"llama.cpp failed to decode (status {status}): {log.cause()}")
        # A GPU may still be running. Wait here with the GIL released, because reading the outputs holds it.
        llama_cpp.llama_synchronize(self._context)
        return rows

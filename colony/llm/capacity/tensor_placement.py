"""Which of a model's tensors a placement puts on the GPU, by llama.cpp's rules."""

import re
from collections import Counter

import llama_cpp

from colony.llm.llama.ggml import GgufTensor, cpu_repacks
from colony.llm.llama.weights import EXPERTS, Weights
from colony.llm.sizes import DeviceHostBytes
from colony.llm.spec import Placement

_EMBEDDINGS = "token_embd.weight"
# Rows are only looked up in these, so llama.cpp never moves them.
_INPUT = re.compile(r"(token_embd|position_embd|token_types|value_embd|per_layer_token_embd|mask_embd)\.")
_LAYER = re.compile(r"blk\.(\d+)\.")


class Tensors:
    def __init__(self, weights: Weights, header: dict[str, GgufTensor]) -> None:
        """`weights` are from a dry run, whose log tells which of the header's tensors get loaded."""
        self.layers = int(weights.log.find(r"n_layer_all += (\d+)")[0])
        self._input_bytes = 0
        # The sizes of each layer's tensors. The output is the last layer.
        self._experts: list[list[int]] = [[] for _ in range(self.layers + 1)]
        self._others: list[list[int]] = [[] for _ in range(self.layers + 1)]
        loads = Counter(weights.log.find(r"loading tensor (\S+)"))
        for name in (header.keys() & loads) - set(weights.log.find(r"has unused tensor (\S+)")):
            if _INPUT.match(name):
                self._input_bytes += header[name].size
            else:
                layer = int(found[1]) if (found := _LAYER.match(name)) else self.layers
                (self._experts if re.search(EXPERTS, name) else self._others)[layer].append(header[name].size)
        self.expert_layers = max((n + 1 for n, sizes in enumerate(self._experts) if sizes), default=0)
        """No later layer has experts."""
        # Tied embeddings are stored twice, unless input and output use the same buffer type.
        self._tied_bytes, self._tied_repacked = 0, False
        if loads[_EMBEDDINGS] > 1:
            self._tied_bytes, kind = header[_EMBEDDINGS]
            rows = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(weights.model))
            self._tied_repacked = cpu_repacks(kind, rows, llama_cpp.llama_model_n_embd(weights.model))

    def on_cpu(self) -> DeviceHostBytes:
        layers = sum(map(sum, self._experts + self._others))
        return DeviceHostBytes(self._input_bytes + layers + self._tied_bytes * self._tied_repacked, 0)

    def on_gpu(self, placement: Placement) -> DeviceHostBytes:
        layers, in_ram = sum(map(sum, self._experts + self._others)), sum(map(sum, self._in_ram(placement)))
        if placement.gpu_layers:
            return DeviceHostBytes(layers - in_ram + self._tied_bytes, self._input_bytes + in_ram)
        repacked = self._tied_repacked and not placement.mapped
        return DeviceHostBytes(0, self._input_bytes + in_ram + self._tied_bytes * repacked)

    def largest_in_ram(self, placement: Placement) -> int:
        return max((max(sizes) for sizes in self._in_ram(placement) if sizes), default=0)

    def _in_ram(self, placement: Placement) -> list[list[int]]:
        first = placement.first_on_gpu(self.layers)
        return self._others[:first] + self._experts[: max(first, placement.experts_in_ram)]

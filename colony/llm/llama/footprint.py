"""Parse llama.cpp's log for the memory that it allocated. It has no C function for this."""

import math
import re
from typing import NamedTuple

import llama_cpp

from colony.llm.llama.context_params import embedder_tokens, is_embedder
from colony.llm.llama.native import LlamaLog
from colony.llm.llama.weights import Weights
from colony.llm.sizes import MIB, DeviceHostBytes
from colony.llm.spec import Footprint, ModelSpec

_HOST = re.compile(r"^CPU|_Host$")
_CACHE_LINES = (
    r"(creating +SWA KV cache)"
    r"|(?:llama_kv_cache:|llama_memory_recurrent,) layer +(\d+): dev"
    r"|llama_(kv_cache|memory_recurrent): size = *([\d.]+) MiB \( *(\d+) cells, *\d+ layers, *\d+/?(\d*) seqs"
)
_ROUNDING = 0.005 * MIB  # Of the log's figures.
_STATE_HEADER_BYTES = 32
"""The most that a saved state spends on describing one cell, layer or stream."""


class LoggedCache(NamedTuple):
    """One cache, as the log describes it. A hybrid or sliding-window model has several, split by layer."""

    size: int
    cells: int
    layers: list[int]
    recurrent: bool
    sliding: bool


def read_footprint(spec: ModelSpec, weights: Weights, cache_log: LlamaLog, *, on_gpu: bool) -> Footprint:
    return footprint_of(
        spec,
        weights.model,
        read_caches(cache_log),
        weights=buffer_bytes(weights.log, "model", on_gpu=on_gpu),
        kv=buffer_bytes(cache_log, "KV|RS", on_gpu=on_gpu),
        compute=buffer_bytes(cache_log, "compute|output", on_gpu=on_gpu),
        on_gpu=on_gpu,
    )


def footprint_of(
    spec: ModelSpec,
    model: llama_cpp.llama_model_p,
    caches: list[LoggedCache],
    *,
    weights: DeviceHostBytes,
    kv: DeviceHostBytes,
    compute: DeviceHostBytes,
    on_gpu: bool,
) -> Footprint:
    embeds = is_embedder(model)
    checkpoints = 0 if embeds else _checkpoint_bytes(spec, model, caches)
    return Footprint(
        slots=spec.lanes,
        tokens_per_slot=embedder_tokens(model, spec) if embeds else spec.tokens_per_lane,
        kv_bytes=kv.device,
        weights_bytes=weights.device,
        compute_bytes=compute.device,
        checkpoint_bytes=checkpoints,
        host_bytes=weights.host + kv.host + compute.host + checkpoints if on_gpu else 0,
        host_weights_bytes=weights.host,
        host_kv_bytes=kv.host,
    )


def read_caches(log: LlamaLog) -> list[LoggedCache]:
    """A dry run logs its buffers as empty, but it gives these figures as a real load does."""
    caches: list[LoggedCache] = []
    layers, sliding = [], False
    for announces_sliding, layer, kind, size, cells, streams in log.find(_CACHE_LINES):
        if announces_sliding:
            sliding = True
        elif layer:
            layers.append(int(layer))
        else:
            recurrent = kind == "memory_recurrent"
            caches.append(
                LoggedCache(_bytes([size]), int(cells) * int(streams or 1), layers, recurrent, sliding)
            )
            layers, sliding = [], False
    return caches


def _checkpoint_bytes(spec: ModelSpec, model: llama_cpp.llama_model_p, caches: list[LoggedCache]) -> int:
    """A checkpoint holds a lane's recurrent state, and the cells of its sliding layers within the window."""
    window = min(llama_cpp.llama_model_n_swa(model), spec.tokens_per_lane)
    each = 0
    for cache in caches:
        if cache.layers and (cells := 1 if cache.recurrent else window * cache.sliding):
            each += math.ceil((cache.size + _ROUNDING) * cells / cache.cells)
            each += _STATE_HEADER_BYTES * (cells + len(cache.layers) + spec.lanes + 1)
    return spec.lanes * spec.checkpoints * each


def buffer_bytes(log: LlamaLog, kinds: str, *, on_gpu: bool) -> DeviceHostBytes:
    found = log.find(rf": +(\S+) +({kinds}) buffer size = *([\d.]+) MiB")
    # A compute buffer may be reserved more than once, and the last time counts.
    buffers = {(place, kind if kind == "compute" else n): size for n, (place, kind, size) in enumerate(found)}
    host = _bytes([size for (place, _), size in buffers.items() if on_gpu and _HOST.search(place)])
    return DeviceHostBytes(_bytes(list(buffers.values())) - host, host)


def _bytes(mebibytes: list[str]) -> int:
    return round(sum(map(float, mebibytes)) * MIB)

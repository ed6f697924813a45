"""Loading a model's weights."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import llama_cpp

from colony.llm.errors import ModelError
from colony.llm.llama.ggml import cpu_buffer_type, start_devices
from colony.llm.llama.native import LlamaLog, capture_log
from colony.llm.llama.thread import StopFlag
from colony.llm.spec import Placement

EXPERTS = r"\.ffn_(?:up|down|gate|gate_up)_(?:ch)?exps\."
"""Part of the name of each tensor of routed experts. A shared expert runs for every token, and is not one."""


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Weights(NamedTuple):
    model: llama_cpp.llama_model_p
    log: LlamaLog

    @property
    def has_cpu_layers(self) -> bool:
        return bool(self.log.find(r"layer +0 assigned to device CPU"))


@contextmanager
def open_weights(
    path: Path,
    placement: Placement,
    stop: StopFlag,
    *,
    dry: bool = False,
    metadata: Mapping[str, str | int] | None = None,
) -> Iterator[Weights]:
    """With `dry`, read the header alone: neither the weights nor any context of theirs takes memory.

    `metadata` overrides entries of the header.
    """
    start_devices()
    params = llama_cpp.llama_model_default_params()
    params.n_gpu_layers = placement.gpu_layers
    overrides = (_Override * 2)()  # An empty one ends the list. The model keeps a pointer to it.
    if placement.experts_in_ram:
        layers = "|".join(map(str, range(placement.experts_in_ram)))
        overrides[0] = _Override(rf"^blk\.(?:{layers}){EXPERTS}".encode(), cpu_buffer_type())
        params.tensor_buft_overrides = ctypes.addressof(overrides)
    if metadata:
        params.kv_overrides = _entries(metadata)
    params.no_alloc = dry
    mapped = placement.mapped and not dry
    params.load_mode = llama_cpp.LLAMA_LOAD_MODE_MMAP if mapped else llama_cpp.LLAMA_LOAD_MODE_NONE
    params.use_extra_bufts = not placement.mapped  # Repacking for the CPU would copy what is mapped.
    params.lazy_mode = llama_cpp.LLAMA_LAZY_MODE_OFF
    params.progress_callback = llama_cpp.llama_progress_callback(lambda *_: not stop.is_set())
    with capture_log() as log:
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise ModelError(f"llama.cpp cannot load {path}: {log.cause()}; is it a complete GGUF file?")
    try:
        if llama_cpp.llama_model_has_encoder(model) or llama_cpp.llama_model_is_diffusion(model):
            raise ModelError(f"{path} is an encoder or diffusion model; name a chat model")
        yield Weights(model, log)
    finally:
        llama_cpp.llama_model_free(model)


def _entries(metadata: Mapping[str, str | int]) -> "ctypes.Array[llama_cpp.llama_model_kv_override]":
    entries = (llama_cpp.llama_model_kv_override * (len(metadata) + 1))()  # An empty one ends the list.
    for entry, (key, value) in zip(entries, metadata.items(), strict=False):
        entry.key = key.encode()
        if isinstance(value, str):
            entry.tag, entry.value.val_str = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_STR, value.encode()
        else:
            entry.tag, entry.value.val_i64 = llama_cpp.LLAMA_KV_OVERRIDE_TYPE_INT, value
    return entries

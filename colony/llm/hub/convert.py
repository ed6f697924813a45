"""Convert a repository's safetensors to a GGUF.

A wrong conversion still writes plausible English, so whatever is not known to convert exactly is refused.
"""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import gguf
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from colony.llm.errors import ModelError
from colony.llm.hub.architecture import ModelArchitecture, ReadJson, TensorMapping
from colony.llm.hub.config_checks import conversion_error, require
from colony.llm.hub.decoder import llama, smollm3
from colony.llm.hub.encoder import bert
from colony.llm.hub.tokenizer import tokenizer_metadata

_ARCHITECTURES: dict[str, Callable[[ReadJson], ModelArchitecture]] = {
    "LlamaForCausalLM": llama,
    "SmolLM3ForCausalLM": smollm3,
    "BertModel": bert,
    "BertForMaskedLM": bert,
}
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_VALUES_PER_CHUNK = 2**20


class RepoFiles(Protocol):
    files: list[str]

    def get(self, file: str) -> Path: ...


class _StoredTensor(Struct, frozen=True):
    """Where a tensor is in the safetensors."""

    file: Path
    offset: int
    dtype: str
    sizes: tuple[int, ...]


def describe(repo: RepoFiles) -> ModelArchitecture:
    """Read a model's config and tokenizer files, or raise `ModelError` naming what cannot be converted."""

    @cache
    def read(file: str) -> Any:
        try:
            return json.loads(repo.get(file).read_bytes()) if file in repo.files else {}
        except json.JSONDecodeError as error:
            raise conversion_error(f"its {file} is not JSON ({error})") from error

    if not (config := read("config.json")):
        raise ModelError("it has no GGUF model, and no config.json to convert from; name a GGUF repository")
    require(config, {"architectures": [[name] for name in _ARCHITECTURES]}, "config")
    network = _ARCHITECTURES[config["architectures"][0]](read)
    metadata = network.metadata | tokenizer_metadata(read, network.vocab_size)
    template = read("tokenizer_config.json").get("chat_template")
    if "chat_template.jinja" in repo.files:
        template = repo.get("chat_template.jinja").read_text(encoding="utf-8")
    elif isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    if template:
        metadata["tokenizer.chat_template"] = template
    return replace(network, metadata=metadata)


def write_header(network: ModelArchitecture, target: Path, name: str) -> None:
    """Write all of the model but its weights."""
    with closing(gguf.GGUFWriter(target, network.architecture)) as writer:
        writer.add_name(name)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in network.metadata.items():
            if type(value) is int and key != "general.sampling.top_k":
                writer.add_uint32(key, value)
            elif isinstance(value, bytes):
                writer.add_array(key, value)
            else:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for key, tensor in network.tensors.items():
            size = math.prod(gguf.quant_shape_to_byte_shape(tensor.sizes, tensor.stored_as))
            writer.add_tensor_info(key, tensor.sizes, np.dtype(np.float32), size, tensor.stored_as)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()


def write_gguf(network: ModelArchitecture, weights: Sequence[Path], target: Path, name: str) -> None:
    """Write the model to `target`, holding a few rows of one tensor in memory at a time."""
    stored = {key.removeprefix(network.prefix): where for file in weights for key, where in _contents(file)}
    _check(network, stored)
    write_header(network, target, name)
    with target.open("ab") as file:
        for tensor in track(network.tensors.values(), f"Converting {name}", console=Console(stderr=True)):
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            for rows in _rows(tensor, stored[tensor.source]):
                file.write(gguf.quantize(rows, tensor.stored_as).tobytes())
        file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
        file.flush()
        os.fsync(file.fileno())


def _check(network: ModelArchitecture, stored: dict[str, _StoredTensor]) -> None:
    for tensor in network.tensors.values():
        if (found := stored.get(tensor.source)) is None:
            raise conversion_error(f"it has no tensor {tensor.source}")
        sizes = tensor.source_rows or tensor.sizes[0], *tensor.sizes[1:]
        if found.sizes != sizes:
            raise conversion_error(
                f"its tensor {tensor.source} is {found.sizes}, where its config implies {sizes}"
            )
        if found.dtype not in _DTYPES:
            raise conversion_error(f"its tensor {tensor.source} is {found.dtype}")
    for key in sorted(stored.keys() - {tensor.source for tensor in network.tensors.values()}):
        if not re.fullmatch(network.unused, key):
            raise conversion_error(f"its tensor {key} is not part of the architecture {network.architecture}")


def _contents(path: Path) -> Iterator[tuple[str, _StoredTensor]]:
    size = path.stat().st_size
    damaged = ModelError(f"{path} is damaged; delete it, and it will be downloaded again")
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > size:
            raise damaged
        entries = json.loads(file.read(start - 8))
    entries.pop("__metadata__", None)
    for key, entry in entries.items():
        first, last = entry["data_offsets"]
        if start + last > size:
            raise damaged
        yield key, _StoredTensor(path, start + first, entry["dtype"], tuple(entry["shape"]))


def _rows(tensor: TensorMapping, stored: _StoredTensor) -> Iterator[NDArray[np.float32]]:
    count, columns = tensor.sizes[0], math.prod(tensor.sizes[1:])
    together = tensor.rope_rows or 1
    step = together * max(1, _VALUES_PER_CHUNK // (together * columns))
    with stored.file.open("rb") as file:
        file.seek(stored.offset)
        for first in range(0, count, step):
            rows = _to_float32(np.fromfile(file, _DTYPES[stored.dtype], min(step, count - first) * columns))
            if tensor.rope_rows:
                # transformers rotates a head's row i with row i + half, and llama.cpp with row i + 1.
                rows = rows.reshape(-1, 2, together // 2, columns).swapaxes(1, 2)
            yield rows.reshape(-1, columns)


def _to_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    # numpy has no bfloat16, which is the upper half of a float32.
    if values.dtype == np.uint16:
        return (np.asarray(values, np.uint32) << 16).view(np.float32)
    return np.asarray(values, np.float32)

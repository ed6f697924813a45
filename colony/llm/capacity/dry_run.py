"""What llama.cpp would allocate, from its own dry run on a model's header."""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import llama_cpp

from colony.llm.capacity.tensor_placement import Tensors
from colony.llm.errors import ModelError
from colony.llm.llama.chat import ChatPlanner
from colony.llm.llama.context_params import is_embedder, open_cache
from colony.llm.llama.footprint import LoggedCache, buffer_bytes, footprint_of, read_caches
from colony.llm.llama.ggml import MAX_HEADER_BYTES, GgufLayout, gpus, read_layout
from colony.llm.llama.native import capture_log
from colony.llm.llama.thread import StopFlag
from colony.llm.llama.weights import Weights, open_weights
from colony.llm.model_files import file_parts
from colony.llm.sizes import DeviceHostBytes
from colony.llm.spec import Footprint, ModelSpec, Placement

_MAX_PADDING = 31  # At GGUF's default alignment.


class DryModel:
    """`path` is a model file, or only its header. Closing `resources` frees the dry run."""

    def __init__(self, path: Path, resources: ExitStack, *, on_gpu: bool) -> None:
        layouts = {part: _layout(part) for part in file_parts(path)}
        self._full_length_path = resources.enter_context(_at_full_length(layouts))
        self._resources = resources
        self._on_gpu = on_gpu
        self._has_gpu = on_gpu and bool(gpus())
        self._weights = functools.cache(self._load)
        self._context = functools.cache(self._measure)
        self.footprint = functools.cache(self._footprint)
        self.why_unusable = functools.cache(self._why_unusable)

        weights = self._weights(Placement())
        self._tensors = Tensors(weights, {k: v for one in layouts.values() for k, v in one.tensors.items()})
        self._kv_widths = [int(n) for n in weights.log.find(r"n_embd_k_gqa += \[?([\d, ]+)")[0].split(",")]
        self.layers, self.expert_layers = self._tensors.layers, self._tensors.expert_layers
        self.weights_bytes = self._tensors.on_cpu().device
        self.is_embedder = is_embedder(weights.model)
        self.trained_tokens: int = llama_cpp.llama_model_n_ctx_train(weights.model)
        self.cut_off = any(
            layout.header_bytes < part.stat().st_size < layout.file_bytes for part, layout in layouts.items()
        )
        """The file has some of the weights but not all, as after an interrupted download."""

    def too_long(self, spec: ModelSpec) -> bool:
        return not self.is_embedder and 0 < self.trained_tokens < spec.tokens_per_lane

    def _why_unusable(self, name: str) -> str | None:
        try:
            if not self.is_embedder:
                ChatPlanner(name, self._weights(Placement()).model)
        except ModelError as error:
            return str(error)
        return None

    def _footprint(self, spec: ModelSpec, placement: Placement, *, rough: bool) -> Footprint:
        """`rough` takes the compute buffers from a run with everything on the GPU, which saves a dry load."""
        caches, compute = self._context(spec, placement if self._has_gpu and not rough else Placement())
        first = placement.first_on_gpu(self.layers)
        in_ram = [size for cache in caches for layer, size in self._by_layer(cache).items() if layer < first]
        kv = sum(cache.size for cache in caches)
        kv_in_ram = round(sum(in_ram))
        if self._on_gpu and not self._has_gpu:
            compute = self._estimate_gpu_compute(compute.device, placement, round(max(in_ram, default=0)))
        return footprint_of(
            spec,
            self._weights(Placement()).model,
            caches,
            weights=self._tensors.on_gpu(placement) if self._on_gpu else self._tensors.on_cpu(),
            kv=DeviceHostBytes(kv - kv_in_ram, kv_in_ram),
            compute=compute,
            on_gpu=self._on_gpu,
        )

    def _estimate_gpu_compute(self, on_cpu: int, placement: Placement, cache_in_ram: int) -> DeviceHostBytes:
        """Estimate the compute buffers of a card that is not installed, from those of the CPU.

        A card evaluates the whole prompt, so it copies each tensor in RAM, one at a time. For a layer in RAM
        it also copies the cache, and the attention mask, which is smaller than the CPU's buffer.
        """
        copies = self._tensors.largest_in_ram(placement) + (cache_in_ram + on_cpu if cache_in_ram else 0)
        return DeviceHostBytes(on_cpu + copies, on_cpu)

    def _by_layer(self, cache: LoggedCache) -> dict[int, float]:
        alike = cache.recurrent or len(self._kv_widths) == 1  # A few models' layers differ in width.
        widths = {layer: 1 if alike else self._kv_widths[layer] for layer in cache.layers}
        total = max(1, sum(widths.values()))
        return {layer: cache.size * width / total for layer, width in widths.items()}

    def _load(self, placement: Placement) -> Weights:
        overrides: dict[str, str | int] = {}
        if (
            placement.offloads
        ):  # Load the vocabulary only once: it takes most of a dry load's time and memory.
            first = self._weights(Placement())
            size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(first.model))
            architecture = first.log.find(r"print_info: arch += (\S+)")[0]
            overrides = {"tokenizer.ggml.model": "none", f"{architecture}.vocab_size": size}
        weights = open_weights(self._full_length_path, placement, StopFlag(), dry=True, metadata=overrides)
        return self._resources.enter_context(weights)

    def _measure(self, spec: ModelSpec, placement: Placement) -> tuple[list[LoggedCache], DeviceHostBytes]:
        model, split = self._weights(placement).model, placement.gpu_layers >= 0
        with open_cache(model, spec, StopFlag(), on_gpu=self._on_gpu, cpu_layers=split) as (_, log):
            return read_caches(log), buffer_bytes(log, "compute|output", on_gpu=self._has_gpu)


def _layout(path: Path) -> GgufLayout:
    with capture_log() as log:
        layout = read_layout(path)
    if layout is None and path.stat().st_size <= MAX_HEADER_BYTES:
        # A header that was written alone lacks the padding that would come before the weights.
        with tempfile.NamedTemporaryFile(prefix="colony-header-", buffering=0) as padded:
            padded.write(path.read_bytes() + bytes(_MAX_PADDING))
            layout = read_layout(Path(padded.name))
    if layout is None:
        raise ModelError(f"llama.cpp cannot load {path}: {log.cause()}; is it a GGUF file?")
    return layout


@contextmanager
def _at_full_length(layouts: dict[Path, GgufLayout]) -> Iterator[Path]:
    """llama.cpp checks that every tensor lies within its file. A sparse file passes, and takes no space."""
    first = next(iter(layouts))
    if all(part.stat().st_size >= layout.file_bytes for part, layout in layouts.items()):
        yield first
        return
    with tempfile.TemporaryDirectory(prefix="colony-header-") as folder:
        for part, layout in layouts.items():
            with part.open("rb") as source, Path(folder, part.name).open("wb") as copy:
                copy.write(source.read(layout.header_bytes))
                copy.truncate(layout.file_bytes)
        yield Path(folder, first.name)

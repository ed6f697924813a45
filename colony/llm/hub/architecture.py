"""What the converter needs to know of an architecture."""

from collections.abc import Callable
from typing import Annotated, Any

from gguf import GGMLQuantizationType
from msgspec import Meta, Struct

from colony.llm.hub.config_checks import Metadata

Size = Annotated[int, Meta(ge=1, le=2**24)]
Layers = Annotated[int, Meta(ge=1, le=1024)]
ReadJson = Callable[[str], Any]
"""Returns the content of a repository's JSON file, or {} if there is no such file."""


class TensorMapping(Struct, frozen=True):
    source: str
    """Its name in the safetensors."""
    sizes: tuple[int, ...]
    stored_as: GGMLQuantizationType = GGMLQuantizationType.F32
    rope_rows: int = 0
    """The head size, if each head's rows must be permuted from transformers' order to llama.cpp's."""
    source_rows: int | None = None
    """How many rows the source has, if only the first are kept."""


class ModelArchitecture(Struct, frozen=True):
    architecture: str
    vocab_size: int
    metadata: Metadata
    tensors: dict[str, TensorMapping]
    """By their names in the GGUF."""
    unused: str
    """A regular expression for the source's tensors that are ignored."""
    prefix: str = ""
    """What a checkpoint may put before the names of its tensors."""

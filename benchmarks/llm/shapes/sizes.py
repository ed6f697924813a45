"""The sizes of real models, and of a toy for each architecture."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

Architecture = Literal["llama", "gemma3", "qwen35", "qwen35moe", "gpt-oss"]


@dataclass(frozen=True)
class Experts:
    count: int = 8
    used: int = 2


@dataclass(frozen=True)
class Shape:
    """The defaults are a toy that loads in milliseconds."""

    architecture: Architecture
    layers: int = 2
    width: int = 64
    inner: int = 64
    """The width of the feed-forward network, or of one expert."""
    heads: int = 2
    kv_heads: int = 2
    head: int = 32
    vocabulary: int = 259
    context: int = 4096
    tied: bool = True
    """Whether the token embeddings are also the output matrix. In gpt-oss they never are."""
    full_every: int = 2
    """One layer in this many has full attention. The rest use a sliding window, or in a hybrid recurrence."""
    window: int = 16
    state: int = 32
    state_heads: int = 2
    state_key_heads: int = 1
    experts: Experts = Experts()
    """For qwen35moe and gpt-oss."""

    @property
    def is_hybrid(self) -> bool:
        return self.architecture in ("qwen35", "qwen35moe")

    @property
    def slides(self) -> bool:
        return self.architecture in ("gemma3", "gpt-oss")

    @property
    def has_experts(self) -> bool:
        return self.architecture in ("qwen35moe", "gpt-oss")


TOYS = {architecture: Shape(architecture) for architecture in get_args(Architecture)}

_QWEN = Shape(
    "qwen35",
    head=256,
    vocabulary=248320,
    context=262144,
    tied=False,
    full_every=4,
    state=128,
    state_key_heads=16,
)
_QWEN_EXPERTS = replace(_QWEN, architecture="qwen35moe", kv_heads=2, experts=Experts(256, 8))
_GPT_OSS = Shape(
    "gpt-oss",
    width=2880,
    inner=2880,
    heads=64,
    kv_heads=8,
    head=64,
    vocabulary=201088,
    context=131072,
    tied=False,
    window=128,
)

KNOWN = {
    "Llama-3-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, False),
    "Gemma-3-12B": Shape("gemma3", 48, 3840, 15360, 16, 8, 256, 262208, 131072, True, 6, window=1024),
    "Qwen3.5-9B": replace(_QWEN, layers=32, width=4096, inner=12288, heads=16, kv_heads=4, state_heads=32),
    "Qwen3.5-27B": replace(_QWEN, layers=64, width=5120, inner=17408, heads=24, kv_heads=4, state_heads=48),
    "Qwen3.5-35B-A3B": replace(_QWEN_EXPERTS, layers=40, width=2048, inner=512, heads=16, state_heads=32),
    "Qwen3.5-122B-A10B": replace(_QWEN_EXPERTS, layers=48, width=3072, inner=1024, heads=32, state_heads=64),
    "gpt-oss-20b": replace(_GPT_OSS, layers=24, experts=Experts(32, 4)),
    "gpt-oss-120b": replace(_GPT_OSS, layers=36, experts=Experts(128, 4)),
}

_SMALL = Shape("gpt-oss", 8, 256, 2048, 4, 2, 64, 8000, tied=False, window=128, experts=Experts(64, 1))
SMALL = {
    "small-gpt-oss": _SMALL,
    "small-hybrid": replace(_SMALL, architecture="qwen35", width=512, inner=8192, full_every=4, state=128),
}
"""Large enough to measure their memory, and small enough for a CPU."""

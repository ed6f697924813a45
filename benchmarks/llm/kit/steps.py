"""What the kit measures. A run may be cut short, so the steps that matter most go first."""

from typing import NamedTuple

GIB = 1024
RTX_4090, RTX_3060 = 23 * GIB, 11 * GIB
"""What these cards have for models after the reserve, in MiB."""


class Step(NamedTuple):
    part: str
    shape: str = ""
    """The model that is written for it, unless it makes its own."""
    budget: int = RTX_4090
    """A larger card is limited to this many MiB."""
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        words = self.part, self.shape, "" if self.budget == RTX_4090 else f"in-{self.budget}MiB"
        return "-".join(filter(None, words))


def _memory(shape: str, lanes: int, budget: int = RTX_4090) -> Step:
    return Step("memory", shape, budget, ("--lanes", str(lanes)))


# Steps of one shape are together, since one model is on disk at a time.
ON_A_CARD = [
    Step("abort"),
    Step("reuse"),
    _memory("Qwen3.5-27B", 8),
    Step("decoding", "Qwen3.5-27B"),
    Step("council", "Qwen3.5-27B"),
    _memory("Qwen3.5-27B", 2, RTX_3060),
    _memory("gpt-oss-120b", 4),
    Step("decoding", "gpt-oss-120b", options=("--repeats", "1")),
    _memory("Qwen3.5-35B-A3B", 8),
    Step("decoding", "Qwen3.5-35B-A3B"),
    Step("council", "Qwen3.5-35B-A3B"),
    Step("preemption", "Qwen3.5-35B-A3B"),
    _memory("Qwen3.5-122B-A10B", 4),
    _memory("gpt-oss-20b", 8),
    Step("council", "gpt-oss-20b"),
]

# The same parts with an RPC server as the card. A small budget makes experts, or layers, go to RAM.
REHEARSAL = [
    Step("abort"),
    Step("reuse"),
    _memory("small-hybrid", 2, 100),
    Step("decoding", "small-hybrid", options=("--repeats", "1")),
    Step("council", "small-hybrid", options=("--repeats", "1")),
    Step("preemption", "small-hybrid", options=("--repeats", "1")),
    _memory("small-gpt-oss", 2),
    _memory("small-gpt-oss", 2, 200),
    Step("decoding", "small-gpt-oss", 200, ("--repeats", "1")),
]

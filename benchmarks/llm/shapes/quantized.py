"""Random quantized weights at full size, written as fast as the disk takes them.

Each matrix is cut from a pool of random blocks, and is scaled so that activations stay near 1 at any depth.
"""

import math
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from benchmarks.llm.shapes.header import CHATML, word_vocabulary, write_header
from benchmarks.llm.shapes.sizes import Shape
from benchmarks.llm.shapes.tensors import Tensor, tensors

Blocks = NDArray[np.uint8]

# Jinja drops a template's last newline, and a reply must follow the prompt as it does in the next turn.
DEFAULT_TEMPLATE = CHATML + "\n"
_POOL_BLOCKS = 2**18
_INTO_THE_RESIDUAL = "attn_output", "ssm_out", "ffn_down"


def write_quantized(
    shape: Shape,
    path: Path,
    *,
    template: str = DEFAULT_TEMPLATE,
    kind: Kind | None = None,
    most_bytes: int | None = None,
) -> Path:
    """Write a model that answers in made-up words, and never ends a greedy reply by itself.

    `kind` gives all its matrices one type: F32, Q8_0, Q4_0 or MXFP4. Once the file takes `most_bytes` of
    disk, the remaining experts are sparse holes. They are routed to, read and multiplied, and give zeros.
    """
    tokens, first_word = word_vocabulary(shape.vocabulary, template)
    listed = [t if t.kind is Kind.F32 or kind is None else t._replace(kind=kind) for t in tensors(shape)]
    starts, end = write_header(shape, path, listed, tokens, template)
    os.truncate(path, end)
    random = np.random.default_rng(0)
    pool = cache(partial(_random_blocks, random))
    output = next((t for t in starts if t.name == "output.weight"), None)
    room = math.inf if most_bytes is None else most_bytes - sum(t.bytes for t in starts if not t.is_expert)
    with path.open("r+b") as file:
        for tensor, start in starts.items():
            room -= tensor.is_expert * tensor.bytes
            if tensor.is_expert and room < 0:
                continue
            # Bytes and markers keep a row of zeros, so some word always has a higher logit.
            skipped = first_word * tensor.bytes // shape.vocabulary if tensor == output else 0
            file.seek(start + skipped)
            file.writelines(_values(shape, tensor, tensor.bytes - skipped, random, pool))
    return path


def _values(
    shape: Shape,
    tensor: Tensor,
    size: int,
    random: np.random.Generator,
    pool: Callable[[Kind, float], Blocks],
) -> Iterator[memoryview]:
    if tensor.name.endswith("bias"):
        return
    if len(tensor.sizes) == 1 and "gate_inp" not in tensor.name:
        yield np.full(tensor.sizes, -0.01 if tensor.name.endswith("ssm_a") else 1, np.float32).data
        return
    blocks = pool(tensor.kind, _deviation(shape, tensor))
    left = size // blocks.shape[1]
    while left:
        cut = blocks[random.integers(len(blocks) // 2) :][:left]
        left -= len(cut)
        yield cut.data


def _deviation(shape: Shape, tensor: Tensor) -> float:
    if tensor.name == "token_embd.weight":
        return 1
    # If the layers outweighed the embedding, deep layers would see all tokens alike and use the same experts.
    damping = 2 * shape.layers if any(name in tensor.name for name in _INTO_THE_RESIDUAL) else 1
    return 1 / math.sqrt(tensor.sizes[-1] * damping)


def _random_blocks(random: np.random.Generator, kind: Kind, deviation: float) -> Blocks:
    """Return a row of bytes for each block. The weights have a mean of 0, and about this deviation."""
    if kind is Kind.F32:
        return (deviation * random.standard_normal((16 * _POOL_BLOCKS, 1))).astype(np.float32).view(np.uint8)
    blocks = random.integers(256, size=(_POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if kind is Kind.MXFP4:
        # A block starts with a power of two, biased by 127, for values whose root mean square is 2.93.
        blocks[:, 0] = 127 + round(math.log2(deviation / 2.93))
        return blocks
    # The others start with a 16-bit scale. A random sign cancels the mean of their integers, which is -0.5.
    integers = 2 ** {Kind.Q4_0: 4, Kind.Q8_0: 8}[kind]
    scales = random.choice([-1, 1], (_POOL_BLOCKS, 1)) * deviation * math.sqrt(12) / integers
    blocks[:, :2] = scales.astype(np.float16).view(np.uint8)
    return blocks

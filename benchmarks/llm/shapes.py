"""GGUF files with the shape of a dense, a sliding-window or a hybrid model, and no training.

Memory depends on the shape alone, so these stand in for models that are too large to download.
"""

import math
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import gguf
import numpy as np

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)

Architecture = Literal["llama", "gemma3", "qwen35"]


@dataclass(frozen=True)
class Shape:
    """The defaults are a toy that loads in milliseconds."""

    architecture: Architecture
    layers: int = 2
    width: int = 64
    inner: int = 64
    heads: int = 2
    kv_heads: int = 2
    head: int = 32
    vocabulary: int = 259
    context: int = 4096
    tied: bool = True
    full_every: int = 2
    """Of so many layers one has full attention. The rest slide (gemma3) or are recurrent (qwen35)."""
    window: int = 16
    state: int = 32
    state_heads: int = 2


KNOWN = {
    "Llama-3-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, False),
    "Gemma-3-12B": Shape("gemma3", 48, 3840, 15360, 16, 8, 256, 262208, 131072, True, 6, window=1024),
    "Qwen3.5-9B": Shape("qwen35", 32, 4096, 12288, 16, 4, 256, 248320, 131072, False, 4, 0, 128, 32),
}


def byte_tokens() -> list[str]:
    """Spell the 256 bytes as byte-level BPE does, so that a byte's token id is its value."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    return [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)]


def write_random(
    shape: Shape, path: Path, *, scale: float = 0.2, template: str | None = CHATML, pre: str = "smollm"
) -> Path:
    """Write a model with random weights and a token for each byte."""
    random = np.random.default_rng(0)
    with closing(_writer(shape, path, template, pre)) as writer:
        for name, sizes in _tensors(shape).items():
            values = np.ones(sizes) if len(sizes) == 1 else scale * random.standard_normal(sizes)
            # ssm_a is a rate of decay. Near zero, the state remembers the start of a prompt.
            writer.add_tensor(name, (values * (-0.01 if name.endswith("ssm_a") else 1)).astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def write_hollow(shape: Shape, path: Path, *, header_only: bool = False) -> Path:
    """Write a Q4_0 model whose weights are a hole in the file, which reads as zeros and takes no disk."""
    weights = 0
    with closing(_writer(shape, path, CHATML, "smollm")) as writer:
        for name, sizes in _tensors(shape).items():
            matrix = len(sizes) == 2 and "conv" not in name
            kind = gguf.GGMLQuantizationType.Q4_0 if matrix else gguf.GGMLQuantizationType.F32
            size = math.prod(gguf.quant_shape_to_byte_shape(sizes, kind))
            writer.add_tensor_info(name, sizes, np.dtype(np.float32), size, kind)
            weights += size + gguf.GGUF_DEFAULT_ALIGNMENT
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    if not header_only:
        os.truncate(path, path.stat().st_size + weights)
    return path


def _writer(shape: Shape, path: Path, template: str | None, pre: str) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_context_length(shape.context)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head)
    writer.add_value_length(shape.head)
    writer.add_layer_norm_rms_eps(1e-5)
    if shape.architecture == "gemma3":
        writer.add_sliding_window(shape.window)
        writer.add_uint32("gemma3.attention.sliding_window_pattern", shape.full_every)
    if shape.architecture == "qwen35":
        writer.add_uint32("qwen35.full_attention_interval", shape.full_every)
        writer.add_rope_dimension_count(shape.head // 4)
        writer.add_rope_dimension_sections([shape.head // 16, shape.head // 32, shape.head // 32, 0])
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(shape.state * shape.state_heads)
        writer.add_ssm_state_size(shape.state)
        writer.add_ssm_time_step_rank(shape.state_heads)
        writer.add_ssm_group_count(shape.state_heads // 2)
    unused = [f"[{n}]" for n in range(259, shape.vocabulary)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([*byte_tokens(), "ĀĀ", "<|im_start|>", "<|im_end|>", *unused])
    writer.add_token_types([1] * 257 + [3, 3] + [1] * len(unused))
    writer.add_token_merges(["Ā Ā"])
    writer.add_bos_token_id(257)
    writer.add_eos_token_id(258)
    writer.add_add_bos_token(False)
    if template is not None:
        writer.add_chat_template(template)
    return writer


def _tensors(shape: Shape) -> dict[str, tuple[int, ...]]:
    tensors = {"token_embd": (shape.vocabulary, shape.width), "output_norm": (shape.width,)}
    if not shape.tied:
        tensors["output"] = shape.vocabulary, shape.width
    for layer in range(shape.layers):
        tensors |= {f"blk.{layer}.{name}": sizes for name, sizes in _block(shape, layer).items()}
    return {
        name if name.endswith(("ssm_a", "bias")) else f"{name}.weight": sizes
        for name, sizes in tensors.items()
    }


def _block(shape: Shape, layer: int) -> dict[str, tuple[int, ...]]:
    width, hybrid = shape.width, shape.architecture == "qwen35"
    norms = {
        "llama": ["ffn_norm"],
        "gemma3": ["ffn_norm", "post_attention_norm", "post_ffw_norm"],
        "qwen35": ["post_attention_norm"],
    }
    block: dict[str, tuple[int, ...]] = dict.fromkeys(["attn_norm", *norms[shape.architecture]], (width,))
    block |= dict.fromkeys(["ffn_gate", "ffn_up"], (shape.inner, width)) | {"ffn_down": (width, shape.inner)}
    if hybrid and (layer + 1) % shape.full_every:
        values = shape.state * shape.state_heads
        block |= {"attn_qkv": (2 * values, width), "attn_gate": (values, width), "ssm_out": (width, values)}
        block |= dict.fromkeys(["ssm_alpha", "ssm_beta"], (shape.state_heads, width))
        block |= dict.fromkeys(["ssm_a", "ssm_dt.bias"], (shape.state_heads,))
        return block | {"ssm_conv1d": (2 * values, 4), "ssm_norm": (shape.state,)}
    queries = shape.heads * shape.head
    block |= {"attn_q": (queries * (2 if hybrid else 1), width), "attn_output": (width, queries)}
    block |= dict.fromkeys(["attn_k", "attn_v"], (shape.kv_heads * shape.head, width))
    if shape.architecture != "llama":
        block |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (shape.head,))
    return block

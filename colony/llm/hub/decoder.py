"""Conversion rules for Llama, and for SmolLM3, which is a Llama without RoPE in every fourth layer."""

from typing import Any

import gguf
from gguf import GGMLQuantizationType
from msgspec import Struct

from colony.llm.hub.architecture import Layers, ModelArchitecture, ReadJson, Size, TensorMapping
from colony.llm.hub.config_checks import Allowed, Metadata, read_as, require

_CONFIG: Allowed = {
    "hidden_act": ["silu", None],
    "rope_scaling": [None],
    "rope_parameters.rope_type": ["default", None],
    "rope_parameters.partial_rotary_factor": [1, None],
    "rope_interleaved": [False, None],
    "partial_rotary_factor": [1, None],
    "attention_bias": [False, None],
    "mlp_bias": [False, None],
    "sliding_window": [None],
    "quantization_config": [None],
}
_NO_ROPE_INTERVAL = 4  # Fixed in llama.cpp.


class _DecoderConfig(Struct, frozen=True):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    max_position_embeddings: Size
    rms_norm_eps: float
    rope_theta: float
    tie_word_embeddings: bool
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None


class _Sampling(Struct, frozen=True):
    do_sample: bool = True
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


def llama(read: ReadJson) -> ModelArchitecture:
    defaults = {"rope_theta": 10_000.0, "tie_word_embeddings": False}
    return _decoder("llama", _shape(read("config.json"), defaults), read)


def smollm3(read: ReadJson) -> ModelArchitecture:
    config = read("config.json")
    defaults = {"rope_theta": 2_000_000.0, "tie_word_embeddings": True, "num_key_value_heads": 4}
    shape = _shape(config, defaults)
    layers = range(1, shape.num_hidden_layers + 1)
    allowed: Allowed = {
        "no_rope_layer_interval": [_NO_ROPE_INTERVAL, None],
        "no_rope_layers": [[int(layer % _NO_ROPE_INTERVAL != 0) for layer in layers], None],
    }
    require(config, allowed, "config")
    return _decoder("smollm3", shape, read)


def _shape(config: dict[str, Any], defaults: dict[str, Any]) -> _DecoderConfig:
    require(config, _CONFIG, "config")
    return read_as(_DecoderConfig, defaults | config | (config.get("rope_parameters") or {}), "config")


def _decoder(architecture: str, shape: _DecoderConfig, read: ReadJson) -> ModelArchitecture:
    width, inner, heads = shape.hidden_size, shape.intermediate_size, shape.num_attention_heads
    kv_heads, head = shape.num_key_value_heads or heads, shape.head_dim or width // heads
    settings = {
        "vocab_size": shape.vocab_size,
        "context_length": shape.max_position_embeddings,
        "embedding_length": width,
        "feed_forward_length": inner,
        "block_count": shape.num_hidden_layers,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": shape.rms_norm_eps,
        "rope.dimension_count": head,
        "rope.freq_base": shape.rope_theta,
    }
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    metadata |= _sampling(read("generation_config.json"))
    metadata["general.file_type"] = int(gguf.LlamaFileType.MOSTLY_Q8_0)

    tensors = {
        "token_embd": _matrix("model.embed_tokens", shape.vocab_size, width),
        "output_norm": TensorMapping("model.norm.weight", (width,)),
    }
    if not shape.tie_word_embeddings:
        tensors["output"] = _matrix("lm_head", shape.vocab_size, width)
    for n in range(shape.num_hidden_layers):
        layer = f"model.layers.{n}"
        tensors |= {
            f"blk.{n}.attn_norm": TensorMapping(f"{layer}.input_layernorm.weight", (width,)),
            f"blk.{n}.attn_q": _matrix(f"{layer}.self_attn.q_proj", heads * head, width, head),
            f"blk.{n}.attn_k": _matrix(f"{layer}.self_attn.k_proj", kv_heads * head, width, head),
            f"blk.{n}.attn_v": _matrix(f"{layer}.self_attn.v_proj", kv_heads * head, width),
            f"blk.{n}.attn_output": _matrix(f"{layer}.self_attn.o_proj", width, heads * head),
            f"blk.{n}.ffn_norm": TensorMapping(f"{layer}.post_attention_layernorm.weight", (width,)),
            f"blk.{n}.ffn_gate": _matrix(f"{layer}.mlp.gate_proj", inner, width),
            f"blk.{n}.ffn_up": _matrix(f"{layer}.mlp.up_proj", inner, width),
            f"blk.{n}.ffn_down": _matrix(f"{layer}.mlp.down_proj", width, inner),
        }
    named = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    return ModelArchitecture(
        architecture, shape.vocab_size, metadata, named, r"lm_head\.weight|.*rotary_emb\.inv_freq"
    )


def _matrix(source: str, rows: int, columns: int, rope_rows: int = 0) -> TensorMapping:
    block, _ = gguf.GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0]
    kind = GGMLQuantizationType.F32 if columns % block else GGMLQuantizationType.Q8_0
    return TensorMapping(f"{source}.weight", (rows, columns), kind, rope_rows)


def _sampling(generation: dict[str, Any]) -> Metadata:
    stated = read_as(_Sampling, generation, "generation_config")
    values = {
        "temp": stated.temperature if stated.do_sample else 0.0,
        "top_k": None if stated.top_k is None else max(stated.top_k, 0),
        "top_p": stated.top_p,
        "min_p": stated.min_p,
        "penalty_repeat": stated.repetition_penalty,
    }
    return {f"general.sampling.{key}": value for key, value in values.items() if value is not None}

"""Conversion rules for BERT as sentence-transformers runs it: the network, and then pooling."""

from typing import Any

import gguf
from gguf import GGMLQuantizationType, PoolingType
from msgspec import Struct

from colony.llm.hub.architecture import Layers, ModelArchitecture, ReadJson, Size, TensorMapping
from colony.llm.hub.config_checks import Allowed, at, conversion_error, read_as, require

_CONFIG: Allowed = {
    "hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh", None],
    "position_embedding_type": ["absolute", None],
    "is_decoder": [False, None],
    "quantization_config": [None],
}
# sentence-transformers has two ways to write a mode: a flag for each, and `pooling_mode`.
_POOLING = {
    "mean_tokens": PoolingType.MEAN,
    "mean": PoolingType.MEAN,
    "cls_token": PoolingType.CLS,
    "cls": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}


class _BertConfig(Struct, frozen=True):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Layers
    num_attention_heads: Size
    max_position_embeddings: Size
    type_vocab_size: Size = 2
    layer_norm_eps: float = 1e-12


class _InputLimits(Struct, frozen=True):
    max_seq_length: Size | None = None
    model_max_length: float = float("inf")


def bert(read: ReadJson) -> ModelArchitecture:
    require(read("config.json"), _CONFIG, "config")
    require(read("config_sentence_transformers.json"), {"default_prompt_name": [None]}, "config")
    shape = read_as(_BertConfig, read("config.json"), "config")
    width, inner, positions = shape.hidden_size, shape.intermediate_size, shape.max_position_embeddings
    limits = read_as(
        _InputLimits, read("tokenizer_config.json") | read("sentence_bert_config.json"), "config"
    )
    # Later positions exist, but the embedder was not trained on them.
    length = int(min(positions, limits.max_seq_length or limits.model_max_length))
    metadata = {
        "general.file_type": int(gguf.LlamaFileType.MOSTLY_F16),
        "bert.context_length": length,
        "bert.embedding_length": width,
        "bert.feed_forward_length": inner,
        "bert.block_count": shape.num_hidden_layers,
        "bert.attention.head_count": shape.num_attention_heads,
        "bert.attention.layer_norm_epsilon": shape.layer_norm_eps,
        "bert.attention.causal": False,
        "bert.pooling_type": int(_pooling(read)),
        "tokenizer.ggml.token_type_count": shape.type_vocab_size,
    }
    tensors = {
        "token_embd.weight": TensorMapping(
            "embeddings.word_embeddings.weight", (shape.vocab_size, width), GGMLQuantizationType.F16
        ),
        "token_types.weight": TensorMapping(
            "embeddings.token_type_embeddings.weight", (shape.type_vocab_size, width)
        ),
        "position_embd.weight": TensorMapping(
            "embeddings.position_embeddings.weight", (length, width), source_rows=positions
        ),
        **_with_bias("token_embd_norm", "embeddings.LayerNorm", width),
    }
    for n in range(shape.num_hidden_layers):
        for name, source, *sizes in (
            ("attn_q", "attention.self.query", width, width),
            ("attn_k", "attention.self.key", width, width),
            ("attn_v", "attention.self.value", width, width),
            ("attn_output", "attention.output.dense", width, width),
            ("attn_output_norm", "attention.output.LayerNorm", width),
            ("ffn_up", "intermediate.dense", inner, width),
            ("ffn_down", "output.dense", width, inner),
            ("layer_output_norm", "output.LayerNorm", width),
        ):
            tensors |= _with_bias(f"blk.{n}.{name}", f"encoder.layer.{n}.{source}", *sizes)
    unused = r"embeddings\.(position|token_type)_ids|pooler\..*|cls\..*"
    return ModelArchitecture("bert", shape.vocab_size, metadata, tensors, unused, prefix="bert.")


def _with_bias(name: str, source: str, *sizes: int) -> dict[str, TensorMapping]:
    kind = GGMLQuantizationType.F16 if len(sizes) == 2 else GGMLQuantizationType.F32
    return {
        f"{name}.weight": TensorMapping(f"{source}.weight", sizes, kind),
        f"{name}.bias": TensorMapping(f"{source}.bias", sizes[:1]),
    }


def _pooling(read: ReadJson) -> PoolingType:
    modules = read("modules.json")
    kinds = [str(at(module, "type")).rpartition(".")[2] for module in modules]
    if not kinds:
        raise conversion_error("it has no modules.json to say how its tokens are pooled into one vector")
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise conversion_error(
            f"its modules.json has {', '.join(kinds):.200}, not Transformer, Pooling, Normalize"
        )
    config: dict[str, Any] = read(f"{at(modules, '1.path')}/config.json")
    flags = [key.removeprefix("pooling_mode_") for key in config if "pooling_mode_" in key and config[key]]
    match config.get("pooling_mode", flags):
        case str(mode) | [str(mode)] if mode in _POOLING:
            return _POOLING[mode]
        case modes:
            raise conversion_error(f"its pooling_mode is {modes!r:.200}, not one of mean, cls and lasttoken")

"""Tiny models with random weights, which load in milliseconds and exercise the real llama.cpp."""

from collections.abc import Callable
from pathlib import Path

import anyio
import gguf
import numpy as np
import pytest

from colony.llm import open_model
from colony.llm.files import find

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
WIDTH = 64


@pytest.fixture(autouse=True)
def lane_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("COLONY_LANE_DIR", str(tmp_path / "lanes"))
    monkeypatch.setenv("COLONY_LANE_QUOTA", "1GiB")
    monkeypatch.delenv("COLONY_MODEL_BUDGET", raising=False)
    return tmp_path / "lanes"


def byte_tokens() -> list[str]:
    """Spell the 256 bytes as byte-level BPE does, so that a byte's token id is its value."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    return [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)]


def tensor_shapes(architecture: str, vocabulary: int) -> dict[str, tuple[int, ...]]:
    square, vector = (WIDTH, WIDTH), (WIDTH,)
    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (vocabulary, WIDTH), last_norm: vector}
    for layer in range(2):
        block: dict[str, tuple[int, ...]] = {"attn_norm": vector, "ffn_norm": vector}
        block |= dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], square)
        if architecture == "lfm2" and layer == 0:
            block["shortconv.conv"] = WIDTH, 3
            block["shortconv.in_proj"] = 3 * WIDTH, WIDTH
            block["shortconv.out_proj"] = square
        else:
            block |= dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], square)
            if architecture == "lfm2":
                block |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (WIDTH // 2,))
            if architecture == "gemma2":
                block |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], vector)
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    return shapes


@pytest.fixture(scope="session")
def make_gguf(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., str]:
    """Write a dense (llama), sliding-window (gemma2) or hybrid (lfm2) model with a token for each byte."""

    def make(
        architecture: str = "llama", *, template: str | None = CHATML, scale: float = 0.2, pre: str = "smollm"
    ) -> str:
        path = tmp_path_factory.mktemp("model") / f"{architecture}.gguf"
        tokens = [*byte_tokens(), "ĀĀ", "<|im_start|>", "<|im_end|>"]
        writer = gguf.GGUFWriter(path, architecture)
        writer.add_context_length(4096)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_block_count(2)
        writer.add_head_count(2)
        writer.add_head_count_kv([0, 2] if architecture == "lfm2" else 2)
        writer.add_layer_norm_rms_eps(1e-5)
        if architecture == "gemma2":
            writer.add_sliding_window(16)
        if architecture == "lfm2":
            writer.add_shortconv_l_cache(3)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_list(tokens)
        writer.add_token_types([1] * 257 + [3, 3])
        writer.add_token_merges(["Ā Ā"])
        writer.add_bos_token_id(257)
        writer.add_eos_token_id(258)
        writer.add_add_bos_token(False)
        if template is not None:
            writer.add_chat_template(template)
        random = np.random.default_rng(0)
        for name, shape in tensor_shapes(architecture, len(tokens)).items():
            values = np.ones(shape) if len(shape) == 1 else scale * random.standard_normal(shape)
            writer.add_tensor(f"{name}.weight", values.astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return str(path)

    return make


@pytest.fixture(scope="session")
def tiny(make_gguf: Callable[..., str]) -> str:
    return make_gguf()


@pytest.fixture(scope="session")
def tiny_vocab() -> dict[str, int]:
    return {text: token for token, text in enumerate([*byte_tokens(), "ĀĀ"])}


@pytest.fixture(scope="session")
def smollm() -> str:
    """The name of the real model, fetched if this machine has never used it."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"

    async def fetch() -> None:
        async with open_model(name):
            pass

    if find(name) is None:
        anyio.run(fetch)
    return name

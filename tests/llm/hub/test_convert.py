import tracemalloc
from contextlib import closing

import gguf
import llama_cpp
import numpy as np
import pytest

from colony.llm import ChatMessage, ModelError, ModelSpec, open_model
from colony.llm.hub import convert
from colony.llm.hub.convert import describe
from tests.llm.hub.repositories import WORDS, Folder, bert_files, llama_files, random_tensors

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"


def smollm3_files():
    files = llama_files(layers=4)
    files["config.json"] |= {"architectures": ["SmolLM3ForCausalLM"], "no_rope_layers": [1, 1, 1, 0]}
    return files


def field(path, key):
    found = gguf.GGUFReader(path).get_field(key)
    return found and found.contents()


def tokenize(path, text):
    with closing(llama_cpp.Llama(str(path), vocab_only=True, verbose=False)) as model:
        return model.tokenize(text.encode())


async def test_smollm3_runs_as_itself(tmp_path):
    path = Folder(tmp_path, smollm3_files()).convert()
    assert field(path, "general.architecture") == "smollm3"
    async with open_model(ModelSpec(str(path), threads=1)) as model:
        assert (await model.score([ChatMessage("user", "hi")], ["a"])).value["a"] < 0


def test_a_head_s_rows_are_interleaved_however_small_the_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_VALUES_PER_CHUNK", 100)
    files = llama_files()
    tensors = {t.name: t for t in gguf.GGUFReader(Folder(tmp_path, files).convert()).tensors}
    order = [head + row + half for head in (0, 32) for row in range(16) for half in (0, 16)]
    for name, source, rows in ("attn_q", "q_proj", order), ("attn_v", "v_proj", range(32)):
        tensor = tensors[f"blk.0.{name}.weight"]
        expected = files[SECOND][f"model.layers.0.self_attn.{source}.weight"][rows]
        assert gguf.dequantize(tensor.data, tensor.tensor_type) == pytest.approx(expected, abs=0.01)


def test_no_tensor_is_in_memory_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_VALUES_PER_CHUNK", 2**12)
    files = llama_files()
    files["config.json"]["intermediate_size"] = 2**14
    sizes = {"gate": (2**14, 64), "up": (2**14, 64), "down": (64, 2**14)}
    files[SECOND] |= random_tensors({f"model.layers.0.mlp.{k}_proj.weight": v for k, v in sizes.items()})
    folder = Folder(tmp_path, files)
    tracemalloc.start()
    try:
        folder.convert()
        assert tracemalloc.get_traced_memory()[1] < 2**14 * 64 * 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("stated", "written"),
    [
        ({"temperature": 1, "top_k": 20, "repetition_penalty": 1.5}, [1.0, 20, None, 1.5]),
        ({"temperature": 0.5, "top_p": 0.75, "do_sample": False}, [0.0, None, 0.75, None]),
    ],
)
def test_the_model_s_sampling_defaults_are_kept(tmp_path, stated, written):
    path = Folder(tmp_path, llama_files() | {"generation_config.json": stated}).convert()
    keys = "temp", "top_k", "top_p", "penalty_repeat"
    assert [field(path, f"general.sampling.{key}") for key in keys] == written


def test_a_first_token_is_added_only_where_the_tokenizer_adds_it(tmp_path):
    files = llama_files()
    assert len(tokenize(Folder(tmp_path, files).convert(), "a")) == 1
    template = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|im_end|>"}}, {}]}
    files["tokenizer.json"]["post_processor"] = {"processors": [{"type": "ByteLevel"}, template]}
    assert tokenize(Folder(tmp_path, files).convert(), "a")[:-1] == [257]


@pytest.mark.parametrize(("lowercase", "words"), [(True, "disk ##s cafe"), (False, "Disk ##s café")])
def test_wordpiece_keeps_its_case_and_its_ends(tmp_path, lowercase, words):
    files = bert_files()
    files["tokenizer.json"]["normalizer"]["lowercase"] = lowercase
    tokens = tokenize(Folder(tmp_path, files).convert(), "Disks café! zebra")
    assert " ".join(WORDS[token] for token in tokens) == f"[CLS] {words} ! [UNK] [SEP]"


def test_unigram_takes_the_likeliest_pieces(tmp_path):
    files = bert_files()
    pieces = {**dict.fromkeys(WORDS[:4], 0), "▁disk": -1, "s": -1, "▁disks": -9, "▁full": -1}
    files["tokenizer.json"] |= {
        "model": {"type": "Unigram", "unk_id": 1, "vocab": list(pieces.items())},
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAAAAA="},  # It maps nothing.
        "pre_tokenizer": {"pretokenizers": [{"type": "WhitespaceSplit"}, {"replacement": "▁"}]},
    }
    tokens = tokenize(Folder(tmp_path, files).convert(), "disks  full")
    assert [list(pieces)[token] for token in tokens] == ["[CLS]", "▁disk", "s", "▁full", "[SEP]"]


def test_llama_3_s_split_takes_a_whole_word_that_no_merge_makes(tmp_path):
    files = llama_files()
    pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    split = {
        "type": "Split",
        "behavior": "Isolated",
        "pattern": {"Regex": pattern + r"|\s*[\r\n]+|\s+(?!\S)|\s+"},
    }
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    tokenizer = files["tokenizer.json"]
    tokenizer["pre_tokenizer"] = {"pretokenizers": [split, byte_level]}
    tokenizer["model"]["ignore_merges"], tokenizer["model"]["vocab"]["123"] = True, 258
    assert tokenize(Folder(tmp_path, files).convert(), "123123") == [258, 258]
    split["pattern"]["Regex"] = pattern
    with pytest.raises(ModelError, match=r"pattern\.Regex"):
        describe(Folder(tmp_path, files))


def bert_states(weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T.astype(float) + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    word, position, kind = (
        weights[f"embeddings.{name}_embeddings.weight"].astype(float)
        for name in ("word", "position", "token_type")
    )
    x, layer = norm(word[tokens] + position[: len(tokens)] + kind[0], "embeddings"), "encoder.layer.0"
    q, k, v = (linear(x, f"{layer}.attention.self.{name}") for name in ("query", "key", "value"))
    attention = np.exp(q @ k.T / np.sqrt(32))
    mixed = attention / attention.sum(-1, keepdims=True) @ v
    x = norm(x + linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
    up = linear(x, f"{layer}.intermediate.dense")
    gelu = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3)))
    return norm(x + linear(gelu, f"{layer}.output.dense"), f"{layer}.output")


@pytest.mark.parametrize(
    ("pooling", "rows"),
    [
        ({"pooling_mode_mean_tokens": True}, slice(None)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, slice(1)),
        ({"pooling_mode": "lasttoken"}, slice(-1, None)),
    ],
)
def test_an_embedder_computes_bert_and_pools_as_it_was_trained(tmp_path, pooling, rows):
    files = bert_files() | {"1_Pooling/config.json": pooling}
    path = Folder(tmp_path, files).convert()
    with closing(llama_cpp.Llama(str(path), embedding=True, n_ctx=0, n_threads=1, verbose=False)) as model:
        vector = model.embed("disks full")
    expected = bert_states(files["model.safetensors"], [2, 4, 7, 6, 3])[rows].mean(0)
    assert vector == pytest.approx(expected, abs=0.005)
    assert field(path, "bert.context_length") == 256


@pytest.mark.parametrize(
    ("make", "file", "change", "cause"),
    [
        (llama_files, "config.json", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        (llama_files, "config.json", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        (llama_files, "config.json", {"attention_bias": True}, "attention_bias"),
        (llama_files, "config.json", {"num_attention_heads": 0}, "num_attention_heads"),
        (llama_files, "config.json", {"vocab_size": 100}, "more than the model's 100 tokens"),
        (llama_files, "tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "has pre_tokenizer"),
        (llama_files, "tokenizer_config.json", {"eos_token": None}, "no eos_token"),
        (smollm3_files, "config.json", {"no_rope_layers": [1, 0, 1, 0]}, "no_rope_layers"),
        (smollm3_files, "config.json", {"sliding_window": 128}, "sliding_window"),
        (bert_files, "config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        (bert_files, "config.json", {"architectures": ["MPNetForMaskedLM"]}, "MPNetForMaskedLM"),
        (bert_files, "tokenizer.json", {"post_processor": None}, "post_processor"),
        (bert_files, "1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max_tokens"),
        (bert_files, "modules.json", [], "no modules.json"),
        (bert_files, "modules.json", [{"type": x} for x in ("Transformer", "Pooling", "Dense")], "Dense"),
        (bert_files, "config.json", b"{", "config.json is not JSON"),
    ],
)
def test_what_would_not_convert_exactly_is_refused_by_its_settings(tmp_path, make, file, change, cause):
    files = make()
    files[file] = files[file] | change if isinstance(change, dict) else change
    with pytest.raises(ModelError, match=cause):
        describe(Folder(tmp_path, files))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"num_hidden_layers": 2}, r"no tensor model\.layers\.1\."),
        ("config.json", {"intermediate_size": 32}, r"is \(40, 64\), where its config implies \(32, 64\)"),
        (FIRST, random_tensors({"lm_head.bias": (260,)}), r"lm_head\.bias is not part"),
    ],
)
def test_weights_that_differ_from_the_config_are_refused(tmp_path, file, change, cause):
    files = llama_files()
    files[file] |= change
    with pytest.raises(ModelError, match=cause):
        Folder(tmp_path, files).convert()


def test_a_truncated_shard_is_named(tmp_path):
    folder = Folder(tmp_path, llama_files())
    folder.get(SECOND).write_bytes(folder.get(SECOND).read_bytes()[:-2])
    with pytest.raises(ModelError, match=f"{SECOND} is damaged"):
        folder.convert()

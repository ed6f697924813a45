"""Convert a tokenizer.json to GGUF metadata for the llama.cpp tokenizer that splits text the same way."""

import base64
from typing import Any

from gguf import TokenType

from colony.llm.hub.architecture import ReadJson
from colony.llm.hub.config_checks import Allowed, Metadata, at, conversion_error, require

_BPE: Allowed = {
    "model.byte_fallback": [False, None],
    "model.continuing_subword_prefix": ["", None],
    "model.end_of_word_suffix": ["", None],
    "normalizer": [None],
    "pre_tokenizer.pretokenizers.1.type": ["ByteLevel"],
    "pre_tokenizer.pretokenizers.1.add_prefix_space": [False],
    "pre_tokenizer.pretokenizers.2": [None],
}
# The supported pre-tokenizers, by their names in llama.cpp.
_SPLITS: dict[str, Allowed] = {
    "smollm": {
        "model.ignore_merges": [False, None],
        "pre_tokenizer.pretokenizers.0.individual_digits": [True],
        "pre_tokenizer.pretokenizers.1.use_regex": [True, None],
    },
    "llama-bpe": {
        "model.ignore_merges": [True],
        "pre_tokenizer.pretokenizers.0.pattern.Regex": [
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
            r"|\s*[\r\n]+|\s+(?!\S)|\s+"
        ],
        "pre_tokenizer.pretokenizers.0.behavior": ["Isolated"],
        "pre_tokenizer.pretokenizers.0.invert": [False, None],
        "pre_tokenizer.pretokenizers.1.use_regex": [False],
    },
}
_WORDPIECE: Allowed = {
    "model.continuing_subword_prefix": ["##"],
    "normalizer.type": ["BertNormalizer"],
    "normalizer.clean_text": [True],
    "normalizer.handle_chinese_chars": [True],
    "pre_tokenizer.type": ["BertPreTokenizer"],
}
_UNIGRAM: Allowed = {
    "model.byte_fallback": [False, None],
    "normalizer.type": ["Precompiled"],
    "pre_tokenizer.pretokenizers.0.type": ["WhitespaceSplit"],
    "pre_tokenizer.pretokenizers.1.replacement": ["▁"],
    "pre_tokenizer.pretokenizers.1.add_prefix_space": [True, None],
    "pre_tokenizer.pretokenizers.1.prepend_scheme": ["always", None],
    "pre_tokenizer.pretokenizers.2": [None],
}
_MASKS = ("<mask>", "[MASK]")  # Only training writes these.
_ADDED: Allowed = {flag: [False, None] for flag in ("lstrip", "rstrip", "single_word")}


def tokenizer_metadata(read: ReadJson, vocab_size: int) -> Metadata:
    if not (tokenizer := read("tokenizer.json")):
        raise conversion_error("it has no tokenizer.json")
    require(tokenizer, {"model.type": list(_KINDS)}, "tokenizer")
    found = _KINDS[tokenizer["model"]["type"]](tokenizer, read, vocab_size)
    return {f"tokenizer.ggml.{key}": value for key, value in found.items() if value is not None}


def _bpe(tokenizer: dict[str, Any], read: ReadJson, vocab_size: int) -> Metadata:
    require(tokenizer, _BPE, "tokenizer")
    split = "llama-bpe" if at(tokenizer, "pre_tokenizer.pretokenizers.0.type") == "Split" else "smollm"
    require(tokenizer, _SPLITS[split], "tokenizer")
    tokens, types = _vocabulary(tokenizer, tokenizer["model"]["vocab"], vocab_size)
    settings = read("tokenizer_config.json")
    bos, eos = (at(settings, f"{key}.content") or settings.get(key) for key in ("bos_token", "eos_token"))
    if eos not in tokens:
        raise conversion_error("its tokenizer names no eos_token")
    before, after = _added_around_text(tokenizer)
    if len(before) > 1 or after:
        raise conversion_error("its tokenizer has a post_processor that adds more than a first token")
    # A GGUF has room for three tokens that end a reply.
    stated = read("generation_config.json").get("eos_token_id")
    ends = dict.fromkeys([tokens.index(eos), *(stated if isinstance(stated, list) else ())])
    merges = tokenizer["model"]["merges"]
    bos = before[0] if before else bos
    return {
        "model": "gpt2",
        "pre": split,
        "tokens": tokens,
        "token_type": types,
        "merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "add_bos_token": bool(before),
        "bos_token_id": tokens.index(bos) if bos in tokens else read("config.json").get("bos_token_id"),
        **dict(zip(("eos_token_id", "eot_token_id", "eom_token_id"), ends, strict=False)),
    }


def _wordpiece(tokenizer: dict[str, Any], read: ReadJson, vocab_size: int) -> Metadata:
    require(tokenizer, _WORDPIECE, "tokenizer")
    tokens, types = _vocabulary(tokenizer, tokenizer["model"]["vocab"], vocab_size)
    first, last = _first_and_last(tokenizer, tokens)
    lowercase, strip_accents = (
        at(tokenizer, "normalizer.lowercase"),
        at(tokenizer, "normalizer.strip_accents"),
    )
    return {
        "model": "bert",
        # WordPiece marks the pieces that continue a word, and llama.cpp those that start one.
        "tokens": [
            text if kind != TokenType.NORMAL else text[2:] if text.startswith("##") else f"▁{text}"
            for text, kind in zip(tokens, types, strict=True)
        ],
        "token_type": types,
        "bos_token_id": first,
        "eos_token_id": last,
        "seperator_token_id": last,  # GGUF's spelling.
        "unknown_token_id": tokens.index(tokenizer["model"]["unk_token"]),
        "normalizer.lowercase": bool(lowercase or read("sentence_bert_config.json").get("do_lower_case")),
        "normalizer.strip_accents": bool(lowercase if strip_accents is None else strip_accents),
    }


def _unigram(tokenizer: dict[str, Any], read: ReadJson, vocab_size: int) -> Metadata:
    require(tokenizer, _UNIGRAM, "tokenizer")
    require(read("sentence_bert_config.json"), {"do_lower_case": [False, None]}, "config")
    pieces = tokenizer["model"]["vocab"]
    tokens, types = _vocabulary(tokenizer, {text: n for n, (text, _) in enumerate(pieces)}, vocab_size)
    first, last = _first_and_last(tokenizer, tokens)
    return {
        "model": "t5",
        "tokens": tokens,
        "token_type": types,
        "scores": [float(score) for _, score in pieces] + [0.0] * (vocab_size - len(pieces)),
        "precompiled_charsmap": base64.b64decode(tokenizer["normalizer"]["precompiled_charsmap"]),
        "add_space_prefix": True,
        "remove_extra_whitespaces": True,
        "add_bos_token": True,
        "bos_token_id": first,
        "eos_token_id": last,
        "unknown_token_id": tokenizer["model"]["unk_id"],
    }


_KINDS = {"BPE": _bpe, "WordPiece": _wordpiece, "Unigram": _unigram}


def _vocabulary(tokenizer: dict[str, Any], ids: dict[str, int], size: int) -> tuple[list[str], list[int]]:
    entries = {token: (text, TokenType.NORMAL) for text, token in ids.items()}
    for added in tokenizer["added_tokens"]:
        if added["content"] not in _MASKS:
            require(added, _ADDED, f"added token {added['content']}")
        entries[added["id"]] = (
            added["content"],
            (TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED),
        )
    if max(entries) >= size:
        raise conversion_error(f"its tokenizer has more than the model's {size} tokens")
    whole = [entries.get(token, (f"[PAD{token}]", TokenType.UNUSED)) for token in range(size)]
    return [text for text, _ in whole], [int(kind) for _, kind in whole]


def _first_and_last(tokenizer: dict[str, Any], tokens: list[str]) -> tuple[int, int]:
    match _added_around_text(tokenizer):
        case [first], [last]:
            return tokens.index(first), tokens.index(last)
    raise conversion_error("its tokenizer has a post_processor that does not add one token at each end")


def _added_around_text(tokenizer: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Return the tokens that the tokenizer puts before a text, and after it."""
    processor = tokenizer.get("post_processor")
    for step in at(processor, "processors") or [processor]:
        kinds = ["ByteLevel", "TemplateProcessing", "BertProcessing", None]
        require(step, {"type": kinds}, "tokenizer's post_processor")
        if at(step, "type") == "BertProcessing":
            return step["cls"][:1], step["sep"][:1]
        if at(step, "type") == "TemplateProcessing":
            parts = [at(part, "SpecialToken.id") for part in step["single"]]
            text = parts.index(None)
            return parts[:text], parts[text + 1 :]
    return [], []

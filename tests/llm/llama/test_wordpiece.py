"""WordPiece against Hugging Face's `tokenizers`, with BERT's real vocabulary."""

import os

import llama_cpp
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from colony.llm.llama.vocabulary import Vocabulary

TEXTS = [
    "디스크가 가득 찼습니다",
    "물 불 말 밤",
    "डिस्क भर गई है। काम कम",
    "ডিস্ক பூனை ดิสก์เต็ม",
    "Grüße, CAFÉ! İstanbul ΟΔΟΣ Ёлка",
    "磁盘已满。ディスクがいっぱい",
    "a\u200bb\u00a0c\td\x1fe\ufffd \U0001f600 $5+€3 [SEP] “x”",
]


@pytest.fixture
def vocabulary(llama_models):
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(
        os.fsencode(llama_models / "ggml-vocab-bert-bge.gguf"), params
    )
    yield Vocabulary(model)
    llama_cpp.llama_model_free(model)


def test_every_script_gets_the_tokens_that_the_model_was_trained_on(vocabulary):
    count = llama_cpp.llama_vocab_n_tokens(vocabulary.pointer)
    pieces = [llama_cpp.llama_vocab_get_text(vocabulary.pointer, token).decode() for token in range(count)]
    ids = {p[1:] if p[0] == "▁" else p if p == "[UNK]" else f"##{p}": n for n, p in enumerate(pieces)}
    theirs = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    theirs.normalizer = normalizers.BertNormalizer()
    theirs.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    for text in TEXTS:
        assert vocabulary.tokenize(text) == list(theirs.compile().encode(text).ids), text

"""A `ChatPlanner` with no weights, whose model output is scripted by the test."""

import re
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import gguf
import llama_cpp
import numpy as np

from colony.llm import ChatMessage
from colony.llm.llama.chat import ChatPlanner
from colony.llm.llama.native import initialize
from colony.llm.request import CompletionRequest

GPT_OSS, QWEN35, QWEN3 = "openai-gpt-oss-120b", "Qwen3.5-4B", "Qwen-Qwen3-0.6B"
SMOLLM3, GEMMA4 = "HuggingFaceTB-SmolLM3-3B", "google-gemma-4-31B-it"
HARMONY = "<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>", "<|return|>", "<|call|>"

# Speech synthesis, and a translator that takes language codes in place of a conversation.
_NOT_FOR_CHAT = re.compile("-tts$|translategemma")
_MARKER = re.compile(r"<[^<>\s'{}+~]{3,40}>|\[/?[A-Z][A-Z_]+\]")


def chat_templates(llama_models):
    paths = sorted((llama_models / "templates").glob("*.jinja"))
    return {path.stem: path.read_text() for path in paths if not _NOT_FOR_CHAT.search(path.stem)}


def conversation(*turns):
    """Take turns such as "user: hi", or messages."""
    return tuple(ChatMessage(*turn.split(": ", 1)) if isinstance(turn, str) else turn for turn in turns)


class Player:
    def __init__(self, model, template):
        with patch("llama_cpp.llama_model_chat_template", return_value=template.encode()):
            self.chat = ChatPlanner("test", model)
        self.vocabulary = self.chat._vocabulary
        self.size = llama_cpp.llama_vocab_n_tokens(self.vocabulary.pointer)
        self._names = {special.id: text for text, special in self.vocabulary.specials.items()}

    def request(self, *turns, **how):
        return CompletionRequest(conversation(*turns), **how)

    def plan(self, *turns, room=32768, on_text=None, **how):
        return self.chat.plan(self.request(*turns, **how), room, on_text)

    def prompt(self, *turns, **how):
        return next(self.plan(*turns, **how).steps)

    def specials(self, tokens):
        return [self._names[token] for token in tokens if token in self._names]

    def text(self, tokens):
        pieces = (self._names[t].encode() if t in self._names else self.vocabulary.piece(t) for t in tokens)
        return b"".join(pieces).decode(errors="replace")

    def tokens(self, text):
        """Tokenize with llama.cpp alone, which matches every special token."""
        data = text.encode()
        room = len(data) + 8
        tokens = (llama_cpp.llama_token * room)()
        pointer = self.vocabulary.pointer
        return tokens[: llama_cpp.llama_tokenize(pointer, data, len(data), tokens, room, False, True)]

    def play(self, plan, *script):
        """Have the model write the texts of `script`, and then stop. Whatever is forced on it ends a text.

        Return the completion, and the text that was evaluated after the prompt.
        """
        texts = [self.tokens(text) for text in script]
        stop, expected = min(self.vocabulary.stops), None
        tokens = prompt = next(plan.steps)
        try:
            while True:
                if expected is not None and tokens != expected:
                    texts = texts[1:]
                token = texts[0].pop(0) if texts and texts[0] else stop
                expected = [*tokens, token]
                logits = np.zeros(self.size, np.float32)
                logits[token] = 30
                tokens = plan.steps.send(logits)
        except StopIteration as finished:
            return finished.value, self.text(tokens[len(prompt) :])

    def play_at_random(self, plan, seed):
        random = np.random.default_rng(seed)
        next(plan.steps)
        try:
            while True:
                plan.steps.send(random.standard_normal(self.size, np.float32))
        except StopIteration as finished:
            return finished.value


@contextmanager
def open_vocabulary(path):
    initialize()
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    model = llama_cpp.llama_model_load_from_file(bytes(path), params)
    assert model
    try:
        yield model
    finally:
        llama_cpp.llama_model_free(model)


@contextmanager
def open_player(template, *, markers=None):
    """The vocabulary has a token for each byte, and a user-defined one for each tag in the template."""
    if markers is None:
        markers = _MARKER.findall(template)
    markers = sorted({*markers} - {"<BOS>", "<EOS>"})
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    bytes_ = [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocabulary.gguf")
        with closing(gguf.GGUFWriter(path, "llama")) as writer:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre("smollm")
            writer.add_token_list([*bytes_, "ĀĀ", "<BOS>", "<EOS>", *markers])
            writer.add_token_types([1] * 257 + [3, 3] + [4] * len(markers))
            writer.add_token_merges(["Ā Ā"])
            writer.add_bos_token_id(257)
            writer.add_eos_token_id(258)
            writer.add_add_bos_token(False)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
        with open_vocabulary(path) as model:
            yield Player(model, template)


def write_harmony_vocabulary(llama_models, path):
    """Write Llama 3's vocabulary with gpt-oss's control tokens, which llama.cpp retypes by their names."""

    def stored(text):
        return len(text).to_bytes(8, "little") + text.encode()

    data = (llama_models / "ggml-vocab-llama-bpe.gguf").read_bytes()
    for index, name in enumerate(HARMONY):
        spare = stored(f"<|reserved_special_token_{100 + index}|>")
        assert spare in data
        data = data.replace(spare, stored(name))
    path.write_bytes(data)
    return path

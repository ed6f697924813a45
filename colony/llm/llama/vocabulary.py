"""Text to tokens and back, with a GGUF's own tokenizer."""

import ctypes
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import llama_cpp

from colony.llm.errors import ModelError, TooLong
from colony.llm.llama.context_params import read_metadata
from colony.llm.llama.native import holding_gil
from colony.llm.llama.wordpiece import WordPiece

_attributes = holding_gil(llama_cpp.llama_vocab_get_attr)
_text = holding_gil(llama_cpp.llama_vocab_get_text)
_ends_reply = holding_gil(llama_cpp.llama_vocab_is_eog)
_piece = holding_gil(llama_cpp.llama_token_to_piece)
_tokenize_holding_gil = holding_gil(llama_cpp.llama_tokenize)

_CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN

# The longest run that fits the stack of llama.cpp's thread, with a wide margin.
LONGEST_RUN = 32_768
_LONGER_RUN = re.compile(rf"(?<!\S)\S{{{LONGEST_RUN + 1}}}|(?<!\s)\s{{{LONGEST_RUN + 1}}}", re.ASCII)
# Tokenizing this many bytes can take less time than getting the GIL back.
_MAX_BYTES_HOLDING_GIL = 2048

_MARKUP = re.compile(r"<.+>|\[.+\]|.*[|\uff5c].*\w.*", re.DOTALL)
# Gemma has tokens for these, and was trained to read them in ordinary text.
_HTML = re.compile(
    "</?(?:a|b|blockquote|body|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|ol|p|pre|s|span|strong"
    "|su[bp]|table|tbody|t[dhr]|tfoot|thead|u|ul)>"
)


class SpecialToken(NamedTuple):
    id: int
    strips_left: bool
    strips_right: bool


class Vocabulary:
    def __init__(self, model: llama_cpp.llama_model_p, template: str = "") -> None:
        """A user-defined token that the chat `template` spells is special, whatever it looks like."""
        pointer = llama_cpp.llama_model_get_vocab(model)
        if not pointer or llama_cpp.llama_vocab_type(pointer) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise ModelError("the model has no tokenizer; name a chat model")
        self.pointer = pointer
        texts = [_text(pointer, token) for token in range(llama_cpp.llama_vocab_n_tokens(pointer))]
        self.longest_token = max(map(len, texts))
        self.stops = frozenset(token for token in range(len(texts)) if _ends_reply(pointer, token))
        self.controls: dict[str, SpecialToken] = {}
        self.specials: dict[str, SpecialToken] = {}
        """What only a template may write: the controls, and user-defined tokens such as `<think>`."""
        for token, data in enumerate(texts):
            attributes = _attributes(pointer, token)
            if data and attributes & (_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED):
                text = data.decode(errors="replace")
                special = SpecialToken(
                    token,
                    strips_left=bool(attributes & llama_cpp.LLAMA_TOKEN_ATTR_LSTRIP),
                    strips_right=bool(attributes & llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP),
                )
                if attributes & _CONTROL:
                    self.controls[text] = self.specials[text] = special
                elif token in self.stops or _is_markup(text, template):
                    self.specials[text] = special
        self._any_special = re.compile(_any_of(self.specials))
        self._spellings = {
            special.id: text
            for text, special in self.specials.items()
            # The unknown token is the correct result for a character that the tokenizer lacks.
            if not _attributes(pointer, special.id) & llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
        }
        count = ctypes.c_int32()
        suppressed = llama_cpp.llama_vocab_get_suppress_tokens(pointer, ctypes.pointer(count))
        self.suppressed = [t for t in suppressed[: count.value] if 0 <= t < len(texts)] if suppressed else []
        """Tokens that the model's makers say it must never write."""
        # A missing token is -1, and llama.cpp aborts when asked for its text.
        bos, eos = llama_cpp.llama_vocab_bos(pointer), llama_cpp.llama_vocab_eos(pointer)
        self.bos_text, self.eos_text = (
            texts[t].decode(errors="replace") if t >= 0 else "" for t in (bos, eos)
        )
        self.first_token = bos if bos >= 0 and llama_cpp.llama_vocab_get_add_bos(pointer) else None
        is_wordpiece = llama_cpp.llama_vocab_type(pointer) == llama_cpp.LLAMA_VOCAB_TYPE_WPM
        self._wordpiece = self._read_wordpiece(model, texts) if is_wordpiece else None
        self._piece = ctypes.create_string_buffer(self.longest_token + 16)
        # SentencePiece puts a space before every text. A line break in front takes it, and is cut off.
        spaced = b"".join(map(self.piece, self._tokenize("a"))) == b" a"
        self._lead_in = self._tokenize("\n") if spaced else []

    def _read_wordpiece(self, model: llama_cpp.llama_model_p, texts: list[bytes]) -> WordPiece | None:
        unknown = read_metadata(model, "tokenizer.ggml.unknown_token_id")
        if not unknown.isdigit() or int(unknown) >= len(texts):
            return None
        lowercase = read_metadata(model, "tokenizer.ggml.normalizer.lowercase") or "true"
        strip_accents = read_metadata(model, "tokenizer.ggml.normalizer.strip_accents") or lowercase
        pieces = {data.decode(errors="replace"): token for token, data in enumerate(texts)}
        return WordPiece(
            pieces, int(unknown), lowercase=lowercase == "true", strip_accents=strip_accents == "true"
        )

    def find_specials(self, markup: str) -> Iterator[tuple[int, int, SpecialToken]]:
        """Yield the start, the end and the token of each special token that `markup` spells."""
        for found in self._any_special.finditer(markup):
            yield found.start(), found.end(), self.specials[found[0]]

    def tokenize(self, text: str, *, continues: bool = False) -> list[int]:
        """Tokenize plain text, in which nothing is a special token. `continues`: other text precedes it."""
        if _LONGER_RUN.search(text):
            raise TooLong(
                f"the prompt has over {LONGEST_RUN} characters in a row with no space, or with nothing else; "
                "break the run up"
            )
        lead_in = self._lead_in if continues else []
        tokens = self._tokenize(f"\n{text}" if lead_in else text)
        tokens = tokens[len(lead_in) :] if tokens[: len(lead_in)] == lead_in else self._tokenize(text)
        if not (found := self._spellings.keys() & tokens):
            return tokens
        # llama.cpp always matches user-defined tokens, so split the text in the middle of each one.
        spelled = _any_of([self._spellings[token] for token in found])
        cuts = [match.start() + 1 for match in re.finditer(spelled, text) if len(match[0]) > 1]
        if not cuts:  # It is one character, or the tokenizer normalized other text into it.
            replacement = self._tokenize("\ufffd")  # WordPiece has none, and keeps its [UNK].
            return [new for token in tokens for new in ((token in found and replacement) or [token])]
        return [
            token
            for start, end in zip([0, *cuts], [*cuts, None], strict=True)
            for token in self.tokenize(text[start:end], continues=continues or start > 0)
        ]

    def _tokenize(self, text: str) -> list[int]:
        if self._wordpiece and not text.isascii():
            return self._wordpiece.tokenize(text)
        data = text.encode()
        call = _tokenize_holding_gil if len(data) <= _MAX_BYTES_HOLDING_GIL else llama_cpp.llama_tokenize
        size = len(data) + 1
        while data:
            tokens = (llama_cpp.llama_token * size)()
            count = call(self.pointer, data, len(data), tokens, size, False, False)
            if count >= 0:
                return tokens[:count]
            size = -count
        return []

    def piece(self, token: int) -> bytes:
        """Return a token's bytes, which may be part of a character. A control token has none."""
        size = _piece(self.pointer, token, self._piece, len(self._piece), 0, False)
        return self._piece.raw[:size]

    def spelling(self, token: int) -> bytes:
        """Like `piece`, but a control token is spelled as in a template."""
        return self.piece(token) or self._spellings.get(token, "").encode()


def _is_markup(text: str, template: str) -> bool:
    """Tell `<tool_call>` from the user-defined tokens that are ordinary text, such as runs of spaces."""
    if not re.search(r"[^\w\s]", text) or len(text.strip()) < 3:
        return False
    return text in template or bool(_MARKUP.fullmatch(text) and not _HTML.fullmatch(text))


def _any_of(texts: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

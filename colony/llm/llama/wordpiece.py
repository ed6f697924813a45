"""BERT's WordPiece tokenizer, for text that is not ASCII.

llama.cpp's keeps only the first letter of a Korean syllable and drops Indic vowel signs, so different words
get the same tokens.
"""

import re
import string
import unicodedata
from collections.abc import Mapping

_CHINESE = re.compile(
    "[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f]"
)
_WORD_START = "\u2581"


class WordPiece:
    def __init__(
        self, pieces: Mapping[str, int], unknown: int, *, lowercase: bool, strip_accents: bool
    ) -> None:
        """`pieces` are spelled as in a GGUF, which marks those that start a word."""
        self._pieces = pieces
        self._longest = max(map(len, pieces))
        self._unknown = unknown
        self._lowercase = lowercase
        self._strip_accents = strip_accents

    def tokenize(self, text: str) -> list[int]:
        if self._strip_accents:
            text = unicodedata.normalize("NFD", text)
        text = text.translate({ord(character): self._normalize(character) for character in set(text)})
        return [token for word in text.split() for token in self._split(_WORD_START + word)]

    def _normalize(self, character: str) -> str:
        kind = unicodedata.category(character)
        if character in "\t\n\r":
            return " "
        if kind in ("Cc", "Cf", "Co") or character == "\ufffd" or (self._strip_accents and kind == "Mn"):
            return ""
        if kind.startswith("P") or character in string.punctuation or _CHINESE.match(character):
            return f" {character} "
        return character.lower() if self._lowercase else character

    def _split(self, word: str) -> list[int]:
        tokens, start = [], 0
        while start < len(word):
            ends = range(min(len(word), start + self._longest), start, -1)
            if not (end := next((end for end in ends if word[start:end] in self._pieces), 0)):
                return [self._unknown]
            tokens.append(self._pieces[word[start:end]])
            start = end
        return tokens

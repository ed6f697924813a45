"""Detect a server that silently truncates a long input, as Ollama does."""

import re
from collections.abc import Iterable

from colony.llm.errors import TooLong

_PUNCTUATION = r"!-&(-/:-@\[-`{-~"  # Not the apostrophe, which is part of a word.
_LETTER = rf"[^\s\d{_PUNCTUATION}]"
# Each match is at least one token in any vocabulary. Punctuation before a letter may share its token.
_WORD = re.compile(rf"{_LETTER}+|\d{{1,3}}|[{_PUNCTUATION}]+(?!{_LETTER})")
# A few vocabularies have tokens of several words.
_TOKENS_PER_WORD = 0.9
_SPARE_TOKENS = 64


def fewest_tokens(texts: Iterable[str]) -> int:
    return int(_TOKENS_PER_WORD * sum(1 for text in texts for _ in _WORD.finditer(text)))


def check_not_truncated(server: str, least: int, read: int) -> None:
    """`read` is the server's count of the input's tokens, or 0 if it gave none."""
    if 0 < read < least - _SPARE_TOKENS:
        raise TooLong(
            f"{server} read {read:,} tokens of an input that has at least {least:,}, and dropped the rest; "
            "raise its context length (OLLAMA_CONTEXT_LENGTH for Ollama), or pass trim=True"
        )

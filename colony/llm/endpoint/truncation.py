"""Detect a server that silently truncates a long input, as Ollama does."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from colony.llm.endpoint.events import EventParser
from colony.llm.endpoint.transport import Transport
from colony.llm.errors import TooLong

_PUNCTUATION = r"!-&(-/:-@\[-`{-~"  # Not the apostrophe, which is part of a word.
_LETTER = rf"[^\s\d{_PUNCTUATION}]"
# Each match is at least one token in any vocabulary. Punctuation before a letter may share its token.
_WORD = re.compile(rf"{_LETTER}+|\d{{1,3}}|[{_PUNCTUATION}]+(?!{_LETTER})")
# A few vocabularies have tokens of several words.
_TOKENS_PER_WORD = 0.9
_SPARE_TOKENS = 64
# Ollama cuts an input to within this many tokens of its context length, or of half of it.
_CUT_MARGIN = 8
_SHORTEST_CONTEXT = 128
_WAY_OUT = "raise its context length (OLLAMA_CONTEXT_LENGTH for Ollama), or pass trim=True"


def fewest_tokens(texts: Iterable[str]) -> int:
    return int(_TOKENS_PER_WORD * sum(1 for text in texts for _ in _WORD.finditer(text)))


def check_not_truncated(server: str, least: int, read: int) -> None:
    """`read` is the server's count of the input's tokens, or 0 if it gave none."""
    if 0 < read < least - _SPARE_TOKENS:
        raise TooLong(
            f"{server} read {read:,} tokens of an input that has at least {least:,}, and dropped the rest; "
            + _WAY_OUT
        )


async def check_ollama_read_all(transport: Transport, body: dict[str, Any], read: int) -> None:
    """Ollama drops the oldest messages that do not fit, and then cuts what is left to a fixed length.

    Either way, a word added to the oldest message does not raise its count. Trying that costs a second
    reading of the prompt, so it is done only if a cut could have given the count `read`.
    """
    if not (context := await transport.ollama_context_length()):
        return
    messages = body["messages"]
    turns = [message for message in messages if message["role"] != "system"] or messages[-1:]
    # A token is at least a byte, so this is the most that a dropped message can have.
    dropped = max(
        (_size(json.dumps(turn, ensure_ascii=False)) + _SPARE_TOKENS for turn in turns[:-1]), default=0
    )
    if read + dropped < context - _CUT_MARGIN and abs(read - context // 2) > _CUT_MARGIN:
        return
    longer = [m | {"content": f"{m['content']} a b"} if m is turns[0] else m for m in messages]

    async def count() -> int:
        parser, tokens = EventParser(transport.server, 1), 0
        async with transport.post("chat/completions", body | {"messages": longer, "max_tokens": 1}) as chunks:
            async for data in chunks:
                tokens = max([tokens, *(e.counts.prompt_tokens for e in parser.feed(data) if e.counts)])
        return tokens

    if 0 < await transport.with_retries(count, lambda: True) <= read:
        raise _does_not_fit(transport.server, context)


async def check_ollama_embedded_all(transport: Transport, texts: Sequence[str], read: int) -> None:
    """Ollama cuts each text to its context length. `read` is the sum, so only one text alone is proof."""
    most = min(read, max(map(_size, texts))) + _CUT_MARGIN
    if most >= _SHORTEST_CONTEXT and 0 < (context := await transport.ollama_context_length()) <= most:
        raise _does_not_fit(transport.server, context)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _does_not_fit(server: str, context: int) -> TooLong:
    return TooLong(f"the input does not fit the {context:,} tokens that {server} reads; {_WAY_OUT}")

"""Vectors from a server's /embeddings."""

import math
import time
from array import array
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from colony.llm.endpoint.control_tokens import escape
from colony.llm.endpoint.transport import Transport, read_up_to
from colony.llm.endpoint.truncation import check_not_truncated, check_ollama_embedded_all, fewest_tokens
from colony.llm.errors import ModelError, TooLong
from colony.llm.request import Completion, CompletionRequest, Usage

TEXTS_PER_REQUEST = 32
MAX_TEXT_CHARACTERS = 2**20
_MAX_BYTES_PER_VECTOR = 2**20


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _EmbeddingsUsage(Struct):
    prompt_tokens: int = 0


class _EmbeddingsResponse(Struct):
    data: list[_Embedding]
    usage: _EmbeddingsUsage | None = None


async def embed(transport: Transport, request: CompletionRequest, began: float) -> Completion:
    vectors: list[bytes] = []
    tokens, first_seconds = 0, 0.0
    shortened: set[int] = set()
    texts = request.texts
    batches = [texts[start : start + TEXTS_PER_REQUEST] for start in range(0, len(texts), TEXTS_PER_REQUEST)]
    while batches:
        batch = batches.pop(0)
        try:
            more, read = await _embed_batch(transport, batch)
        except TooLong as error:
            # Only the server can count tokens, so bisect to find the long text, then shorten it and retry.
            if half := len(batch) // 2:
                batches[:0] = batch[:half], batch[half:]
            elif request.trim and len(batch[0]) > 1:
                shortened.add(len(vectors))
                batches.insert(0, (batch[0][: min(len(batch[0]) * 3 // 4, MAX_TEXT_CHARACTERS)],))
            else:
                raise TooLong(f"texts[{len(vectors)}] is too long: {error}") from error
        else:
            vectors += more
            tokens += read
            first_seconds = first_seconds or time.monotonic() - began
    if len(set(map(len, vectors))) > 1:
        raise ModelError(f"{transport.server} gave vectors of different sizes")
    usage = Usage(tokens, trimmed_messages=len(shortened), first_token_seconds=first_seconds)
    return Completion(usage=usage, vectors=tuple(vectors))


async def _embed_batch(transport: Transport, texts: Sequence[str]) -> tuple[list[bytes], int]:
    if max(map(len, texts)) > MAX_TEXT_CHARACTERS:
        raise TooLong(f"the limit is {MAX_TEXT_CHARACTERS:,} characters")

    async def attempt() -> bytearray:
        # Servers refuse an empty text.
        async with transport.post("embeddings", {"input": [escape(text) or " " for text in texts]}) as chunks:
            return await read_up_to(chunks, len(texts) * _MAX_BYTES_PER_VECTOR)

    data = await transport.with_retries(attempt, lambda: True)
    try:
        response = msgspec.json.decode(data, type=_EmbeddingsResponse)
    except ValueError as error:
        raise ModelError(f"{transport.server} sent no list of embeddings: {error}") from error
    if len(response.data) != len(texts):
        raise ModelError(f"{transport.server} gave {len(response.data)} vectors for {len(texts)} texts")
    read = max(0, response.usage.prompt_tokens) if response.usage else 0
    check_not_truncated(transport.server, fewest_tokens(texts), read)
    await check_ollama_embedded_all(transport, texts, read)
    vectors = []
    for vector in sorted(response.data, key=lambda vector: vector.index):
        if not 0 < (length := math.hypot(*vector.embedding)) < math.inf:
            raise ModelError(f"{transport.server} gave a vector whose length is zero or not finite")
        vectors.append(array("f", [value / length for value in vector.embedding]).tobytes())
    return vectors, read

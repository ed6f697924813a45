"""The engine of an embedding model. A step reads a few whole texts, the most urgent first."""

import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field

import llama_cpp
import numpy as np

from colony.llm.errors import InvalidValue, ModelError, TooLong
from colony.llm.llama.batch import TokenBatch
from colony.llm.llama.context_params import embedder_tokens, open_cache
from colony.llm.llama.engine_interface import EngineCall
from colony.llm.llama.footprint import read_footprint
from colony.llm.llama.ggml import gpus
from colony.llm.llama.scheduler import Chunk
from colony.llm.llama.thread import StopFlag
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.llama.weights import Weights
from colony.llm.request import PRIORITY_RANK, Completion, Usage
from colony.llm.spec import ModelSpec

# Attention runs over all the tokens of a step, so a longer one is slower for each of them.
_SHARED_STEP = 512
_MAX_MARKERS = 8


@dataclass(slots=True)
class _Texts:
    tokens: list[list[int]]
    trimmed: int
    vectors: list[bytes] = field(default_factory=list)


class Embedder:
    """Closing `resources` frees it."""

    def __init__(self, weights: Weights, spec: ModelSpec, stop: StopFlag, resources: ExitStack) -> None:
        on_gpu = bool(gpus())
        self._model = weights.model
        self._context, log = resources.enter_context(open_cache(weights.model, spec, stop, on_gpu=on_gpu))
        self._batch = TokenBatch(self._context, resources)
        self._lanes = spec.lanes
        self._stop = stop
        self._vocabulary = Vocabulary(weights.model)
        self._opening, self._closing = _markers(self._vocabulary)
        self._calls: dict[EngineCall, _Texts] = {}
        self.footprint = read_footprint(spec, weights, log, on_gpu=on_gpu)

    @property
    def calls(self) -> Collection[EngineCall]:
        return self._calls

    def add(self, call: EngineCall) -> None:
        if not call.request.texts:
            raise InvalidValue(f"{call.spec.name} is an embedding model, and takes only `embed`")
        lane = embedder_tokens(self._model, call.spec)
        room = lane - len(self._opening) - len(self._closing)
        # Tokenizing blocks every model, so skip the text that cannot possibly fit.
        max_characters = room * self._vocabulary.longest_token
        texts = _Texts([], 0)
        for index, text in enumerate(call.request.texts):
            tokens = self._vocabulary.tokenize(text[:max_characters].encode(errors="replace").decode())
            if len(tokens) > room or len(text) > max_characters:
                if not call.request.trim:
                    raise TooLong(
                        f"texts[{index}] is over the {lane} tokens that {call.spec.name} reads at once; "
                        "split it, or pass trim=True to embed its beginning"
                    )
                texts.trimmed += 1
            texts.tokens.append([*self._opening, *tokens[:room], *self._closing])
            if not texts.tokens[-1]:
                raise InvalidValue(f"texts[{index}] has no tokens in {call.spec.name}")
        self._calls[call] = texts

    def remove(self, call: EngineCall) -> None:
        del self._calls[call]

    def step(self) -> None:
        chosen = self._next_texts()
        try:
            vectors = self._evaluate([tokens for _, tokens in chosen])
        except ModelError as error:
            # If `stop` interrupted the step, closing the file ends the calls instead.
            for call in () if self._stop.is_set() else dict(chosen):
                self.remove(call)
                call.end(ModelError(f"{call.spec.name}: {error}"))
            return
        for (call, _), vector in zip(chosen, vectors, strict=True):
            call.first_token_seconds = call.first_token_seconds or time.monotonic() - call.began
            texts = self._calls[call]
            texts.vectors.append(vector)
            if len(texts.vectors) == len(texts.tokens):
                usage = Usage(
                    prompt_tokens=sum(map(len, texts.tokens)),
                    trimmed_messages=texts.trimmed,
                    first_token_seconds=call.first_token_seconds,
                )
                self.remove(call)
                call.end(Completion(usage=usage, vectors=tuple(texts.vectors)))

    def save_lanes(self) -> None:
        """Nothing stays in a lane after its step."""

    def _next_texts(self) -> list[tuple[EngineCall, list[int]]]:
        chosen: list[tuple[EngineCall, list[int]]] = []
        room = min(self._batch.size, _SHARED_STEP)
        for call in sorted(self._calls, key=lambda call: -PRIORITY_RANK[call.request.priority]):
            texts = self._calls[call]
            for tokens in texts.tokens[len(texts.vectors) : len(texts.vectors) + self._lanes]:
                room -= len(tokens)
                if chosen and (room < 0 or len(chosen) == self._lanes):
                    return chosen
                chosen.append((call, tokens))
        return chosen

    def _evaluate(self, texts: list[list[int]]) -> list[bytes]:
        if memory := llama_cpp.llama_get_memory(self._context):  # A decoder has a cache.
            llama_cpp.llama_memory_clear(memory, False)
        self._batch.run(
            [Chunk(lane, 0, tokens, False) for lane, tokens in enumerate(texts)], all_outputs=True
        )
        width, vectors = llama_cpp.llama_model_n_embd_out(self._model), []
        for lane in range(len(texts)):
            pooled = llama_cpp.llama_get_embeddings_seq(self._context, lane)
            vector = np.ctypeslib.as_array(pooled, (width,)) if pooled else np.zeros(width, np.float32)
            if not 0 < (length := np.linalg.norm(vector)) < np.inf:
                raise ModelError("it gave no vector of numbers; is its file damaged?")
            vectors.append((vector / length).tobytes())
        return vectors


def _markers(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    """Return the tokens that the model expects before and after a text, such as [CLS] and [SEP]."""
    plain = vocabulary.tokenize("a")
    buffer = (llama_cpp.llama_token * (len(plain) + _MAX_MARKERS))()
    marked = buffer[: llama_cpp.llama_tokenize(vocabulary.pointer, b"a", 1, buffer, len(buffer), True, False)]
    start = marked.index(plain[0])
    return marked[:start], marked[start + len(plain) :]

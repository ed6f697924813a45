"""Choosing the next token, freely or within a grammar."""

import ctypes
from collections import Counter
from contextlib import suppress
from typing import Any

import llama_cpp
import numpy as np
from msgspec.structs import replace

from colony.llm.errors import BadAnswer
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.sampling_filters import Floats, draw
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.request import ChatMessage, CompletionRequest

DEFAULT_TEMPERATURE = 0.8
"""For a model that names none. Its filters and penalties are then off."""

_METADATA = {
    "temperature": llama_cpp.LLAMA_MODEL_META_KEY_SAMPLING_TEMP,
    "top_k": llama_cpp.LLAMA_MODEL_META_KEY_SAMPLING_TOP_K,
    "top_p": llama_cpp.LLAMA_MODEL_META_KEY_SAMPLING_TOP_P,
    "min_p": llama_cpp.LLAMA_MODEL_META_KEY_SAMPLING_MIN_P,
    "repeat_penalty": llama_cpp.LLAMA_MODEL_META_KEY_SAMPLING_PENALTY_REPEAT,
}
# For each byte of a grammar's mask, what to add to the scores of its eight tokens.
_MASK_BIAS = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 0, -np.inf).astype(np.float32)


class SamplingDefaults:
    """The sampling settings that a model's makers wrote into its GGUF."""

    def __init__(self, model: llama_cpp.llama_model_p) -> None:
        self._values: dict[str, Any] = {}
        text = ctypes.create_string_buffer(64)
        for name, key in _METADATA.items():
            spelled = llama_cpp.llama_model_meta_key_str(key)
            if spelled and llama_cpp.llama_model_meta_val_str(model, spelled, text, len(text)) > 0:
                # A value that no request could have, such as a top_k of -1 for "off", counts as none.
                with suppress(ValueError):
                    value: dict[str, Any] = {name: (int if name == "top_k" else float)(text.value)}
                    CompletionRequest((ChatMessage("user", ""),), **value)
                    self._values |= value

    def fill(self, request: CompletionRequest) -> CompletionRequest:
        """Give the model's value to each setting that the request leaves at None."""
        return replace(request, **{k: v for k, v in self._values.items() if getattr(request, k) is None})


class Sampler:
    """Chooses the tokens of one reply. The penalties count those that it has chosen."""

    def __init__(self, request: CompletionRequest, vocabulary: Vocabulary) -> None:
        self._request = request
        self._suppressed = np.array(vocabulary.suppressed, np.intp)
        self._temperature = DEFAULT_TEMPERATURE if request.temperature is None else request.temperature
        self._random = np.random.default_rng(request.seed)
        self._counts: Counter[int] = Counter()

    def sample(self, scores: Floats, grammar: Grammar | None = None) -> int:
        """Sample from a row of logits, which is overwritten, and advance `grammar` by the token.

        Any step may have a grammar, or none. The filters see only the tokens that it allows.
        """
        scores[self._suppressed] = -np.inf
        self._penalize(scores)
        token = self._choose(scores) if grammar is None else self._choose_within(grammar, scores)
        self._counts[token] += 1
        return token

    def _penalize(self, scores: Floats) -> None:
        repeat = self._request.repeat_penalty or 1
        presence, frequency = self._request.presence_penalty or 0, self._request.frequency_penalty or 0
        if repeat != 1 or presence or frequency:
            tokens = np.fromiter(self._counts, np.intp)
            counts = np.fromiter(self._counts.values(), np.float32)
            seen = scores[tokens]
            scores[tokens] = np.where(seen > 0, seen / repeat, seen * repeat) - presence - frequency * counts

    def _choose(self, scores: Floats) -> int:
        if not self._temperature:
            return int(scores.argmax())
        request = self._request
        top_p = 1 if request.top_p is None else request.top_p
        return draw(scores, self._random, self._temperature, request.top_k or 0, top_p, request.min_p or 0)

    def _choose_within(self, grammar: Grammar, scores: Floats) -> int:
        # Checking one token is far quicker than a mask, and a real model's best token is mostly allowed.
        if not self._temperature and grammar.take(token := int(scores.argmax())):
            return token
        scores += _MASK_BIAS.take(grammar.mask(), axis=0).ravel()[: scores.size]
        if scores.max() > -np.inf and grammar.take(token := self._choose(scores), masked=True):
            return token
        # Many more may be refused, and choosing again among the allowed tokens alone is quicker.
        tokens = np.flatnonzero(scores > -np.inf)
        scores = scores[tokens]
        for _ in tokens:
            index = self._choose(scores)
            if grammar.take(token := int(tokens[index]), masked=True):
                return token
            scores[index] = -np.inf
        raise BadAnswer("the model has no token that continues its answer within the schema")

"""Choosing the next token, freely or within a grammar."""

import ctypes

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from colony.llm.context import Logits
from colony.llm.model import ModelError
from colony.llm.native import capture_log, holding_gil
from colony.llm.vocabulary import Vocabulary

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_SHORTLIST = 256

_apply_briefly = holding_gil(llama_cpp.llama_sampler_apply)
_accept = holding_gil(llama_cpp.llama_sampler_accept)


class Grammar:
    """How far one reply has got in a GBNF grammar."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        with capture_log() as log:
            self._sampler = llama_cpp.llama_sampler_init_grammar(vocabulary.pointer, text.encode(), b"root")
        if not self._sampler:
            raise ModelError(f"llama.cpp refused the schema's grammar: {log.cause()}; simplify the schema")
        self._stops = vocabulary.stops

    def close(self) -> None:
        llama_cpp.llama_sampler_free(self._sampler)

    def take_best(self, scores: Logits) -> int:
        """Move on by the allowed token with the highest score, and return it."""
        # Checking every token takes ten times as long as the rest of sampling, and is seldom needed.
        allowed = self._allowed(np.array([scores.argmax()]))
        if not allowed.size and scores.size > _SHORTLIST:
            allowed = self._allowed(np.argpartition(scores, -_SHORTLIST)[-_SHORTLIST:])
        if not allowed.size:
            allowed = self._allowed(np.arange(scores.size))
        if not allowed.size:
            raise ModelError("the model has no token that continues its answer within the schema")
        token = int(allowed[scores[allowed].argmax()])
        # The only call of its kind: accepting a forbidden token aborts the process.
        _accept(self._sampler, token)
        return token

    def may_end(self) -> bool:
        return bool(self._allowed(np.fromiter(self._stops, np.intp)).size)

    def _allowed(self, tokens: NDArray[np.intp]) -> NDArray[np.intp]:
        candidates = np.zeros(tokens.size, _CANDIDATE)
        candidates["id"] = tokens
        array = llama_cpp.llama_token_data_array(
            candidates.ctypes.data_as(llama_cpp.llama_token_data_p), tokens.size, -1, False
        )
        apply = _apply_briefly if tokens.size <= _SHORTLIST else llama_cpp.llama_sampler_apply
        apply(self._sampler, ctypes.pointer(array))
        return tokens[np.isfinite(candidates["logit"])]


class Sampler:
    def __init__(self, temperature: float, seed: int | None, grammar: Grammar | None) -> None:
        self._temperature = temperature
        self._random = np.random.default_rng(seed)
        self._grammar = grammar

    def sample(self, logits: Logits) -> int:
        scores = logits
        if self._temperature:
            # With Gumbel noise added, the best of any set of tokens is a fair draw from that set. So
            # a draw is the same whether the grammar is applied before it or after.
            scores = logits + self._temperature * self._random.gumbel(size=logits.size).astype(np.float32)
        return self._grammar.take_best(scores) if self._grammar else int(scores.argmax())

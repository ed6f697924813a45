"""Ways to drive a grammar with no engine."""

import numpy as np

from colony.llm import ChatMessage
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.sampling import Sampler
from colony.llm.request import CompletionRequest

BYTES, START, STOP = 259, 257, 258
"""The size and the control tokens of the tiny model's vocabulary, in which a byte is its own token."""


def sampler(vocabulary, **how):
    return Sampler(CompletionRequest((ChatMessage("user", "x"),), **how), vocabulary)


def allowed(grammar):
    return np.flatnonzero(np.unpackbits(grammar.mask(), bitorder="little")).tolist()


def admits(vocabulary, schema, document):
    grammar = Grammar.from_schema(schema, vocabulary)
    return (
        all(byte in allowed(grammar) and grammar.take(byte) for byte in document.encode()) and grammar.may_end
    )


def write(vocabulary, grammar, scores, **how):
    """Return what a model writes whose logits are `scores()`."""
    chooser, text = sampler(vocabulary, **how), b""
    while not grammar.ended and (token := chooser.sample(scores(), grammar)) not in vocabulary.stops:
        text += vocabulary.piece(token)
        assert len(text) < 20_000
    return text.decode()

"""A model's vocabulary in the form that llguidance takes."""

from weakref import WeakKeyDictionary

import llama_cpp
import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from colony.llm.errors import ModelError
from colony.llm.llama.vocabulary import Vocabulary

Mask = NDArray[np.uint8]
"""A bit for each token, lowest first, which is set if the token is allowed."""

_SPECIAL = b"\xff"  # llguidance's prefix for a token that matches no text. No UTF-8 has this byte.


class _TokenizerAdapter:
    """What `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes], eos_token_id: int) -> None:
        self.tokens, self.eos_token_id = tokens, eos_token_id

    def __call__(self, text: bytes) -> list[int]:
        """llguidance tokenizes only to force tokens, which every `Grammar` turns off."""
        return []


class GrammarTokens:
    def __init__(self, vocabulary: Vocabulary) -> None:
        if not vocabulary.stops:
            raise ModelError("the model has no token that ends a reply; name a chat model")
        self.stops = vocabulary.stops
        special = self.stops | {token.id for token in vocabulary.specials.values()}
        pieces = map(vocabulary.piece, range(llama_cpp.llama_vocab_n_tokens(vocabulary.pointer)))
        self.pieces = [b"" if n in special or x.startswith(_SPECIAL) else x for n, x in enumerate(pieces)]
        """Each token's text. A special token has none, even one such as <tool_call> that is printed."""
        self.of_byte = {piece[0]: token for token, piece in enumerate(self.pieces) if len(piece) == 1}
        self._digits = np.array([len(x) - len(x.lstrip(b"0123456789")) for x in self.pieces], np.uint16)
        self._most_digits = int(self._digits.max())
        self._digit_masks: dict[int, Mask] = {}

        self.probe = len(self.pieces)
        """A special token past the vocabulary's end, which a grammar can allow and no model can choose."""
        self.mask_bytes = (len(self.pieces) + 7) // 8
        tokens = [*self.pieces, b""]
        for token in *special, self.probe:
            tokens[token] = _SPECIAL + b"<%d>" % token
        stops = sorted(self.stops)
        self.tokenizer = LLTokenizer(TokenizerWrapper(_TokenizerAdapter(tokens, stops[0])), eos_token=stops)

    def limit_digits(self, mask: Mask, room: int) -> Mask:
        """Remove from `mask` the tokens that start with more than `room` digits."""
        if room >= self._most_digits:
            return mask
        if room not in self._digit_masks:
            self._digit_masks[room] = np.packbits(self._digits <= room, bitorder="little")
        return mask & self._digit_masks[room]


_built: WeakKeyDictionary[Vocabulary, GrammarTokens] = WeakKeyDictionary()


def grammar_tokens(vocabulary: Vocabulary) -> GrammarTokens:
    """Build these for a model's first grammar, and cache them until its vocabulary is freed."""
    if vocabulary not in _built:
        _built[vocabulary] = GrammarTokens(vocabulary)
    return _built[vocabulary]

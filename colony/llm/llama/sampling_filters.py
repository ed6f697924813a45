"""Sample a token from logits with top-k, top-p and min-p, in a few passes over the vocabulary.

Each filter reduces to a minimum score, so tokens with equal scores are kept or dropped together.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_COLUMNS = 4096
_PROPOSALS = 256
_LOWEST = np.finfo(np.float32).min
_ROUGH_ERROR = 1.07  # A rough weight is from 1 to 1.0615 times the true one.
_NEGLIGIBLE = -60  # The logarithm of a weight. Far smaller weights are denormal, and slow.


def draw(
    scores: Floats, random: np.random.Generator, temperature: float, top_k: int, top_p: float, min_p: float
) -> int:
    """Apply the temperature, then the filters in order. At least one score must be finite."""
    if not 0 < top_k <= _COLUMNS // 4 < scores.size:
        return _Softmax(scores, random, temperature).draw(top_k, top_p, min_p)
    # The top k all score at least the kth best column maximum, and few other tokens do.
    tokens = np.flatnonzero(scores >= _kth_best(_column_maxima(scores), top_k))
    return int(tokens[_Softmax(scores[tokens], random, temperature).draw(top_k, top_p, min_p)])


def _column_maxima(scores: Floats) -> Floats:
    """Lay the scores out in rows, of which the last may be short."""
    whole, rest = divmod(scores.size, _COLUMNS)
    if not whole:
        return scores
    maxima: Floats = scores[: whole * _COLUMNS].reshape(whole, _COLUMNS).max(axis=0)
    maxima[:rest] = np.maximum(maxima[:rest], scores[whole * _COLUMNS :])
    return maxima


def _kth_best(scores: Floats, k: int) -> np.float32:
    """The result is finite, even if fewer than `k` scores are."""
    best: np.float32 = max(np.partition(scores, -k)[-k], _LOWEST) if 0 < k < scores.size else _LOWEST
    return best


def _total(weights: Floats, scores: Floats, floor: np.float32) -> float:
    return float(
        np.einsum("i->", weights) if floor == _LOWEST else np.einsum("i,i", weights, scores >= floor)
    )


class _Softmax:
    def __init__(self, scores: Floats, random: np.random.Generator, temperature: float) -> None:
        self._scores, self._random = scores, random
        self._temperature = max(temperature, 1e-20)
        self._maxima = _column_maxima(scores)
        self._top = self._maxima.max()
        self._maxima_weights = self._weights(self._maxima)

    def draw(self, top_k: int, top_p: float, min_p: float) -> int:
        kth = floor = _kth_best(self._scores, top_k)
        if min_p:
            floor = max(floor, np.float32(self._top + self._temperature * math.log(min_p)))
        tokens = self._draws(floor if top_p else self._top)
        if top_p == 1 or self._scores[tokens[0]] == self._top:
            return int(tokens[0])
        return self._first_in_nucleus(tokens, top_p, kth)

    def _logarithms(self, scores: Floats, unit: float = 1) -> Floats:
        """Return the logarithms of the weights, times `unit`. The likeliest token has a weight of 1."""
        values: Floats = scores - self._top
        with np.errstate(over="ignore"):
            values *= np.float32(unit / self._temperature)
        values.clip(_NEGLIGIBLE * unit, 0, out=values)
        return values

    def _weights(self, scores: Floats) -> Floats:
        values = self._logarithms(scores)
        np.exp(values, out=values)
        return values

    def _rough_weights(self) -> Floats:
        """Write each logarithm into a float's exponent, at half the cost of `exp` (Schraudolph's method)."""
        values = self._logarithms(self._scores, 2**15 / math.log(2))
        # Adding 2**23 leaves a whole number in the mantissa, with no second array to allocate.
        values += 2**23 + 127 * 2**15
        bits = values.view(np.uint32)
        bits <<= 8
        return values

    def _draws(self, floor: np.float32) -> NDArray[np.intp]:
        """Return one or more independent draws from the tokens that reach `floor`.

        This is rejection sampling. Propose a column by its maximum and a row at random, and accept with the
        ratio of the token's weight to that maximum. So only the proposals need weights, and at least one in
        `rows` is accepted.
        """
        scores, random, columns = self._scores, self._random, self._maxima.size
        weights = self._maxima_weights * (self._maxima >= floor)
        totals = weights.astype(np.float64).cumsum()
        rows = -(-scores.size // columns)
        if rows == 1:
            return np.array([totals.searchsorted((1 - random.random()) * totals[-1])])
        while True:
            where, row, chance = random.random((3, _PROPOSALS))
            column = totals.searchsorted((1 - where) * totals[-1])
            tokens: NDArray[np.intp] = (row * rows).astype(np.intp) * columns + column
            found = scores.take(tokens, mode="clip")
            kept = (
                (tokens < scores.size) & (found >= floor) & (chance * weights[column] < self._weights(found))
            )
            if kept.any():
                return tokens.compress(kept)

    def _first_in_nucleus(self, tokens: NDArray[np.intp], top_p: float, kth: np.float32) -> int:
        """A token is in the nucleus if those that are likelier hold less than `top_p` of the weight.

        One pass decides that for one score, and so also for all lower or all higher scores.
        """
        scores, rough = self._scores, self._rough_weights()
        total = left = _total(rough, scores, kth)
        nucleus, inside = top_p * total, self._top
        if self._maxima_weights.sum() > nucleus:
            # The best of the maxima fill the nucleus by themselves, so nothing below them is in it.
            best = np.sort(self._maxima)[::-1]
            last = best[self._weights(best).cumsum()[:-1].searchsorted(nucleus)]
            if scores[tokens[0]] < last:
                tokens, left = self._draws(last), nucleus
        while (tried := scores[tokens[0]]) < inside:
            if 2 * nucleus < left:
                # The first draw is likely to fail. The others show where the nucleus ends.
                guess = np.sort(scores[tokens])[-1 - int(1.5 * nucleus / left * tokens.size)]
                tried = guess if tried < guess < inside else tried
            next_up = np.nextafter(tried, self._top)
            above = _total(rough, scores, next_up)
            held, allowed = above * (1 - top_p), (total - above) * top_p
            if allowed / _ROUGH_ERROR <= held <= allowed * _ROUGH_ERROR:
                exact = self._weights(scores)
                held, allowed = _total(exact, scores, next_up), top_p * _total(exact, scores, kth)
            if held < allowed:
                inside = tried
                continue
            tokens, left = tokens[scores[tokens] > tried], above
            if not tokens.size:
                tokens = self._draws(next_up)
        return int(tokens[0])

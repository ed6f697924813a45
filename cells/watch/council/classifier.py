"""Classify a line as trouble or harmless, by the labelled lines nearest in meaning and in words. No I/O.

This is kernel ridge regression: each labelled line votes with its similarity to the new one, times a weight
that is fitted so that the lines predict each other. Its settings were chosen on development cases.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_RIDGE = 0.5
_WORDS_WEIGHT = 0.7
_STEM_LENGTH = 5
_PROGRAM = re.compile(r"[\w./@()\[\]-]{1,100}: (?=\S)")
_VALUE = re.compile(r"\b(?!0\b)(?:0x)?[0-9a-f]*\d[\w.:]*")


def program_of(text: str) -> str:
    found = _PROGRAM.match(text)
    return found[0] if found else ""


def wording(text: str) -> str:
    """Return what is embedded: the message without its program and its values, except a plain 0."""
    return _VALUE.sub("N", text.removeprefix(program_of(text))[:400]) or text


class Classifier:
    def __init__(self, texts: Sequence[str], vectors: Floats, weights: Floats | None = None) -> None:
        """Without `weights`, call `fit`."""
        self._mean = vectors.mean(axis=0)
        self._centred = self._centre(vectors)
        self._texts = texts
        self._texts_by_word: dict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            for word in _words(text):
                self._texts_by_word[word].append(index)
        self._lengths = np.sqrt([max(len(_words(text)), 1) for text in texts])
        self.vectors = vectors
        self.weights = np.zeros(len(texts), np.float32) if weights is None else weights

    def fit(self, trouble: Sequence[bool]) -> None:
        similarity = np.array(
            [self._similarity(x, y) for x, y in zip(self._texts, self.vectors, strict=True)]
        )
        labels = np.where(trouble, 1.0, -1.0)
        self.weights = np.linalg.solve(similarity + _RIDGE * np.eye(len(labels)), labels).astype(np.float32)

    def score(self, text: str, vector: Floats) -> float:
        """Return about 1 for clear trouble, and about -1 for clear noise."""
        return float(self._similarity(text, vector) @ self.weights)

    def _similarity(self, text: str, vector: Floats) -> Floats:
        shared, words = np.zeros(len(self._texts)), _words(text)
        for word in words & self._texts_by_word.keys():
            shared[self._texts_by_word[word]] += 1
        in_words = shared / self._lengths / max(len(words), 1) ** 0.5
        similarity: Floats = np.exp(self._centred @ self._centre(vector) - 1) + _WORDS_WEIGHT * in_words
        return similarity

    def _centre(self, vectors: Floats) -> Floats:
        moved = vectors - self._mean
        centred: Floats = moved / np.maximum(np.linalg.norm(moved, axis=-1, keepdims=True), 1e-6)
        return centred


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W\d_]{2,}", text.removeprefix(program_of(text))[:400].lower())
    return {*words, *(f"{word[:_STEM_LENGTH]}~" for word in words)}

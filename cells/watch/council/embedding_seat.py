"""The embedding seat. It votes by similarity to the shipped lines and to the owner's labelled lines."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from cells.alerts.gate.labels import Label
from cells.council import Line, cache
from cells.watch.council.classifier import Classifier, Floats, program_of, wording
from cells.watch.council.labelled_examples import HARMLESS, TRAINING_FILES, TROUBLE, labelled_lines
from cells.watch.reading import message_shapes
from colony import Context, Table
from colony.llm import ModelSpec

_BATCH = 64
_LOGITS = 3.0
"""Turns a score into approximate log-odds. The exam calibrates them further."""
_MAX_SHOWN, _MIN_SHOWN_COSINE = 3, 0.55
# By `label.trouble`: the cosine from which a label starts to count, and the one from which it decides.
# They are lower for trouble, because a wrong alert is safer than a wrong all-clear.
_COSINE_RANGE = {True: (0.6, 0.8), False: (0.7, 0.85)}
_TARGET_SCORE, _WEAK_INFLUENCE = 1.5, 0.25


class LabelVector(Struct):
    """A label's vector."""

    text: str
    model: str
    vector: bytes


VECTORS = Table("vectors", LabelVector, key="text")

_fitted: dict[str, Classifier] = {}
"""The last classifier that this process has used, by the name of its file."""


class NeighbourVote(NamedTuple):
    beliefs: dict[str, float]
    labels: list[Label]
    """The owner's most similar labels, most similar last."""
    decisive: Label | None
    """A label on a line so much like this one that no other seat need be asked."""


class Neighbours:
    """Raises `ModelError` if the model cannot be used."""

    def __init__(self, ctx: Context[Any], spec: ModelSpec) -> None:
        self._ctx, self._spec = ctx, spec
        self._classifier: Classifier | None = None
        self._model = ""

    async def judge(self, lines: Sequence[Line]) -> dict[str, float]:
        return (await self.near(lines[0].text, [])).beliefs

    async def near(self, text: str, labels: Sequence[Label]) -> NeighbourVote:
        classifier = await self.prepare()
        [vector] = await self._embed([text])
        score, label_vectors = classifier.score(text, vector), await self._vectors_of(labels)
        known = [
            (label, other, float(other @ vector)) for label, other in zip(labels, label_vectors, strict=True)
        ]
        # Of two labels that count the same and are equally near, the later one wins.
        known.sort(key=lambda x: (_influence(x[0], text, x[2]), round(x[2], 2), x[0].at))
        decisive = None
        for label, other, cosine in known[-1:]:
            influence = _influence(label, text, cosine)
            # Shift the score by the labelled line's own error, so a more severe line stays more severe.
            wanted = (_TARGET_SCORE if label.trouble else -_TARGET_SCORE) - classifier.score(
                label.text, other
            )
            score += influence * (max(wanted, 0) if label.trouble else min(wanted, 0))
            decisive = label if influence == 1 and (label.trouble or score <= -1) else None
        belief = 1 / (1 + math.exp(-_LOGITS * score))
        shown = [label for label, _, cosine in known[-_MAX_SHOWN:] if cosine >= _MIN_SHOWN_COSINE]
        return NeighbourVote({TROUBLE: belief, HARMLESS: 1 - belief}, shown, decisive)

    async def prepare(self) -> Classifier:
        """Embed the shipped lines and fit their weights, unless that has been done for this model."""
        if self._classifier is None:
            examples = labelled_lines(*TRAINING_FILES)
            texts = [each.evidence[0] for each in examples]
            name = _file_name(self._spec.name, self._spec.endpoint)
            # Compare one vector, to detect that the model behind this name has changed.
            [first] = await self._embed(texts[:1])
            is_real = await cache.is_real(self._ctx, self._spec)
            found = _fitted.get(name) or (_read(name, texts) if is_real else None)
            if not (found and found.vectors[0].shape == first.shape and found.vectors[0] @ first > 0.999):
                found = Classifier(texts, await self._embed(texts))
                found.fit([each.answer == TROUBLE for each in examples])
                if is_real:
                    cache.write(name, (found.vectors.tobytes(), found.weights.tobytes()))
            _fitted.clear()
            self._classifier = _fitted[name] = found
            self._model = hashlib.sha256(found.vectors[0].tobytes()).hexdigest()[:16]
        return self._classifier

    async def _vectors_of(self, labels: Sequence[Label]) -> list[Floats]:
        table, texts = self._ctx.table(VECTORS), {label.text for label in labels}
        vectors: dict[str, Floats] = {}
        for row in [row async for row in table] if labels else ():
            if row.text in texts and row.model == self._model:
                vectors[row.text] = np.frombuffer(row.vector, np.float32)
            else:
                table.delete(row.text)
        missing = sorted(texts - vectors.keys())
        for text, vector in zip(missing, await self._embed(missing), strict=True):
            table.put(LabelVector(text, self._model, vector.tobytes()))
            vectors[text] = vector
        return [vectors[label.text] for label in labels]

    async def _embed(self, texts: Sequence[str]) -> Floats:
        model, vectors = self._ctx.model(self._spec), list[list[float]]()
        for start in range(0, len(texts), _BATCH):
            batch = list(map(wording, texts[start : start + _BATCH]))
            vectors += (await model.embed(batch, trim=True, priority="background")).value
        return np.array(vectors, np.float32)


def _influence(label: Label, text: str, cosine: float) -> float:
    """Return how much a label counts for a line, from 0 to 1.

    A harmless label does not count for another program, or for a line that adds a word such as "fatal".
    """
    begins, decides = _COSINE_RANGE[label.trouble]
    influence = min(max((cosine - begins) / (decides - begins), 0.0), 1.0)
    if not label.trouble and (
        program_of(label.text) != program_of(text) or _trouble_words(text) - _trouble_words(label.text)
    ):
        return 0.0
    return influence if label.firm else influence * _WEAK_INFLUENCE


def _trouble_words(text: str) -> set[str]:
    return {word.lower() for word in message_shapes.TROUBLE.findall(text)}


@lru_cache(maxsize=8)
def _file_name(model: str, endpoint: str | None) -> str:
    examples = labelled_lines(*TRAINING_FILES)
    known = [model, endpoint, examples, [wording(each.evidence[0]) for each in examples]]
    return f"lines-{hashlib.sha256(msgspec.msgpack.encode(known)).hexdigest()[:32]}"


def _read(name: str, texts: Sequence[str]) -> Classifier | None:
    if (stored := cache.read(name, tuple[bytes, bytes])) is None:
        return None
    vectors, weights = (np.frombuffer(each, np.float32) for each in stored)
    return Classifier(texts, vectors.reshape(len(texts), -1), weights)

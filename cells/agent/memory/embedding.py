"""Gets embeddings from a model, with a timeout. One rejected text does not fail the others."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import anyio

from cells.agent.memory.vectors import PROBES, packed
from colony.llm import Model, ModelError

Priority = Literal["background", "normal"]


class EmbeddedBatch(NamedTuple):
    probes: list[bytes]
    vectors: list[bytes]
    """The vector is empty for a text that the model rejects."""


async def embed(
    model: Model, texts: Sequence[str], priority: Priority, seconds: float, *, needs_weights: bool
) -> EmbeddedBatch | None:
    """Raises `ModelError`. With `needs_weights`, a simulation's scripted model is not asked, and gives None.

    If loading the model takes longer than `seconds`, it continues, and a later call can use the model.
    """
    with anyio.move_on_after(seconds):
        if needs_weights and not (await model.footprint()).total_bytes:
            return None
        try:
            vectors = await _vectors(model, [*PROBES, *texts], priority)
        except ValueError:
            vectors = await _vectors(model, PROBES, priority)
            vectors += [await _vector_or_empty(model, text, priority) for text in texts]
        if len({len(vector) for vector in vectors if vector}) != 1:
            raise ModelError("its vectors differ in length")
        return EmbeddedBatch(vectors[: len(PROBES)], vectors[len(PROBES) :])
    raise ModelError(f"no answer within {seconds:g} seconds; it is downloading, busy or out of reach")


async def _vectors(model: Model, texts: Sequence[str], priority: Priority) -> list[bytes]:
    return [packed(vector) for vector in (await model.embed(texts, priority=priority, trim=True)).value]


async def _vector_or_empty(model: Model, text: str, priority: Priority) -> bytes:
    try:
        return (await _vectors(model, [text], priority))[0]
    except ValueError:
        return b""

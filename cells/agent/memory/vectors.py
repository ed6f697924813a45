"""Matching texts by their meaning. A vector is kept as one signed byte for each dimension. No I/O."""

import itertools
from collections.abc import Sequence

PROBES = "Granite is a hard rock.", "She sang in the choir.", "Compile with debug symbols."
"""They are embedded in every call. Their vectors tell one model from another, whatever its name, and show
how alike it finds texts that have nothing in common."""

_SAME_MODEL_COSINE = 0.98
_MAX_BASELINE = 0.9


def packed(vector: Sequence[float]) -> bytes:
    import numpy as np  # Not at the top: listing the cell types imports this module.

    values = np.nan_to_num(np.asarray(vector, np.float32))
    return bytes(np.rint(values * 127 / (np.abs(values).max(initial=0) or 1)).astype(np.int8).tobytes())


def cosines(query: bytes, vectors: Sequence[bytes]) -> list[float]:
    """All vectors must have the same length."""
    import numpy as np

    rows = np.frombuffer(b"".join([query, *vectors]), np.int8).reshape(-1, len(query)).astype(np.float32)
    lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1)
    # Not `@`, whose threads would compete with the model's.
    found: list[float] = (np.einsum("ij,j->i", rows[1:], rows[0]) / lengths[1:] / lengths[0]).tolist()
    return found


def is_same_model(probes: Sequence[bytes], earlier: Sequence[bytes]) -> bool:
    return len(probes) == len(earlier) and all(
        len(one) == len(other) and cosines(one, [other])[0] >= _SAME_MODEL_COSINE
        for one, other in zip(probes, earlier, strict=True)
    )


def similarities(query: bytes, vectors: Sequence[bytes], probes: Sequence[bytes]) -> list[float]:
    """Return 1 for the same text and about 0 for an unrelated one. Some models give those a cosine of 0.7."""
    unrelated = [cosines(one, [other])[0] for one, other in itertools.combinations(probes, 2)]
    baseline = min(max(sum(unrelated) / len(unrelated), 0), _MAX_BASELINE)
    return [(cosine - baseline) / (1 - baseline) for cosine in cosines(query, vectors)]

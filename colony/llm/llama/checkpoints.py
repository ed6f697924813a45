"""Choose the positions at which a lane keeps checkpoints.

A recurrent state cannot be rewound, and a sliding window has dropped the tokens that a rewind needs. A
checkpoint is a copy of that part of a lane, from which the lane can go on again. Each costs a step and a
copy, so they go only where a later prompt is likely to branch off.
"""

from collections.abc import Iterable
from itertools import pairwise

MIN_GAP = 16
"""Recomputing fewer tokens than this costs no more than a checkpoint."""

_LONG_MESSAGE = 256


def likely_branches(prompt_length: int, boundaries: Iterable[int]) -> list[int]:
    """Return where later prompts may diverge from this one. `boundaries` lie between its messages."""
    positions = sorted({position for position in boundaries if 0 < position < prompt_length})
    if not positions or prompt_length - positions[-1] > 2 * MIN_GAP:
        positions.append(prompt_length - 1)
    return positions


def guess_branch_in_message(start: int, end: int) -> list[int]:
    """Guess the branch point in a long new message: it is often a document followed by a question."""
    return [end - max(4 * MIN_GAP, (end - start) // 12)] if end - start >= _LONG_MESSAGE else []


def choose(held: Iterable[int], wanted: Iterable[int], limit: int) -> list[int]:
    """Return at most `limit` of these positions, in order.

    The last is always kept, since a conversation continues from there. Of the others, the one closest to its
    predecessor is dropped first, since it is the cheapest to recompute.
    """
    kept = sorted(held)
    for position in sorted(wanted):
        if all(not 0 <= position - other < MIN_GAP for other in (0, *kept)):
            kept = sorted([*kept, position])
    while len(kept) > limit:
        gaps = [(position - before, position) for before, position in pairwise([0, *kept])]
        kept.remove(min(gaps[:-1] or gaps)[1])
    return kept

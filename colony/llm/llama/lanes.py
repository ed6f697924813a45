"""Track the tokens and checkpoints in each lane of a KV cache, and reuse the longest cached prefix."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne
from typing import NamedTuple, Protocol

from colony.llm.llama import checkpoints


class KvCache(Protocol):
    """The bookkeeping of a KV cache. None of it evaluates the model."""

    max_checkpoints: int
    """Per lane. It is 0 if the cache can be rewound to any position."""
    defers_copies: bool
    """Whether `share` moves the data only with the next step. Until then neither lane's state may be used."""

    def can_rewind(self, lane: int, length: int) -> bool:
        """Say whether decoding could go on from the lane's first `length` tokens."""

    def rewind(self, lane: int, length: int) -> bool:
        """Keep the lane's first `length` tokens. Only a length of 0 is sure to succeed."""

    def share(self, source: int, target: int) -> None:
        """Copy the whole of lane `source` into the empty lane `target`."""

    def get_state(self, lane: int, *, checkpoint: bool = False) -> memoryview:
        """Return the lane's state, or the part of it that cannot be rewound. After a failure it is empty."""

    def set_state(self, lane: int, state: memoryview, length: int, *, checkpoint: bool = False) -> bool:
        """Fill an empty lane, or take a lane back to its checkpoint. After a failure, clear the lane."""


class LaneSnapshot(NamedTuple):
    """A lane outside the cache."""

    tokens: list[int]
    state: memoryview
    checkpoints: dict[int, memoryview]


def common_prefix(a: list[int], b: list[int]) -> int:
    if b[: len(a)] == a:
        return len(a)
    return next(compress(count(), map(ne, a, b)), len(b))


@dataclass(eq=False, slots=True)
class Lane:
    cache: KvCache
    index: int
    tokens: list[int] = field(default_factory=list)
    checkpoints: dict[int, memoryview] = field(default_factory=dict)
    """Keyed by prefix length. Lanes with the same prefix share one copy."""
    due: list[int] = field(default_factory=list)
    """The lengths at which checkpoints are still to be taken."""

    def reusable(self, wanted: list[int]) -> int:
        """Return the length of the longest prefix of `wanted` from which this lane can go on."""
        length = common_prefix(self.tokens, wanted)
        if not length or self._can_rewind(length):
            return length
        return max((position for position in self.checkpoints if position <= length), default=0)

    def needs_checkpoint(self, length: int) -> bool:
        return bool(length) and not self._can_rewind(length)

    def start_from(self, source: "Lane", length: int) -> None:
        """Copy `source`'s first `length` tokens, which must be reusable. On failure the lane is empty."""
        tokens, by_checkpoint = source.tokens[:length], source.needs_checkpoint(length)
        held = {position: state for position, state in source.checkpoints.items() if position <= length}
        done = True
        if source is not self:
            self.clear()
            if by_checkpoint and self.cache.defers_copies:
                done = self.cache.set_state(
                    self.index, self.cache.get_state(source.index), len(source.tokens)
                )
            elif length:
                self.cache.share(source.index, self.index)
        if done and by_checkpoint:
            done = self.cache.set_state(self.index, held[length], length, checkpoint=True)
        if done and self.cache.rewind(self.index, length):
            self.tokens, self.checkpoints, self.due = tokens, held, []
        else:
            self.clear()

    def plan_checkpoints(self, positions: Iterable[int]) -> None:
        """Schedule checkpoints at the useful positions still ahead, dropping others to stay in the limit."""
        if self.cache.max_checkpoints:
            ahead = [position for position in positions if position > len(self.tokens)]
            kept = checkpoints.choose([*self.checkpoints, *self.due], ahead, self.cache.max_checkpoints)
            self.checkpoints = {at: state for at, state in self.checkpoints.items() if at in kept}
            self.due = [position for position in kept if position not in self.checkpoints]

    def extend(self, tokens: list[int]) -> None:
        """Record tokens that were evaluated. They must not run past a checkpoint that is due."""
        self.tokens += tokens
        if self.due and self.due[0] == len(self.tokens):
            del self.due[0]
            if state := self.cache.get_state(self.index, checkpoint=True):
                self.checkpoints[len(self.tokens)] = state

    def snapshot(self) -> LaneSnapshot | None:
        state = self.cache.get_state(self.index)
        return LaneSnapshot(list(self.tokens), state, dict(self.checkpoints)) if state else None

    def load(self, snapshot: LaneSnapshot) -> None:
        """Restore the lane from a snapshot. On failure the lane is empty."""
        self.clear()
        if self.cache.set_state(self.index, snapshot.state, len(snapshot.tokens)):
            kept = checkpoints.choose(snapshot.checkpoints, (), self.cache.max_checkpoints)
            self.tokens = list(snapshot.tokens)
            self.checkpoints = {position: snapshot.checkpoints[position] for position in kept}
        else:
            self.clear()

    def clear(self) -> None:
        self.cache.rewind(self.index, 0)
        self.tokens, self.checkpoints, self.due = [], {}, []

    def _can_rewind(self, length: int) -> bool:
        return length == len(self.tokens) or self.cache.can_rewind(self.index, length)

"""Provisional tuned values: each goes back to the value before it if the cell that sent it is removed."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from colony.codec import encode
from colony.ledger.batch import CommitBatch
from colony.values import plain

META_KEY = "provisional_values"


class ProvisionalValue(Struct, frozen=True):
    cell: int
    param: str
    sender: int
    before: dict[str, Any]
    """The param's entry in the overlay before. Empty if it had its declared value."""


class ProvisionalValues:
    def __init__(self, stored: object) -> None:
        values = msgspec.convert(plain(stored), list[ProvisionalValue]) if isinstance(stored, bytes) else []
        self._values = {(x.cell, x.param): x for x in values}

    def sent_by(self, senders: Collection[int]) -> list[ProvisionalValue]:
        return [x for x in self._values.values() if x.sender in senders]

    def params_of(self, cell: int) -> list[str]:
        return [param for number, param in self._values if number == cell]

    def add(
        self, batch: CommitBatch, cell: int, params: Collection[str], sender: int, overlay: Mapping[str, Any]
    ) -> None:
        """`overlay` is the cell's before the update. A value that was provisional itself is no fallback."""
        for param in params:
            earlier = self._values.get((cell, param))
            before = earlier.before if earlier else {x: overlay[x] for x in overlay.keys() & {param}}
            self._values[cell, param] = ProvisionalValue(cell, param, sender, before)
        self._store(batch)

    def discard(self, batch: CommitBatch, cell: int, params: Collection[str]) -> None:
        if keys := self._values.keys() & {(cell, param) for param in params}:
            for key in keys:
                del self._values[key]
            self._store(batch)

    def _store(self, batch: CommitBatch) -> None:
        batch.set_meta(META_KEY, encode(list(self._values.values())) if self._values else None)

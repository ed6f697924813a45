"""A cache of the table rows that were recently read or committed. No I/O."""

from colony.ledger.batch import CommitBatch
from colony.ledger.records import OVERHEAD, Address
from colony.tables import Changes, Key

_BYTES_PER_GENERATION = 8 << 20


class RowCache:
    """Two generations. When the newer is full, the older is dropped. Using a row moves it to the newer."""

    def __init__(self) -> None:
        self.newer: dict[Address, Changes] = {}
        self.older: dict[Address, Changes] = {}
        self._bytes = 0

    def put(self, address: Address, key: tuple[str, Key], row: bytes | None) -> None:
        self._make_room(OVERHEAD + len(row or b""))
        self.newer.setdefault(address, {})[key] = row

    def note_commit(self, batch: CommitBatch) -> None:
        for address in batch.forgotten:
            self.newer.pop(address, None)
            self.older.pop(address, None)
        if not batch.rows:
            return
        if batch.bytes > _BYTES_PER_GENERATION:
            self.newer, self.older, self._bytes = {}, {}, 0
            return
        self._make_room(batch.row_bytes)
        for address, changes in batch.rows.items():
            self.newer.setdefault(address, {}).update(changes)

    def _make_room(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _BYTES_PER_GENERATION:
            self.newer, self.older, self._bytes = {}, self.newer, size

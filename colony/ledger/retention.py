"""Keeping a colony.db and its write-ahead log under a quota, by dropping the oldest of the record.

Mail, state, tables, timers, the topology and the mutation log are never dropped.
"""

import logging

from colony.ledger.database import Database
from colony.ledger.drivers import Statement

logger = logging.getLogger("colony")

DEFAULT_QUOTA = 2 << 30
MIN_QUOTA = 2 << 20

_PAGE_BYTES = 4096
_LARGEST_STEP = 2 << 20
_TIMED = "failures", "model_calls", "scores"


class Retention:
    """Works in steps. Ten are kept spare: for growth between two looks, for a batch, and for the log."""

    def __init__(self, database: Database, quota: int) -> None:
        self.step = min(quota // 24, _LARGEST_STEP)
        """The most that one batch should weigh."""
        self._database = database
        self._quota = quota
        self._limit = quota - 10 * self.step
        # A rare dead letter outlives the traffic around it.
        self._dead_letters_spared = min(10_000, quota >> 16)
        self._unseen = self.step
        self._warned = False

    async def configure(self) -> None:
        await self._database.configure(f"PRAGMA wal_autocheckpoint = {2 * self.step // _PAGE_BYTES}")
        await self._database.configure(f"PRAGMA journal_size_limit = {4 * self.step}")
        await self._database.configure("PRAGMA secure_delete = FAST")  # Or a drop writes as much as it frees.

    def note(self, weight: int) -> None:
        self._unseen += weight

    @property
    def due(self) -> bool:
        return self._unseen >= self.step

    async def work(self) -> None:
        """Drop more than the last batch can have added. It stays `due` until the file is small enough."""
        [(pages, free)] = await self._database.read("SELECT * FROM pragma_page_count, pragma_freelist_count")
        size, used = pages * _PAGE_BYTES, (pages - free) * _PAGE_BYTES
        if used > self._limit:
            statements = await self._oldest_segments() or await self._oldest_dead_letters()
            if statements:
                await self._database.write(statements)
                return
            if size > self._quota and not self._warned:
                self._warned = True
                why = "mail, state and tables are never dropped, and no other record is being kept"
                logger.warning("the ledger is over its quota of %s bytes: %s", f"{self._quota:,}", why)
        elif size > self._limit + 3 * self.step:
            # Python's sqlite3 takes one step of this pragma, which frees one page.
            await self._database.write([("PRAGMA incremental_vacuum(1)", ())] * min(free, 256))
            return
        self._unseen = 0

    async def _oldest_segments(self) -> list[Statement]:
        # The newest stays: the next boot numbers its envelopes from there.
        [(last, horizon)] = await self._database.read(
            """SELECT max(id), max(at) FROM (
                   SELECT id, at, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM (
                       SELECT id, at, 64 + length(turns) + length(letters) AS bytes FROM segments
                       WHERE id < (SELECT max(id) FROM segments) ORDER BY id LIMIT ?1 / 1024))
               WHERE before < 2 * ?1""",
            self.step,
        )
        if last is None:
            return []
        statements: list[Statement] = [
            ("DELETE FROM segments WHERE id <= ?", [last]),
            ("INSERT OR REPLACE INTO meta VALUES ('horizon', ?)", [horizon]),
        ]
        spared = f"AND rowid <= (SELECT max(id) FROM dead_letters) - {self._dead_letters_spared}"
        for table, also in (*((table, "") for table in _TIMED), ("dead_letters", spared)):
            # Rows are in the order of time, so this stops at the first that is new enough.
            first_kept = f"(SELECT rowid FROM {table} NOT INDEXED WHERE at > ? ORDER BY rowid LIMIT 1)"
            statements.append(
                (f"DELETE FROM {table} WHERE rowid < coalesce({first_kept}, 9e18) {also}", [horizon])
            )
        return statements

    async def _oldest_dead_letters(self) -> list[Statement]:
        [(first, last)] = await self._database.read(
            "SELECT (SELECT min(id) FROM dead_letters), (SELECT max(id) FROM dead_letters)"
        )
        return [("DELETE FROM dead_letters WHERE id < ?", [min(first + 32, last)])] if first != last else []

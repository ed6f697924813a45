"""Keeping a colony.db and its write-ahead log under a quota, by deleting the oldest history.

Mail, state, tables, timers, the topology and committed mutations are never deleted. Dead letters are deleted
only when they alone take most of the quota, and that is always logged. The texts of model calls are limited
to a share of the quota, and are deleted before the hops that they belong to.
"""

import logging

from colony.ledger.batch import CommitBatch
from colony.ledger.database import Database
from colony.ledger.drivers import Statement
from colony.ledger.sql import delete_ids

logger = logging.getLogger("colony")

DEFAULT_QUOTA = 2 << 30
MIN_QUOTA = 2 << 20

_PAGE_BYTES = 4096
_MAX_STEP_BYTES = 2 << 20
_DEAD_LETTERS_SHARE = 0.6
_TEXTS_SHARE = 0.2
_TIMESTAMPED_TABLES = "failures", "model_calls", "model_requests", "model_texts", "step_runs", "scores"
_DEAD_LETTER_BYTES = "128 + length(detail) + length(message)"
_WITH_SHARES = """dead_letters LEFT JOIN (
    SELECT hash, length(bodies.body) / count(*) AS share
    FROM bodies JOIN dead_letters ON dead_letters.body = hash GROUP BY hash) ON hash = body"""
"""Dead letters, each with its share of the size of a body that is stored once for several."""


class Retention:
    """Deletes in steps. Ten steps of the quota are spare: for growth between checks, a batch, and the log."""

    def __init__(self, database: Database, quota: int) -> None:
        self.step = min(quota // 24, _MAX_STEP_BYTES)
        """The most bytes that one batch should have."""
        self._database = database
        self._quota = quota
        self._limit = quota - 10 * self.step
        self._unchecked_bytes = self.step
        self._warned = False
        self._dead_bytes = quota
        """An upper bound of the dead letters' bytes. They are measured only when it is over their share."""
        self._excess: tuple[str, str, int] | None = None
        """The path and code of the dead letters to drop, and the bytes still to go."""

    async def configure(self) -> None:
        await self._database.configure(f"PRAGMA wal_autocheckpoint = {2 * self.step // _PAGE_BYTES}")
        await self._database.configure(f"PRAGMA journal_size_limit = {4 * self.step}")
        await self._database.configure("PRAGMA secure_delete = FAST")  # Or a delete writes what it frees.

    def note(self, batch: CommitBatch) -> None:
        self._unchecked_bytes += batch.bytes
        if batch.dead_letters:
            self._dead_bytes += batch.bytes
        if batch.nodes:  # A removed cell's mail became dead letters without passing through the batch.
            self._dead_bytes = self._quota

    @property
    def due(self) -> bool:
        return self._unchecked_bytes >= self.step

    async def work(self) -> None:
        """Delete more than the last batch can have added. `due` stays true until the file is small enough."""
        [(pages, free)] = await self._database.read("SELECT * FROM pragma_page_count, pragma_freelist_count")
        size, used = pages * _PAGE_BYTES, (pages - free) * _PAGE_BYTES
        if await self._drop_texts(is_full=used > self._limit):
            return
        if used > self._limit:
            if await self._drop_dead_letters():
                return
            if statements := await self._oldest_refusals() or await self._oldest_segments():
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
        self._unchecked_bytes = 0

    async def _drop_texts(self, *, is_full: bool) -> bool:
        [(start, first, last)] = await self._database.read(
            """SELECT (SELECT position - length(text) FROM model_texts ORDER BY position LIMIT 1),
                      (SELECT min(position) FROM model_texts), (SELECT max(position) FROM model_texts)"""
        )
        if last is None:
            return False
        room = self._limit
        if is_full:  # State or mail may fill most of the file. Then take the share of what history has left.
            [(segments,)] = await self._database.read(
                """SELECT avg(bytes) * ((SELECT max(id) FROM segments) - min(id) + 1) FROM (
                       SELECT id, 64 + length(turns) + length(letters) AS bytes FROM segments
                       ORDER BY id LIMIT 256)"""
            )
            room = min(room, int(segments or 0) + last - start)
        if (excess := last - start - int(room * _TEXTS_SHARE)) <= 0:
            return False
        end = max(first, start + min(excess, 2 * self.step))
        await self._database.write([("DELETE FROM model_texts WHERE position <= ?", [end])])
        return True

    async def _oldest_refusals(self) -> list[Statement]:
        """Refused mutations may take a tenth of the size limit."""
        rows = await self._database.read(
            """SELECT id FROM (
                   SELECT id, sum(bytes) OVER (ORDER BY id DESC) - bytes AS newer FROM (
                       SELECT id, 256 + length(CAST(body AS BLOB)) + length(details) AS bytes
                       FROM mutation_log WHERE outcome = 'rejected'))
               WHERE newer > ? ORDER BY id LIMIT 32""",
            self._limit // 10,
        )
        return list(delete_ids("mutation_log", "id", [number for (number,) in rows]))

    async def _oldest_segments(self) -> list[Statement]:
        # Keep the newest segment: the next boot reads the last envelope id from it.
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
        for table in _TIMESTAMPED_TABLES:
            # Rows are in the order of their writing, so this stops at the first that is new enough.
            # A backdated score after that row is deleted in a later step.
            first_kept = f"(SELECT rowid FROM {table} NOT INDEXED WHERE at > ? ORDER BY rowid LIMIT 1)"
            statements.append((f"DELETE FROM {table} WHERE rowid < coalesce({first_kept}, 9e18)", [horizon]))
        return statements

    async def _drop_dead_letters(self) -> bool:
        """Delete the oldest with the path and code that take the most space, so that rare ones are kept."""
        if self._excess is None and self._dead_bytes > self._limit * _DEAD_LETTERS_SHARE:
            await self._measure_dead_letters()
        if self._excess is None:
            return False
        path, code, excess = self._excess
        rows = await self._database.read(
            f"""SELECT id, bytes FROM (
                    SELECT id, bytes, sum(bytes) OVER (ORDER BY position) - bytes AS before FROM (
                        SELECT position, id, {_DEAD_LETTER_BYTES} + coalesce(share, 0) AS bytes
                        FROM {_WITH_SHARES}
                        WHERE path = ? AND code = ? ORDER BY position LIMIT 8192))
                WHERE before < ?""",
            path,
            code,
            min(excess, 2 * self.step),
        )
        ids = [number for number, _ in rows]
        excess -= sum(size for _, size in rows)
        self._excess = (path, code, excess) if ids and excess > 0 else None
        if ids:
            count = """INSERT INTO meta VALUES ('dead_letters_lost', ?1)
                       ON CONFLICT (key) DO UPDATE SET value = value + ?1"""
            await self._database.write(
                [
                    *delete_ids("dead_letters", "id", ids),
                    *delete_ids("steps", "message", ids),
                    (count, [len(ids)]),
                ]
            )
            logger.error(
                "the quota pushed out %d old %s dead letters of %s; retry or drop the rest, or raise it",
                *(len(ids), code, path),
            )
        return bool(ids)

    async def _measure_dead_letters(self) -> None:
        groups = await self._database.read(
            f"""SELECT path, code, sum({_DEAD_LETTER_BYTES} + coalesce(share, 0)) FROM {_WITH_SHARES}
                GROUP BY path, code ORDER BY 3 DESC"""
        )
        self._dead_bytes = sum(size for *_, size in groups)
        if self._dead_bytes > self._limit * _DEAD_LETTERS_SHARE:
            # Go well below the threshold, since measuring reads all dead letters.
            self._excess = (
                groups[0][0],
                groups[0][1],
                self._dead_bytes - int(self._limit * (_DEAD_LETTERS_SHARE - 0.1)),
            )

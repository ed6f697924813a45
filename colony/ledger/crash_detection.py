"""Detecting at boot whether the last run crashed, and which messages were being handled if it did."""

from contextlib import suppress

from colony.ledger.batch import CommitBatch
from colony.ledger.boot_snapshot import TROUBLED
from colony.ledger.database import Database, DiskFull
from colony.ledger.records import WAIT_TIMER

_RUNNING = "running"
_RUNNING_ALONE = "running_alone"
"""While turns run one at a time, the id of the message that is being handled, or 0."""
_UNEXPLAINED = "unexplained_deaths"

_MAX_KEYS = 10_000

CrashSuspect = tuple[int, str, int, int]
"""The node, key, `boots` and `deaths` of a waiting message."""


async def record_boot(database: Database) -> tuple[list[CrashSuspect], int] | None:
    """Mark the file as running. Return None if the last run ended cleanly.

    Otherwise return the suspects, and the number of recent crashes that no message explains.
    """
    unclean = bool(await database.read("SELECT 1 FROM meta WHERE key = ?", _RUNNING))
    # Mail that waits for a retry can be overtaken, so the first message that does not wait also counts.
    first = f"""SELECT first, key FROM (SELECT min(id) AS first, node, key FROM mail WHERE key {{}} ''
                                        GROUP BY node, key, attempts > 0) AS m
                WHERE NOT EXISTS (SELECT 1 FROM timers
                                  WHERE node = m.node AND key = m.key AND name = '{WAIT_TIMER}' || first)"""
    next_in_line = f"""SELECT first FROM ({first.format("=")}) UNION ALL
                       SELECT first FROM ({first.format("<>")} ORDER BY first LIMIT {_MAX_KEYS})"""
    after_crash = [
        (f"UPDATE mail SET boots = boots + 1 WHERE id IN ({next_in_line})", ()),
        (
            "UPDATE mail SET deaths = deaths + 1 WHERE id = (SELECT value FROM meta WHERE key = ?)",
            [_RUNNING_ALONE],
        ),
        (
            """INSERT INTO meta SELECT ?, 1 FROM meta WHERE key = ? AND value = 0
               ON CONFLICT (key) DO UPDATE SET value = value + 1""",
            [_UNEXPLAINED, _RUNNING_ALONE],
        ),
    ]
    # A step that ended after its turn was abandoned may have left its row behind.
    orphans = """DELETE FROM steps WHERE message > 0
                 AND message NOT IN (SELECT id FROM mail) AND message NOT IN (SELECT id FROM dead_letters)"""
    with suppress(DiskFull):  # The colony still boots, to say that the disk is full.
        await database.write(
            [
                *(after_crash if unclean else ()),
                (orphans, ()),
                ("DELETE FROM meta WHERE key = ?", [_RUNNING_ALONE]),
                ("INSERT OR REPLACE INTO meta VALUES (?, 1)", [_RUNNING]),
            ]
        )
    sql = f"SELECT node, key, boots, deaths FROM mail WHERE {TROUBLED} AND (boots OR deaths)"
    [(unexplained,)] = await database.read("SELECT total(value) FROM meta WHERE key = ?", _UNEXPLAINED)
    return (await database.read(sql), int(unexplained)) if unclean else None


def record_unexplained_deaths(batch: CommitBatch, deaths: int) -> None:
    batch.set_meta(_UNEXPLAINED, deaths or None)


def record_running_alone(batch: CommitBatch, message: int | None) -> None:
    batch.set_meta(_RUNNING_ALONE, message)


def record_clean_end(batch: CommitBatch) -> None:
    batch.set_meta(_RUNNING, None)
    batch.set_meta(_UNEXPLAINED, None)
    batch.set_meta(_RUNNING_ALONE, None)

"""What a running colony reads of its own file: the disk, with the batches that are not yet written on top.

A lookup by key is made on the event loop, and so sees one moment. Whatever can be long goes to a thread.
"""

from collections.abc import Collection
from functools import lru_cache

from colony.codec import decoder
from colony.graph import Node
from colony.ledger.bodies import joined
from colony.ledger.committer import Committer
from colony.ledger.database import Database
from colony.ledger.drivers import Row
from colony.ledger.records import Attempts, DeadLetterRecord, Step, StoredMessage
from colony.ledger.row_cache import RowCache
from colony.ledger.sql import IN_LIST, as_list
from colony.tables import Key, Span, in_order

decode_node = decoder(Node)

_MAIL_COLUMNS = f"message, body, {', '.join(Attempts.__struct_fields__)}"


class Reader:
    def __init__(self, database: Database, committer: Committer) -> None:
        self._database = database
        self._committer = committer
        self._rows = RowCache()
        committer.observers.append(self._rows.note_commit)
        # So that the cells that share a body on disk share it in memory too.
        self._body = lru_cache(maxsize=4)(self._read_body)

    def _read_body(self, digest: bytes) -> bytes:
        [(body,)] = self._database.read_now("SELECT body FROM bodies WHERE hash = ?", digest)
        return bytes(body)

    def _mail(self, row: Row) -> tuple[StoredMessage, Attempts | None]:
        data, digest, *attempts = row
        return joined(data, digest and self._body(digest)), Attempts(*attempts) if any(attempts) else None

    async def mail_page(self, node: int, size: int, but: Collection[int], *, tunable: bool) -> list[Row]:
        """Return a cell's oldest mail, up to the first message that takes it past `size`, for `opened`.

        For a `tunable` cell, a `Tune` comes from anywhere in the queue: it may have to pass one that fails.
        """
        await self._committer.flush()
        return await self._database.read(
            f"""SELECT {_MAIL_COLUMNS} FROM mail WHERE id IN (
                    SELECT id FROM (
                        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM (
                            SELECT id, bytes FROM mail WHERE node = ? AND key = '' AND id NOT {IN_LIST}
                            ORDER BY id LIMIT 4096))
                    WHERE before < ?
                    UNION SELECT * FROM (
                        SELECT id FROM mail INDEXED BY waiting_tunes
                        WHERE node = ?1 AND route = 'Tune' LIMIT ?))
                ORDER BY id""",
            node,
            as_list(but),
            size,
            16 * tunable,
        )

    def opened(self, page: list[Row]) -> list[tuple[StoredMessage, Attempts | None]]:
        """The mail must still be waiting, or its bodies may be gone."""
        return [self._mail(row) for row in page]

    def waiting_message(self, message: int) -> tuple[int, StoredMessage, Attempts | None] | None:
        """Return a message of an earlier commit that still waits, with its node and its attempts."""
        if not self.is_waiting(message):
            return None
        rows = self._database.read_now(f"SELECT node, {_MAIL_COLUMNS} FROM mail WHERE id = ?", message)
        return (rows[0][0], *self._mail(rows[0][1:])) if rows else None

    def is_waiting(self, message: int) -> bool:
        for batch in self._committer.unwritten:
            if message in batch.waiting:
                return True
            if message in batch.consumed or message in batch.unqueued:
                return False
        return bool(self._database.read_now("SELECT 1 FROM mail WHERE id = ?", message))

    def dead_letter(self, message: int) -> DeadLetterRecord | None:
        for batch in self._committer.unwritten:
            if message in batch.dead_letters or message in batch.no_longer_dead:
                return batch.dead_letters.get(message)
        rows = self._database.read_now(
            """SELECT message, bodies.body, node, at, code, detail
               FROM dead_letters LEFT JOIN bodies ON hash = dead_letters.body WHERE id = ?""",
            message,
        )
        return DeadLetterRecord(joined(*rows[-1][:2]), *rows[-1][2:]) if rows else None

    def steps(self, message: int, number: int | None = None) -> list[Step]:
        """Return a message's steps in order, or only the one with this number."""
        found: dict[int, Step | None] = {}
        for batch in self._committer.unwritten:
            changed = batch.steps.get(message, {})
            wanted = changed if number is None else {number: changed[number]} if number in changed else {}
            found = wanted | found
            if message in batch.without_steps:
                break
        else:
            if message <= self._committer.committed_id:
                bounds = (0, 1 << 62) if number is None else (number, number)
                sql = "SELECT * FROM steps WHERE message = ? AND number BETWEEN ? AND ?"
                found = {row[1]: Step(*row) for row in self._database.read_now(sql, message, *bounds)} | found
        return [step for _, step in sorted(found.items()) if step]

    def step_that_asked(self, message: int) -> Step | None:
        """Return the record of the ask that sent a message of an earlier commit, if it is still kept."""
        rows = self._database.read_now("SELECT message, number FROM steps WHERE awaits = ?", message)
        return next((step for row in rows for step in self.steps(*row) if step.awaits == message), None)

    def row(self, node: int, key: tuple[str, Key]) -> bytes | None:
        for batch in self._committer.unwritten:
            if (changes := batch.rows.get(node)) is not None and key in changes:
                return changes[key]
        if (cached := self._rows.newer.get(node)) is not None and key in cached:
            return cached[key]
        if (cached := self._rows.older.get(node)) is not None and key in cached:
            row = cached[key]
        else:
            sql = "SELECT row FROM cell_rows WHERE node = ? AND key = '' AND name = ? AND row_key = ?"
            found = self._database.read_now(sql, node, *key)
            row = found[0][0] if found else None
        self._rows.put(node, key, row)
        return row

    async def rows(self, node: int, span: Span) -> list[tuple[Key, bytes]]:
        changes = {
            key: data
            for batch in reversed(self._committer.unwritten)
            for (table, key), data in batch.rows.get(node, {}).items()
            if table == span.table and span.includes(key)
        }
        # Each deletion may hide one stored row.
        more = sum(data is None for data in changes.values())
        stored = await read_rows(self._database, node, span, more)
        return in_order({**dict(stored), **changes}, span) if changes else stored

    def state(self, node: int) -> bytes | None:
        for batch in self._committer.unwritten:
            if node in batch.states:
                return batch.states[node]
        rows = self._database.read_now("SELECT state FROM instances WHERE node = ? AND key = ''", node)
        return rows[0][0] if rows else None

    def last_path(self, node: int) -> str | None:
        """Return where a node is, or was when it was removed. None if it has been purged."""
        for batch in self._committer.unwritten:
            if node in batch.nodes:
                return entry[0].path if (entry := batch.nodes[node]) else None
        rows = self._database.read_now("SELECT path FROM nodes WHERE id = ?", node)
        return rows[0][0] if rows else None

    def removed_nodes(self, path: str, *, inside: bool = False) -> list[Node]:
        """Return the nodes that were removed from a path, or from inside it too, in the order of removal."""
        prefix = f"{path.rstrip('/')}/"
        sql, bounds = "SELECT id, node, removed_in FROM nodes WHERE path = ?", [path]
        if inside:
            sql, bounds = f"{sql} OR (path > ? AND path < ?)", [path, prefix, f"{prefix[:-1]}0"]
        found: dict[int, tuple[Node, int | None] | None] = {
            number: (decode_node(data), removed_in)
            for number, data, removed_in in self._database.read_now(sql, *bounds)
            if removed_in is not None
        }
        for batch in reversed(self._committer.unwritten):
            found |= batch.nodes
        removed = [
            (entry[1], number, entry[0])
            for number, entry in found.items()
            if entry and entry[1] is not None
            if entry[0].path == path or (inside and entry[0].path.startswith(prefix))
        ]
        return [node for *_, node in sorted(removed)]

    async def changes_of(self, mutation: int) -> list[bytes | None]:
        """Return what a logged mutation changed, or None if it was refused; nothing if it is not logged."""
        await self._committer.flush()
        rows = await self._database.read("SELECT changes FROM mutation_log WHERE id = ?", mutation)
        return [changes for (changes,) in rows]


async def read_rows(database: Database, node: int, span: Span, more: int = 0) -> list[tuple[Key, bytes]]:
    where, bounds = "", []
    if span.after is not None:
        where, bounds = f"AND row_key {'<' if span.reverse else '>'} ?", [span.after]
    sql = f"""SELECT row_key, row FROM cell_rows WHERE node = ? AND key = '' AND name = ? {where}
              ORDER BY row_key {"DESC" if span.reverse else "ASC"} LIMIT ?"""
    return await database.read(sql, node, span.table, *bounds, span.limit + more)

"""The runtime's reads of its own colony.db. They see committed data plus the uncommitted batches.

A lookup by key runs on the event loop, and so sees a consistent state. Reads that can be long use a thread.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache

from msgspec.structs import replace

from colony.codec import decoder
from colony.graph import Node
from colony.ledger.committer import Committer
from colony.ledger.database import Database
from colony.ledger.drivers import Row
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.past_turns import read_messages, read_recorded
from colony.ledger.records import (
    WAIT_TIMER,
    Address,
    Attempts,
    DeadLetterRecord,
    IdempotencyRecord,
    StepRecord,
    StoredMessage,
)
from colony.ledger.rehearsal_views import RecordedTurn
from colony.ledger.row_cache import RowCache
from colony.ledger.sql import IN_LIST, as_list
from colony.tables import Key, RowRange, in_order

decode_node = decoder(Node)

KEYED_TABLES = "instances", "cell_rows", "timers", "mail", "awaited"

_MAIL_COLUMNS = f"message, body, {', '.join(Attempts.__struct_fields__)}"


class RuntimeReader:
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
        return decode_stored_message(data, digest and self._body(digest)), Attempts(*attempts) if any(
            attempts
        ) else None

    async def mail_page(
        self, address: Address, size: int, but: Collection[int], *, tunable: bool
    ) -> list[Row]:
        """Return the rows of an instance's oldest mail, up to the first message that takes it past `size`.

        For a `tunable` cell, include `Tune`s from anywhere in the queue: they may overtake a failing message.
        """
        await self._committer.flush()
        return await self._database.read(
            f"""SELECT {_MAIL_COLUMNS} FROM mail WHERE id IN (
                    SELECT id FROM (
                        SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM (
                            SELECT id, bytes FROM mail WHERE node = ? AND key = ? AND id NOT {IN_LIST}
                            ORDER BY id LIMIT 4096))
                    WHERE before < ?
                    UNION SELECT * FROM (
                        SELECT id FROM mail INDEXED BY waiting_tunes
                        WHERE node = ?1 AND key = ?2 AND route = 'Tune' LIMIT ?))
                ORDER BY id""",
            *address,
            as_list(but),
            size,
            16 * tunable,
        )

    def mail_of_key(self, address: Address, most: int) -> tuple[int, list[Row]]:
        """For a key that is not in memory, return the bytes of its mail.

        If all of it is on disk and it is at most `most` bytes, also return its rows.
        """
        nodes, key = [address[0]], address[1]
        for batch in self._committer.unwritten:
            for node in nodes:
                if (size := batch.unloaded.get((node, key))) is not None:
                    return size, []
            nodes += (older for node in list(nodes) for older in batch.moved_from.get(node, ()))
        where = f"FROM mail WHERE node IN ({','.join('?' * len(nodes))}) AND key = ?"
        [(size,)] = self._database.read_now(f"SELECT coalesce(sum(bytes), 0) {where}", *nodes, key)
        if not 0 < size <= most:
            return size, []
        return size, self._database.read_now(f"SELECT {_MAIL_COLUMNS} {where} ORDER BY id", *nodes, key)

    async def mail_of_keys(self, node: int, after: int, limit: int, *, ordered: bool) -> list[Row]:
        """Return the id, key and bytes of the keys' mail in order, except mail that is blocked by a wait."""
        await self._committer.flush()
        name = f"GLOB '{WAIT_TIMER}*'" if ordered else f"= '{WAIT_TIMER}' || id"
        return await self._database.read(
            f"""SELECT id, key, bytes FROM mail WHERE id > ? AND +node = ? AND key <> '' AND NOT EXISTS (
                    SELECT 1 FROM timers WHERE node = mail.node AND key = mail.key AND name {name})
                ORDER BY id LIMIT ?""",
            after,
            node,
            limit,
        )

    def decode_mail(self, page: list[Row]) -> list[tuple[StoredMessage, Attempts | None]]:
        """Decode rows of mail. The mail must still be waiting, or its bodies may have been deleted."""
        return [self._mail(row) for row in page]

    def waiting_message(self, message: int) -> tuple[int, StoredMessage, Attempts | None] | None:
        """Return a message of an earlier commit that still waits, with its node and its attempts."""
        if not self.is_waiting(message):
            return None
        rows = self._database.read_now(f"SELECT node, {_MAIL_COLUMNS} FROM mail WHERE id = ?", message)
        return (rows[0][0], *self._mail(rows[0][1:])) if rows else None

    def key_of(self, message: int) -> str | None:
        """Return the key of a message that is still to be handled."""
        for batch in self._committer.unwritten:
            if message in batch.waiting:
                return batch.waiting[message].key
        found = self.waiting_message(message)
        return found[1].key if found else None

    def awaited(self, address: Address, routes: Collection[str] | None = None) -> Iterator[StoredMessage]:
        """Yield the mail that is kept for an instance's waits, oldest first. Do not await in between."""
        found: dict[int, StoredMessage | str | None] = {}
        for batch in self._committer.unwritten:
            found = batch.awaited.get(address, {}) | found
            if address[0] in batch.emptied:
                break
        else:
            sql = "SELECT id, route FROM awaited WHERE node = ? AND key = ?"
            found = dict(self._database.read_now(sql, *address)) | found
        for number, it in sorted(found.items()):
            is_wanted = it and (routes is None or (it if isinstance(it, str) else it.route) in routes)
            if is_wanted and (message := self.awaited_message(address, number)):
                yield message

    def awaited_message(self, address: Address, number: int) -> StoredMessage | None:
        for batch in self._committer.unwritten:
            if number in (changed := batch.awaited.get(address, {})) or address[0] in batch.emptied:
                return changed.get(number)
        rows = self._database.read_now("SELECT message FROM awaited WHERE id = ?", number)
        return decode_stored_message(rows[0][0], None) if rows else None

    def idempotent(self, node: int, path: str, key: str, name: str) -> IdempotencyRecord | None:
        """Return the latest record for this node, wherever it was, or for any that was at this path."""
        batches, sql = self._committer.unwritten, "SELECT * FROM idempotency WHERE name = ? AND key = ?"
        rows = self._database.read_now(f"{sql} AND (node = ? OR path = ?)", name, key, node, path)
        unwritten = (x for batch in batches for x in batch.idempotent.get((key, name), ()))
        found = [
            *(IdempotencyRecord(*row) for row in rows),
            *(x for x in unwritten if x.node == node or x.path == path),
        ]
        if not (record := max(found, key=lambda x: x.message, default=None)):
            return None
        for batch in batches:
            if answered := batch.replies.get(record.message):
                return replace(record, expires=answered[0], reply=answered[1])
        return record

    def was_asked(self, message: int) -> bool:
        """For a message with an idempotency key: whether its first sender wanted the reply."""
        for batch in self._committer.unwritten:
            if record := next(
                (x for xs in batch.idempotent.values() for x in xs if x.message == message), None
            ):
                return not record.told
        sql = "SELECT 1 FROM idempotency WHERE message = ? AND NOT told"
        return bool(self._database.read_now(sql, message))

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
        return DeadLetterRecord(decode_stored_message(*rows[-1][:2]), *rows[-1][2:]) if rows else None

    def steps(self, message: int, number: int | None = None) -> list[StepRecord]:
        """Return a message's steps in order, or only the one with this number."""
        found: dict[int, StepRecord | None] = {}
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
                found = {
                    row[1]: StepRecord(*row) for row in self._database.read_now(sql, message, *bounds)
                } | found
        return [step for _, step in sorted(found.items()) if step]

    def step_that_asked(self, message: int) -> StepRecord | None:
        """Return the record of the ask that sent a message of an earlier commit, if it is still kept."""
        rows = self._database.read_now("SELECT message, number FROM steps WHERE awaits = ?", message)
        return next((step for row in rows for step in self.steps(*row) if step.awaits == message), None)

    def row(self, address: Address, key: tuple[str, Key]) -> bytes | None:
        for batch in self._committer.unwritten:
            if (changes := batch.rows.get(address)) is not None and key in changes:
                return changes[key]
            if batch.forgotten and address in batch.forgotten:
                return None
        if (cached := self._rows.newer.get(address)) is not None and key in cached:
            return cached[key]
        if (cached := self._rows.older.get(address)) is not None and key in cached:
            row = cached[key]
        else:
            sql = "SELECT row FROM cell_rows WHERE node = ? AND key = ? AND name = ? AND row_key = ?"
            found = self._database.read_now(sql, *address, *key)
            row = found[0][0] if found else None
        self._rows.put(address, key, row)
        return row

    async def rows(self, address: Address, span: RowRange) -> list[tuple[Key, bytes]]:
        changes: dict[Key, bytes | None] = {}
        for batch in self._committer.unwritten:
            changed = batch.rows.get(address, {}).items()
            changes = {
                key: x for (of, key), x in changed if of == span.table and span.includes(key)
            } | changes
            if address in batch.forgotten:
                return in_order(changes, span)
        # Each deletion may hide one stored row.
        more = sum(data is None for data in changes.values())
        stored = await read_rows(self._database, address, span, more)
        return in_order({**dict(stored), **changes}, span) if changes else stored

    def state(self, address: Address) -> bytes | None:
        for batch in self._committer.unwritten:
            if address in batch.states or address in batch.forgotten:
                return batch.states.get(address)
        rows = self._database.read_now("SELECT state FROM instances WHERE node = ? AND key = ?", *address)
        return rows[0][0] if rows else None

    def has_data(self, node: int) -> bool:
        """Whether a node has any state, row, timer or mail."""
        for batch in self._committer.unwritten:
            changed = batch.states, batch.rows, batch.timers, batch.awaited
            if any(of == node for each in changed for of, _ in each):
                return True
            if any(message.cell == node for message in batch.waiting.values()):
                return True
        return any(
            self._database.read_now(f"SELECT 1 FROM {table} WHERE node = ? LIMIT 1", node)
            for table in KEYED_TABLES
        )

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

    async def recorded(self, node: int, since: float, limit: int) -> list[RecordedTurn]:
        await self._committer.flush()
        return await read_recorded(self._database, node, since, limit)

    async def past_message(self, message: int) -> StoredMessage | None:
        """Return a message as it was first sent, if it is still on record."""
        if message > self._committer.committed_id:
            await self._committer.flush()
        return next(iter(await read_messages(self._database, [message])), None)

    async def changes_of(self, mutation: int) -> list[bytes | None]:
        """Return what a logged mutation changed, or None if it was refused; nothing if it is not logged."""
        await self._committer.flush()
        rows = await self._database.read("SELECT changes FROM mutation_log WHERE id = ?", mutation)
        return [changes for (changes,) in rows]


async def read_rows(
    database: Database, address: Address, span: RowRange, more: int = 0
) -> list[tuple[Key, bytes]]:
    where, bounds = "", []
    if span.after is not None:
        where, bounds = f"AND row_key {'<' if span.reverse else '>'} ?", [span.after]
    sql = f"""SELECT row_key, row FROM cell_rows WHERE node = ? AND key = ? AND name = ? {where}
              ORDER BY row_key {"DESC" if span.reverse else "ASC"} LIMIT ?"""
    return await database.read(sql, *address, span.table, *bounds, span.limit + more)

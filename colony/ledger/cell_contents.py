"""Reading one cell's state, rows, mail and timers as plain data. Each query reads at most one page."""

import math
from typing import Any

from msgspec import Struct

from colony.graph import Node
from colony.ledger.activity import FailureReport, RecentWork, read_activity, read_failures
from colony.ledger.boot_snapshot import TROUBLED
from colony.ledger.database import Database
from colony.ledger.drivers import Row
from colony.ledger.keys import read_keys
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.node_lookup import find_node
from colony.ledger.records import CELL_TIMERS, WAIT_TIMER, Address
from colony.ledger.runtime_reader import KEYED_TABLES, decode_node
from colony.ledger.views import HeldMessage
from colony.messages import Envelope
from colony.tables import Key

MAX_COUNTED = 100_000
"""A capped count stops at this number plus one."""

_ANY_SIZE = 1 << 62
_FEW_MESSAGES = 10_000
_IS_CELL_TIMER = f"name GLOB '[{CELL_TIMERS}]*'"

KeyScope = tuple[int, str | None]
"""A node's id, and one of its keys or None for all of them."""


class StoredValue(Struct, frozen=True):
    size: int
    data: bytes | None
    """For `colony.values.displayable`. None if it is larger than the caller's limit."""


class WaitingMessage(Struct, frozen=True):
    envelope: Envelope
    sent: float
    body: StoredValue
    held: HeldMessage | None = None
    waits_for: str | None = None
    """What its turn waits for, if it does."""
    until: float | None = None


class ScheduledMessage(Struct, frozen=True):
    key: str
    name: str
    """Empty if the cell gave it none."""
    due: float
    every: float | None
    type: str
    body: StoredValue


class CellContents:
    """`largest` is the size in bytes above which a value is not read."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def node(self, path: str) -> tuple[Node, int | None]:
        """Return the node at a path, or else the last one there with the revision that removed it."""
        sql = "SELECT node, removed_in FROM nodes WHERE id = ?"
        [(data, removed_in)] = await self._database.read(sql, await find_node(self._database, path))
        return decode_node(data), removed_in

    async def has_anything(self, address: Address) -> bool:
        tests = (f"EXISTS (SELECT 1 FROM {x} WHERE node = ?1 AND key = ?2)" for x in KEYED_TABLES)
        [(found,)] = await self._database.read(f"SELECT {' OR '.join(tests)}", *address)
        return bool(found)

    async def state(self, address: Address, largest: int = _ANY_SIZE) -> StoredValue | None:
        sql = f"SELECT {_up_to('state', largest)} FROM instances WHERE node = ? AND key = ?"
        return next((StoredValue(*row) for row in await self._database.read(sql, *address)), None)

    async def keys(
        self, node: int, after: str, limit: int, largest: int
    ) -> list[tuple[str, StoredValue | None]]:
        """Return the keys that have anything stored, in order, each with its state."""
        if not (keys := await read_keys(self._database, node, after, limit)):
            return []
        sql = f"SELECT key, {_up_to('state', largest)} FROM instances WHERE node = ? AND key > ? AND key <= ?"
        states = {key: StoredValue(*x) for key, *x in await self._database.read(sql, node, after, keys[-1])}
        return [(key, states.get(key)) for key in keys]

    async def count_keys(self, node: int) -> int:
        """Count the keys that have a state, up to one past `MAX_COUNTED`."""
        return await self._count("instances WHERE node = ? AND key > ''", node)

    async def tables(self, address: Address, after: str | None, limit: int) -> dict[str, int]:
        """Count the rows of each table, up to one past `MAX_COUNTED`."""
        its = "FROM cell_rows WHERE node = ?1 AND key = ?2"
        return dict(
            await self._database.read(
                f"""WITH RECURSIVE found (each) AS (
                        SELECT min(name) {its} AND name {">=" if after is None else ">"} ?3
                        UNION ALL SELECT (SELECT min(name) {its} AND name > each) FROM found
                        WHERE each IS NOT NULL LIMIT ?4)
                    SELECT each, (SELECT count(*) FROM (SELECT 1 {its} AND name = each LIMIT ?5))
                    FROM found WHERE each IS NOT NULL""",
                *address,
                after or "",
                limit,
                MAX_COUNTED + 1,
            )
        )

    async def count_rows(self, address: Address, table: str) -> int:
        source = "cell_rows WHERE node = ? AND key = ? AND name = ?"
        return await self._count(source, *address, table, most=_ANY_SIZE)

    async def rows(
        self, address: Address, table: str, after: Key | None, limit: int, largest: int, *, reverse: bool
    ) -> list[tuple[Key, StoredValue]]:
        rows = await self._database.read(
            f"""SELECT row_key, {_up_to("row", largest)} FROM cell_rows
                WHERE node = ? AND key = ? AND name = ?
                {"" if after is None else f"AND row_key {'<' if reverse else '>'} ?"}
                ORDER BY row_key {"DESC" if reverse else "ASC"} LIMIT ?""",
            *address,
            table,
            *[after] * (after is not None),
            limit,
        )
        return [(key, StoredValue(*value)) for key, *value in rows]

    async def row(self, address: Address, table: str, key: Key) -> StoredValue | None:
        sql = "SELECT row FROM cell_rows WHERE node = ? AND key = ? AND name = ? AND row_key = ?"
        rows = await self._database.read(sql, *address, table, key)
        return next((StoredValue(len(data), data) for (data,) in rows), None)

    async def count_mail(self, scope: KeyScope) -> int:
        where, values = _where(scope)
        return await self._count(f"mail WHERE {where}", *values, most=_ANY_SIZE)

    async def mail(self, scope: KeyScope, skip: int, limit: int, largest: int) -> list[WaitingMessage]:
        """Return the waiting mail by key, and for each key oldest first."""
        where, values = _where(scope)
        chosen = f"SELECT id FROM mail WHERE {where} ORDER BY key, id LIMIT ? OFFSET ?"
        return await self._waiting(chosen, [*values, limit, skip], largest)

    async def held(self, scope: KeyScope, limit: int, largest: int) -> list[WaitingMessage]:
        """Return the mail that waits for a retry or that the cell is stuck on, the stuck first."""
        where, values = _where(scope)
        # Scan either this cell's mail, if it has little, or the colony's index `troubled_mail`.
        has_few = await self._count(f"mail WHERE {where}", *values, most=_FEW_MESSAGES) <= _FEW_MESSAGES
        chosen = f"""SELECT id FROM mail INDEXED BY {"mail_by_instance" if has_few else "troubled_mail"}
                     WHERE {TROUBLED} AND (attempts OR stuck_since) AND {where}
                     ORDER BY NOT stuck_since, id LIMIT ?"""
        found = await self._waiting(chosen, [*values, limit], largest)
        return sorted(found, key=lambda x: not (x.held and x.held.stuck_since))

    async def count_kept(self, scope: KeyScope) -> int:
        where, values = _where(scope)
        return await self._count(f"awaited WHERE {where}", *values)

    async def kept(self, scope: KeyScope, skip: int, limit: int, largest: int) -> list[WaitingMessage]:
        """Return the mail that is kept until a `ctx.wait_for` takes it."""
        where, values = _where(scope)
        sql = f"SELECT message FROM awaited WHERE {where} ORDER BY key, route, id LIMIT ? OFFSET ?"
        rows = await self._database.read(sql, *values, limit, skip)
        return [_kept(data, largest) for (data,) in rows]

    async def message(self, node: int, number: int) -> WaitingMessage | None:
        """Return one message that waits or is kept, with its whole body."""
        where = "WHERE id = ? AND node = ?"
        found = await self._waiting(f"SELECT id FROM mail {where}", [number, node], _ANY_SIZE)
        rows = await self._database.read(f"SELECT message FROM awaited {where}", number, node)
        return next(iter([*found, *(_kept(data, _ANY_SIZE) for (data,) in rows)]), None)

    async def count_timers(self, scope: KeyScope) -> int:
        where, values = _where(scope)
        return await self._count(f"timers WHERE {where} AND {_IS_CELL_TIMER}", *values)

    async def timers(self, scope: KeyScope, skip: int, limit: int, largest: int) -> list[ScheduledMessage]:
        """Return what the cell has scheduled, the soonest first."""
        node, key = scope
        one = f"SELECT rowid AS id, due FROM timers WHERE node = ?1 AND key = ?2 AND {_IS_CELL_TIMER}"
        of_keys = f"""UNION ALL SELECT * FROM (
                          SELECT rowid, due FROM timers INDEXED BY timers_of_keys
                          WHERE EXISTS (SELECT 1 FROM timers WHERE node = ?1 AND key > '')
                          AND key <> '' AND node = ?1 AND {_IS_CELL_TIMER} ORDER BY due LIMIT ?3 + ?4)"""
        rows = await self._database.read(
            f"""SELECT key, name, due, every, route, {_up_to("body", largest)} FROM timers WHERE rowid IN (
                    SELECT id FROM ({one} {of_keys * (key is None)}) ORDER BY due, id LIMIT ?3 OFFSET ?4)
                ORDER BY due, rowid""",
            node,
            key or "",
            limit,
            skip,
        )
        return [
            ScheduledMessage(key, name[1:] * (name[0] == "="), due, every, route, StoredValue(size, data))
            for key, name, due, every, route, size, data in rows
        ]

    async def activity(self, node: int, since: float) -> RecentWork:
        return await read_activity(self._database, node, since)

    async def count_failures(self, node: int) -> int:
        return await self._count("failures WHERE cell = ?", node)

    async def failures(self, node: int, skip: int, limit: int) -> list[FailureReport]:
        """Return the latest, newest first."""
        return await read_failures(self._database, node, skip, limit)

    async def count_dead_letters(self, node: int) -> int:
        return await self._count("dead_letters WHERE node = ?", node)

    async def _count(self, source: str, *values: object, most: int = MAX_COUNTED) -> int:
        rows = source if most == _ANY_SIZE else f"(SELECT 1 FROM {source} LIMIT {most + 1})"
        [(count,)] = await self._database.read(f"SELECT count(*) FROM {rows}", *values)
        return int(count)

    async def _waiting(self, chosen: str, values: list[Any], largest: int) -> list[WaitingMessage]:
        rows = await self._database.read(
            f"""SELECT mail.node, mail.key, path, message, {_up_to("bodies.body", largest)},
                       timers.route, due, attempts, cause, nullif(not_before, 0), nullif(stuck_since, 0)
                FROM mail CROSS JOIN nodes ON nodes.id = mail.node
                LEFT JOIN bodies ON hash = mail.body
                LEFT JOIN timers ON timers.node = mail.node AND timers.key = mail.key
                                 AND name = '{WAIT_TIMER}' || mail.id
                WHERE mail.id IN ({chosen}) ORDER BY mail.key, mail.id""",
            *values,
        )
        of_held = {(node, key) for node, key, *_, attempts, _, _, stuck in rows if attempts or stuck}
        counts = {address: await self.count_mail(address) for address in of_held}
        return [_waiting_message(row, counts.get(row[:2], 0), largest) for row in rows]


def _where(scope: KeyScope) -> tuple[str, list[Any]]:
    node, key = scope
    return ("node = ?", [node]) if key is None else ("node = ? AND key = ?", [node, key])


def _up_to(column: str, largest: int) -> str:
    """The two columns of a `StoredValue`. SQLite knows a blob's length without reading it."""
    return f"length({column}), CASE WHEN length({column}) <= {largest:d} THEN {column} END"


def _capped_value(data: bytes, largest: int) -> StoredValue:
    return StoredValue(len(data), data if len(data) <= largest else None)


def _kept(data: bytes, largest: int) -> WaitingMessage:
    message = decode_stored_message(data, None)
    return WaitingMessage(message.envelope(), message.at, _capped_value(message.body, largest))


def _waiting_message(row: Row, waiting: int, largest: int) -> WaitingMessage:
    _, key, path, data, size, large_body, waits_for, due, attempts, cause, next_attempt, stuck_since = row
    message, held = decode_stored_message(data, None), None
    if attempts or stuck_since:
        held = HeldMessage(
            message.id, path, message.route, attempts, cause, next_attempt, stuck_since, waiting, key
        )
    body = _capped_value(message.body, largest) if size is None else StoredValue(size, large_body)
    message.target, message.key = path, key  # The cell may have moved since.
    return WaitingMessage(
        message.envelope(), message.at, body, held, waits_for, None if due == math.inf else due
    )

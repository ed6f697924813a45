"""Migrating a colony.db from an older schema to the current one, in one transaction."""

from collections.abc import Awaitable, Callable, Set

from colony.codec import encode
from colony.ledger import schema
from colony.ledger.drivers import Row, Statement
from colony.ledger.large_bodies import decode_segment, decode_stored_message
from colony.ledger.sql import insert

Read = Callable[..., Awaitable[list[Row]]]

_MESSAGES_PER_READ = 64


async def upgrade(version: int, read: Read) -> list[Statement]:
    """Return the transaction for a file of this version. Version 0 is an empty file."""
    statements = await _from_schema_1(read) if version == 1 else await _missing_tables(read)
    return statements + _plain(
        f"PRAGMA application_id = {schema.APPLICATION_ID}", f"PRAGMA user_version = {schema.VERSION}"
    )


def _plain(*texts: str) -> list[Statement]:
    return [(text, ()) for text in texts]


async def _missing_tables(read: Read, gone: Set[str] = frozenset()) -> list[Statement]:
    """Since schema 2, tables and indexes have only been added."""
    kept = {name for (name,) in await read("SELECT name FROM sqlite_master")} - gone
    return _plain(*(text for text in schema.TABLES if text.split()[2] not in kept))


async def _from_schema_1(read: Read) -> list[Statement]:
    changed = "states", "cell_rows", "timers", "mail", "asks", "attempts", "dead_letters"
    gone = {*changed, "mail_by_cell", "dead_letters_by_trace", "dead_letters_by_cell"}
    return [
        *_plain(
            *(f"DROP INDEX {index}" for index in sorted(gone.difference(changed))),
            *(f"ALTER TABLE {table} RENAME TO old_{table}" for table in changed),
            "CREATE TABLE headers (source, row, id, route, path, PRIMARY KEY (source, row))",
        ),
        *await _missing_tables(read, gone),
        *insert("headers", [*await _headers(read, "mail"), *await _headers(read, "dead_letters")]),
        *_plain(
            "INSERT INTO instances (node, state) SELECT cell, state FROM old_states",
            "INSERT INTO cell_rows (node, name, row_key, row) SELECT cell, name, key, row FROM old_cell_rows",
            """INSERT INTO timers (node, name, due, route, body)
               SELECT cell, key, due, route, body FROM old_timers ORDER BY rowid""",
            """INSERT INTO mail (id, node, trace, route, bytes, message)
               SELECT old.id, cell, trace, route, weight, letter
               FROM old_mail AS old CROSS JOIN headers ON source = 'mail' AND row = +old.id""",
            """UPDATE mail SET boots = (SELECT count FROM old_attempts WHERE cell = node)
               WHERE id IN (SELECT min(id) FROM old_mail JOIN old_attempts USING (cell) GROUP BY cell)""",
            """INSERT INTO dead_letters (position, id, at, node, path, trace, route, code, detail, message)
               SELECT old.id, headers.id, at, cell, path, trace, route, code, detail, letter
               FROM old_dead_letters AS old
               CROSS JOIN headers ON source = 'dead_letters' AND row = +old.id""",
        ),
        *insert("steps", await _asks(read)),
        *_plain("DROP TABLE headers", *(f"DROP TABLE old_{table}" for table in changed)),
    ]


async def _headers(read: Read, table: str) -> list[Row]:
    """Return what schema 1 kept only inside each encoded message."""
    found: list[Row] = []
    sql = f"SELECT id, letter FROM {table} WHERE id > ? ORDER BY id LIMIT {_MESSAGES_PER_READ}"
    while rows := await read(sql, found[-1][1] if found else 0):
        for row, data in rows:
            message = decode_stored_message(data, None)
            found.append((table, row, message.id, message.route, message.target or message.sender or ""))
    return found


async def _asks(read: Read) -> list[Row]:
    """Schema 1 stored asks by caller. They belong to the caller's oldest message. Failed asks are dropped."""
    steps: list[Row] = []
    for caller, key, callee, sent, reply, head in await read(
        """SELECT cell, key, callee, letter, reply, (SELECT min(id) FROM mail WHERE cell = asks.cell)
           FROM asks WHERE code IS NULL ORDER BY letter"""
    ):
        if key.startswith(">"):
            steps.append((0, sent, caller, "detached_ask", key[1:], None, "started", None, callee, sent))
        elif head is not None:
            route, status = key.split(":")[1], "started" if reply is None else "done"
            request = await _message(read, sent)
            steps.append((head, len(steps), caller, "ask", route, request, status, reply, callee, sent))
    return steps


async def _message(read: Read, number: int) -> bytes | None:
    if rows := await read("SELECT letter FROM mail WHERE id = ?", number):
        return bytes(rows[0][0])
    rows = await read("SELECT letters FROM segments WHERE last_id >= ? ORDER BY last_id, id LIMIT 1", number)
    return next((encode(x) for (data,) in rows for x in decode_segment(data) if x.id == number), None)

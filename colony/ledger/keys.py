"""Queries about the keys of a keyed cell, and about turns that wait."""

import math

from colony.ledger.database import Database
from colony.ledger.records import CELL_TIMERS, WAIT_TIMER, Address
from colony.ledger.runtime_reader import KEYED_TABLES
from colony.ledger.views import KeyView, MailCount, Wait
from colony.values import displayable


async def read_keys(database: Database, node: int, after: str, limit: int) -> list[str]:
    each = "SELECT * FROM (SELECT DISTINCT key FROM {} WHERE node = ?1 AND key > ?2 ORDER BY key LIMIT ?3)"
    sql = f"{' UNION '.join(map(each.format, KEYED_TABLES))} ORDER BY key LIMIT ?3"
    return [key for (key,) in await database.read(sql, node, after, limit)]


async def read_key(database: Database, address: Address) -> KeyView | None:
    its = "WHERE node = ?1 AND key = ?2"
    [(state, mail, awaited, timers)] = await database.read(
        f"""SELECT (SELECT state FROM instances {its}), (SELECT count(*) FROM mail {its}),
                   (SELECT count(*) FROM awaited {its}),
                   (SELECT count(*) FROM timers {its} AND name GLOB '[{CELL_TIMERS}]*')""",
        *address,
    )
    sql = f"SELECT name, count(*) FROM cell_rows {its} GROUP BY name"
    rows: dict[str, int] = dict(await database.read(sql, *address))
    if not (state or rows or mail or awaited or timers):
        return None
    waits = await read_waits(database, mail, 0, *address)
    return KeyView(address[1], state and displayable(state), rows, mail, awaited, timers, waits)


async def read_waits(
    database: Database, limit: int, after: int, node: int | None = None, key: str | None = None
) -> list[Wait]:
    # The unary plus disables the index, so SQLite reads the mail in id order and need not sort it.
    tests = {"mail.id > ?": after, f"{'+' * (key is None)}mail.node = ?": node, "mail.key = ?": key}
    given = {test: value for test, value in tests.items() if value is not None}
    rows = await database.read(
        f"""SELECT mail.id, path, mail.key, mail.route, timers.route, due
            FROM mail CROSS JOIN timers USING (node, key) CROSS JOIN nodes ON nodes.id = mail.node
            WHERE name = '{WAIT_TIMER}' || mail.id AND {" AND ".join(given)}
            ORDER BY mail.id LIMIT ?""",
        *given.values(),
        limit,
    )
    return [Wait(*row[:-1], until=None if row[-1] == math.inf else row[-1]) for row in rows]  # type: ignore[misc]


async def count_mail(database: Database) -> dict[int, MailCount]:
    """Count the mail of each node. The cost grows with the mail, and not with the number of keys."""
    rows = await database.read(
        f"""SELECT node, sum(total), sum(waits), sum(total * (waits > 0)) FROM (
                SELECT node, count(*) AS total, (
                    SELECT count(*) FROM timers
                    WHERE timers.node = mail.node AND timers.key = mail.key AND name GLOB '{WAIT_TIMER}*'
                ) AS waits
                FROM mail GROUP BY node, key)
            GROUP BY node"""
    )
    return {node: MailCount(*counts) for node, *counts in rows}

"""Questions about the keys of a keyed cell, and about turns that wait."""

import math

from colony.ledger.database import Database
from colony.ledger.reader import TABLES_OF_A_KEY
from colony.ledger.records import WAIT_TIMER, Address
from colony.ledger.views import KeyView, Wait
from colony.values import displayable


async def read_keys(database: Database, node: int, after: str, limit: int) -> list[str]:
    each = "SELECT * FROM (SELECT DISTINCT key FROM {} WHERE node = ?1 AND key > ?2 ORDER BY key LIMIT ?3)"
    sql = f"{' UNION '.join(map(each.format, TABLES_OF_A_KEY))} ORDER BY key LIMIT ?3"
    return [key for (key,) in await database.read(sql, node, after, limit)]


async def read_key(database: Database, address: Address) -> KeyView | None:
    its = "WHERE node = ?1 AND key = ?2"
    [(state, mail, awaited, timers)] = await database.read(
        f"""SELECT (SELECT state FROM instances {its}), (SELECT count(*) FROM mail {its}),
                   (SELECT count(*) FROM awaited {its}),
                   (SELECT count(*) FROM timers {its} AND name GLOB '[=#]*')""",
        *address,
    )
    sql = f"SELECT name, count(*) FROM cell_rows {its} GROUP BY name"
    rows: dict[str, int] = dict(await database.read(sql, *address))
    if not (state or rows or mail or awaited or timers):
        return None
    waits = await read_waits(database, mail, address)
    return KeyView(address[1], state and displayable(state), rows, mail, awaited, timers, waits)


async def read_waits(database: Database, limit: int, only: Address | None = None) -> list[Wait]:
    rows = await database.read(
        f"""SELECT mail.id, path, mail.key, mail.route, timers.route, due
            FROM mail CROSS JOIN timers USING (node, key) CROSS JOIN nodes ON nodes.id = mail.node
            WHERE name = '{WAIT_TIMER}' || mail.id {"AND mail.node = ? AND mail.key = ?" if only else ""}
            ORDER BY mail.id LIMIT ?""",
        *(only or ()),
        limit,
    )
    return [Wait(*row[:-1], until=None if row[-1] == math.inf else row[-1]) for row in rows]  # type: ignore[misc]

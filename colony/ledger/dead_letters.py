"""Reading dead letters."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from colony import paths
from colony.errors import ColonyError
from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import DeadLetterCode
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.views import DeadLetter, DeadLetterFilter, StepView
from colony.values import displayable
from colony.words import did_you_mean


def dead_letter_condition(wanted: DeadLetterFilter) -> tuple[str, list[object]]:
    """Return an SQL condition, and its values."""
    if wanted.code is not None and wanted.code not in (codes := list(DeadLetterCode)):
        hint = did_you_mean(wanted.code, map(str, codes))
        raise ColonyError(f"there is no dead letter code {wanted.code!r}{hint}")
    given = {
        "code = ?": wanted.code,
        "route = ?": wanted.type and storable(wanted.type),
        "at >= ?": wanted.since,
    }
    tests: dict[str, object] = {test: value for test, value in given.items() if value is not None}
    if wanted.cell is not None:
        tests["instr(path || '/', ?) = 1"] = f"{storable(paths.join(paths.ROOT, wanted.cell)).rstrip('/')}/"
    return " AND ".join(tests) or "1", list(tests.values())


async def dead_letter_ids(database: Database, wanted: DeadLetterFilter) -> list[int]:
    """Return them in the order in which they were sent."""
    where, values = dead_letter_condition(wanted)
    rows = await database.read(f"SELECT DISTINCT id FROM dead_letters WHERE {where} ORDER BY id", *values)
    return [number for (number,) in rows]


async def read_dead_letters(
    database: Database, where: str, values: Sequence[object], limit: int
) -> list[DeadLetter]:
    """Return the latest that meet a condition, oldest first."""
    sql = f"""SELECT at, code, detail, message, body FROM dead_letters WHERE {where}
              ORDER BY position DESC LIMIT ?"""
    found, bodies = [], dict[bytes, Any]()
    for at, code, detail, data, digest in reversed(await database.read(sql, *values, limit)):
        message = decode_stored_message(data, None)
        if digest and digest not in bodies:
            if not (rows := await database.read("SELECT body FROM bodies WHERE hash = ?", digest)):
                continue  # It has just been retried or dropped.
            bodies[digest] = displayable(rows[0][0])
        body = bodies[digest] if digest else displayable(message.body)
        found.append(DeadLetter(message.id, at, code, detail, message.envelope(), body))
    steps: dict[int, list[StepView]] = {}
    sql = f"SELECT message, kind, name, status FROM steps WHERE message {IN_LIST} ORDER BY message, number"
    for number, *step in await database.read(sql, as_list([x.id for x in found])):
        steps.setdefault(number, []).append(StepView(*step))
    return [replace(x, steps=tuple(steps[x.id])) if x.id in steps else x for x in found]

"""Reading the mutation log."""

from collections.abc import Sequence

import msgspec

from colony.ledger.database import Database
from colony.ledger.views import MutationRecord


async def read_mutations(
    database: Database, where: str, values: Sequence[object], limit: int
) -> list[MutationRecord]:
    """Return the latest that meet a condition, oldest first."""
    sql = f"""SELECT id, at, requester, digest, outcome, revision, error_code, details, body
              FROM mutation_log WHERE {where} ORDER BY id DESC LIMIT ?"""
    return [
        MutationRecord(number, at, who, digest, outcome, revision, code, msgspec.json.decode(details), body)
        for number, at, who, digest, outcome, revision, code, details, body in reversed(
            await database.read(sql, *values, limit)
        )
    ]

"""Finding failed attempts by their tracebacks."""

from msgspec import Struct

from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.search.prefilter import Prefilter
from colony.ledger.search.rows import find_rows
from colony.ledger.search.scan import Criteria, Deadline, Matches, ScannedTable
from colony.ledger.sql import IN_LIST, as_list

_WHERE = "at >= ? AND at < ? AND (? OR cell IN (SELECT id FROM nodes WHERE instr(path || '/', ?) = 1))"
_ROWS_A_PIECE = 16_384


class FoundFailure(Struct, frozen=True):
    id: int
    at: float
    path: str | None
    """None if the cell was purged."""
    message: int | None
    """None for a background task."""
    traceback: str


async def find_failures(database: Database, wanted: Criteria, seconds: float) -> Matches[FoundFailure]:
    text, inside = storable(wanted.text), f"{storable(wanted.cell).rstrip('/')}/"
    values = wanted.since, wanted.until, inside == "/", inside
    found = await find_rows(
        database,
        ScannedTable("failures", "error", "length(error)", _ROWS_A_PIECE, _WHERE, values),
        Prefilter([[text]]),
        wanted,
        Deadline(seconds),
        shown_bytes="length(error)",
        columns="error",
        accepts=lambda error: text.casefold() in error.casefold(),
    )
    rows = await database.read_bulk(
        f"""SELECT failures.rowid, at, path, letter, error FROM failures LEFT JOIN nodes ON nodes.id = cell
            WHERE failures.rowid {IN_LIST} ORDER BY 1 DESC""",
        as_list(found.items),
    )
    return Matches([FoundFailure(*row) for row in rows], found.cursor, found.stopped_at)

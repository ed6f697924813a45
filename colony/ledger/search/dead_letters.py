"""Finding dead letters."""

import math

from msgspec import Struct
from msgspec.structs import replace

from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.dead_letters import dead_letter_condition, read_dead_letters
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import DeadLetterCode
from colony.ledger.search.prefilter import Prefilter
from colony.ledger.search.rows import find_rows
from colony.ledger.search.scan import Criteria, Deadline, Matches, ScannedTable
from colony.ledger.search.text_matcher import TextMatcher
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.views import DeadLetter, DeadLetterFilter

_BODY = "(SELECT body FROM bodies WHERE hash = dead_letters.body)"
_DATA = f"message || code || detail || coalesce({_BODY}, '')"
_SIZE = """length(message) + length(CAST(detail AS BLOB))
           + coalesce((SELECT length(body) FROM bodies WHERE hash = dead_letters.body), 0)"""
_ROWS_PER_PIECE = 16_384


class DeadLetterSet(Struct, frozen=True):
    """All the dead letters that a search matches, as a filter for `Colony.retry` and `Colony.drop`."""

    only: DeadLetterFilter
    count: int


def _code_in(wanted: Criteria) -> str | None:
    """Return the dead letter code, if the search's `type` field holds one."""
    return next((x.value for x in DeadLetterCode if x == wanted.type.lower()), None)


def _condition(wanted: Criteria) -> tuple[str, list[object]]:
    code = _code_in(wanted)
    where, values = dead_letter_condition(DeadLetterFilter(cell=wanted.cell or None, code=code))
    given = {
        "route = ? COLLATE NOCASE": None if code else storable(wanted.type) or None,
        "key = ?": storable(wanted.key) or None,
        "at >= ?": wanted.since if wanted.since > -math.inf else None,
        "at < ?": wanted.until if wanted.until < math.inf else None,
    }
    tests = {test: value for test, value in given.items() if value is not None}
    return " AND ".join([where, *tests]), [*values, *tests.values()]


async def find_dead_letters(database: Database, wanted: Criteria, seconds: float) -> Matches[DeadLetter]:
    text = TextMatcher(wanted.text)

    def has_text(code: str, detail: str, data: bytes, body: bytes | None) -> bool:
        message = decode_stored_message(data, body)
        in_cause = text.is_in(code) or text.is_in(detail)
        return in_cause or text.is_in_envelope(message) or text.is_in_body(message.body)

    data, size = (_DATA, _SIZE) if wanted.text else ("''", "0")
    found = await find_rows(
        database,
        ScannedTable("dead_letters", data, size, _ROWS_PER_PIECE, *_condition(wanted)),
        Prefilter([text.clause]),
        wanted,
        Deadline(seconds),
        shown_bytes=_SIZE,
        columns=f"code, detail, message, {_BODY}" if wanted.text else "1",
        accepts=has_text if wanted.text else bool,
    )
    letters = await read_dead_letters(database, f"position {IN_LIST}", [as_list(found.items)], wanted.limit)
    return Matches(letters[::-1], found.cursor, found.stopped_at)


async def dead_letter_set(database: Database, wanted: Criteria) -> DeadLetterSet | None:
    """Return None if no filter of `colony dead-letters --retry all` matches exactly what the search does."""
    if replace(wanted, cell="", type="", after="") != Criteria(limit=wanted.limit):
        return None
    where, values = _condition(wanted)
    sql = f"SELECT count(*), min(route), max(route) FROM dead_letters WHERE {where}"
    [(count, route, other)] = await database.read_bulk(sql, *values)
    only = DeadLetterFilter(cell=wanted.cell or None, code=_code_in(wanted))
    if only.code or not wanted.type:
        return DeadLetterSet(only, count)
    return DeadLetterSet(replace(only, type=route), count) if count and route == other else None

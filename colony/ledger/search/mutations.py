"""Finding mutations."""

from contextlib import suppress

import msgspec

from colony import paths
from colony.ledger.batch import storable
from colony.ledger.database import Database
from colony.ledger.mutations import read_mutations
from colony.ledger.search.prefilter import Prefilter
from colony.ledger.search.rows import find_rows
from colony.ledger.search.scan import Criteria, Deadline, Matches, ScannedTable
from colony.ledger.search.text_matcher import TextMatcher
from colony.ledger.sql import IN_LIST, as_list
from colony.ledger.views import MutationRecord
from colony.values import plain

_DATA = "id || requester || digest || coalesce(error_code, '') || details || body || coalesce(changes, '')"
_SIZE = "length(CAST(body AS BLOB)) + length(CAST(details AS BLOB))"
_WHERE = "? IN ('', outcome, error_code) AND at >= ? AND at < ?"
_ROWS_PER_PIECE = 16_384
_UNICODE_ESCAPE = b"\\u"
"""A body is JSON as it was submitted, so any character may be written this way."""


def _has_path(changes: bytes, path: str) -> bool:
    parts = [plain(changes)] if path.encode() in changes else []
    for part in parts:
        if isinstance(part, str) and paths.is_within(part, path):
            return True
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
    return False


def _is_in_json(text: TextMatcher, source: str) -> bool:
    if text.is_in(source):
        return True
    with suppress(msgspec.DecodeError, RecursionError):  # A refused body may be anything.
        return "\\" in source and text.is_in_value(msgspec.json.decode(source))
    return False


async def find_mutations(database: Database, wanted: Criteria, seconds: float) -> Matches[MutationRecord]:
    """A `cell` matches the mutations that it requested, those that changed it, and refused ones naming it."""
    text, cell = TextMatcher(wanted.text), storable(wanted.cell)
    name = cell.lstrip("/")

    def accepts(number: int, who: str, head: str, details: str, body: str, changes: bytes | None) -> bool:
        if name and not paths.is_within(who, cell):
            named = (f'"{start}{name}{end}' in body for start in ("", "/", "./") for end in '"/')
            if not (_has_path(changes, cell) if changes else any(named)):
                return False
        in_head = number == text.id or text.is_in(who) or text.is_in(head)
        return in_head or _is_in_json(text, details) or _is_in_json(text, body)

    forms = [*text.clause, _UNICODE_ESCAPE, *([] if text.id is None else [str(text.id)])]
    prefilter = Prefilter([forms, [name.encode()]])
    data, size = ("''", "0") if prefilter.passes_all else (_DATA, f"{_SIZE} + coalesce(length(changes), 0)")
    values = storable(wanted.type).lower(), wanted.since, wanted.until
    found = await find_rows(
        database,
        ScannedTable("mutation_log", data, size, _ROWS_PER_PIECE, _WHERE, values),
        prefilter,
        wanted,
        Deadline(seconds),
        shown_bytes=_SIZE,
        columns=f"""id, requester, digest || ' ' || coalesce(error_code, ''), details, body,
                    {"changes" if name else "NULL"}""",
        accepts=accepts,
    )
    records = await read_mutations(database, f"id {IN_LIST}", [as_list(found.items)], wanted.limit)
    return Matches(records[::-1], found.cursor, found.stopped_at)

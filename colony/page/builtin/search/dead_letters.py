"""Search dead letters, and retry or drop all that match."""

import time

from colony.ledger.search.dead_letters import DeadLetterSet
from colony.ledger.search.scan import SEARCH_SECONDS
from colony.ledger.search.text_matcher import number_in
from colony.page.builtin.dead_letters import DropDeadLetters, RetryDeadLetters, dead_letter_entry
from colony.page.builtin.search.listing import criteria_of, listing_of
from colony.page.builtin.search.traces import WHOLE_NUMBERS_NOTE
from colony.page.extension import Finder, Search
from colony.page.record import Record
from colony.page.values import Button, Listing
from colony.words import counted


def _buttons(matched: DeadLetterSet) -> list[Button]:
    filters = matched.only.cell, matched.only.code, matched.only.type
    description = f"the {counted(matched.count, 'dead letter')} of this search, and any newer ones that match"
    return [
        Button("Retry all", RetryDeadLetters("all", *filters), f"Retry {description}?"),
        Button("Drop all", DropDeadLetters("all", *filters), f"Permanently delete {description}?"),
    ]


async def _find(record: Record, search: Search) -> Listing:
    began, searches, criteria = time.monotonic(), record.ledger.search, criteria_of(search)
    matched = await searches.dead_letter_set(criteria)
    found = await searches.dead_letters(criteria, SEARCH_SECONDS - (time.monotonic() - began))
    notes, buttons = [], []
    if matched and matched.count:
        notes.append(f"{counted(matched.count, 'dead letter')} in all.")
        buttons = _buttons(matched)
    elif len(found.items) > 1:
        notes.append("To retry or drop many at once, search only by cell and by type or code.")
    if number_in(search.text) is not None:
        notes.append(WHOLE_NUMBERS_NOTE)
    if lost := await searches.dead_letters_lost():
        notes.append(f"The quota has deleted {counted(lost, 'dead letter')}.")
    return await listing_of(
        record, criteria, found, [dead_letter_entry(x) for x in found.items], notes, buttons
    )


finder = Finder(
    "dead_letters",
    "Dead letters",
    None,
    _find,
    {"cell": "Cell", "type": "Message type or code", "key": "Key"},
)

"""Search traces, and list the latest on the overview."""

import re

from msgspec.structs import replace

from colony.ledger.search.hops import FoundHop
from colony.ledger.search.text_matcher import json_line, number_in
from colony.page.builtin.formatting import as_json, cell_link, from_and_to, trace_link
from colony.page.builtin.search.listing import criteria_of, listing_of
from colony.page.extension import Finder, Panel, Search
from colony.page.record import Record
from colony.page.values import Badge, Block, Entry, Link, Listing, Value

WHOLE_NUMBERS_NOTE = "A number in a body or a header matches only in full: 17 does not find 170."

_MAX_SHOWN = 5
_EXCERPT_CHARACTERS = 120
_CHARACTERS_BEFORE_MATCH = 30
_BADGES = {
    "waiting": Badge("waiting"),
    "handled": Badge("handled", "good"),
    "dropped": Badge("dropped", "warn"),
    "unknown": Badge("sent"),
}


def _excerpt(body: object, text: str) -> str:
    line = body if isinstance(body, str) else json_line(body)
    found = re.search(re.escape(text), line, re.IGNORECASE)
    start = (
        max(found.start() - _CHARACTERS_BEFORE_MATCH, 0) if found and found.end() > _EXCERPT_CHARACTERS else 0
    )
    return (
        "…" * bool(start)
        + line[start : start + _EXCERPT_CHARACTERS]
        + "…" * (start + _EXCERPT_CHARACTERS < len(line))
    )


def _entry(hop: FoundHop, text: str = "") -> Entry:
    envelope = hop.envelope
    own_headers = {name: value for name, value in envelope.hop.items() if name != "route"}
    facts: dict[str, Value | None] = {
        "Hop": Link(f"#{envelope.id}", {"trace": envelope.trace, "hop": envelope.id}),
        "Cell": cell_link(envelope.target, envelope.key) if envelope.target else None,
        "Context": as_json(envelope.context) if envelope.context else None,
        "Headers": as_json(own_headers) if own_headers else None,
        "Body": as_json(hop.body),
    }
    return Entry(
        str(envelope.trace),
        Badge(hop.code, "warn") if hop.code else _BADGES[hop.fate],
        f"{envelope.hop['route']}: {from_and_to(envelope)}",
        (trace_link(envelope.trace).text, _excerpt(hop.body, text)),
        hop.at,
        [Block("", (), [(label, x) for label, x in facts.items() if x is not None])],
        link={"trace": envelope.trace},
    )


async def _find(record: Record, search: Search) -> Listing:
    criteria, notes = criteria_of(search), []
    found = await record.ledger.search.traces(criteria)
    if found.may_repeat:
        notes.append("A long trace of an earlier page may be listed again.")
    if number_in(search.text) is not None:
        notes.append(WHOLE_NUMBERS_NOTE)
    if (pruned := await record.ledger.search.pruned_until()) is not None and pruned >= search.since:
        notes.append(f"The quota has deleted the record up to {record.when(pruned)}.")
    listing = await listing_of(record, criteria, found, [_entry(x, search.text) for x in found.items], notes)
    if not search.text:
        return listing
    errors = {"find": "failures", "text": search.text, "cell": search.cell}
    return replace(listing, more=Link("This searched messages. Search errors for the same text", errors))


async def _latest(record: Record) -> Listing:
    found = await record.ledger.search.latest_traces(_MAX_SHOWN)
    note = "These are the most recently active traces. Each shows its newest hop." * bool(found.items)
    more = Link("Find a trace", {"find": "traces"}) if found.items or found.cursor else None
    entries = [replace(_entry(x), note=trace_link(x.envelope.trace).text) for x in found.items]
    return Listing(entries, note, more)


finder = Finder("traces", "Traces", None, _find)
panel = Panel("Latest traces", None, _latest, "No message was sent lately.", in_status=False)

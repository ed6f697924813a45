"""Search mutations, and show one mutation with its whole body."""

import hashlib
from typing import Annotated

from msgspec import Meta, Struct

from colony.errors import ColonyError
from colony.ledger.batch import MAX_REFUSED_MUTATIONS
from colony.page.builtin.mutations import masked_body, mutation_entry
from colony.page.builtin.search.listing import criteria_of, listing_of
from colony.page.extension import Finder, NotFound, Search, View
from colony.page.record import Record
from colony.page.values import Block, Listing, Page, Section, Time, Verbatim

_RETENTION_NOTE = f"Of refused mutations, at most the latest {MAX_REFUSED_MUTATIONS:,} are kept."
_TRUNCATED_NOTE = (
    "This is not all that was submitted: the log cuts a long body, and keeps only what is UTF-8."
)


class MutationQuery(Struct, frozen=True, forbid_unknown_fields=True):
    mutation: Annotated[int, Meta(ge=1, le=(1 << 63) - 1)]


async def _find(record: Record, search: Search) -> Listing:
    if search.key:
        raise ColonyError("a mutation has no key; remove the key from the URL")
    found = await record.ledger.search.mutations(criteria := criteria_of(search))
    entries = [mutation_entry(x) for x in found.items]
    return await listing_of(record, criteria, found, entries, [] if found.cursor else [_RETENTION_NOTE])


async def _read(record: Record, query: MutationQuery) -> Page:
    if (x := await record.ledger.search.mutation(query.mutation)) is None:
        raise NotFound(f"there is no mutation {query.mutation} on record. {_RETENTION_NOTE}")
    entry = mutation_entry(x)
    faults = [(each["code"], each["place"], each["message"]) for each in x.details]
    is_whole = hashlib.sha256(x.body.encode()).hexdigest() == x.digest
    body = [("Digest", Verbatim(x.digest)), ("Body", Verbatim(masked_body(x), whole=True))]
    return Page(
        entry.title,
        [
            Section("Faults", [Block("", ("Code", "Place", "Cause"), faults)]),
            Section("As submitted", [Block("", (), body, [] if is_whole else [_TRUNCATED_NOTE])]),
        ],
        entry.badge,
        (f"revision {x.revision}", Time(x.at)),
    )


finder = Finder("mutations", "Mutations", None, _find, {"cell": "Cell", "type": "Outcome or code"})
view = View("mutation", MutationQuery, _read)

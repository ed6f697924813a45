"""Search failed attempts, including those whose retry succeeded."""

from colony.errors import ColonyError, without_traceback
from colony.ledger.search.failures import FoundFailure
from colony.page.builtin.formatting import cell_link
from colony.page.builtin.masking import Mask
from colony.page.builtin.search.listing import criteria_of, listing_of
from colony.page.extension import Finder, Search
from colony.page.record import Record
from colony.page.values import Badge, Block, Entry, Listing, Verbatim


def _entry(failure: FoundFailure, mask: Mask) -> Entry:
    traceback, message = mask.scrub(failure.traceback), failure.message
    return Entry(
        str(failure.id),
        Badge("failed", "bad"),
        without_traceback(traceback),
        [
            cell_link(failure.path) if failure.path else "a cell that was purged",
            "in a background task" if message is None else f"message {message}",
        ],
        failure.at,
        [Block("", (), [[Verbatim(traceback, whole=True)]])],
        link=None if message is None else {"trace": message},
    )


async def _find(record: Record, search: Search) -> Listing:
    if search.key or search.type:
        raise ColonyError("failures are searched by cell, text and time; remove key and type from the URL")
    found, mask = await record.ledger.search.failures(criteria := criteria_of(search)), Mask()
    paths = {x.path for x in found.items}
    for node in (x for x in record.graph.nodes if x.path in paths):
        mask.params(node.params)
    pruned = await record.ledger.search.pruned_until()
    notes = [f"The quota has deleted the record up to {record.when(pruned)}."] if pruned else []
    return await listing_of(record, criteria, found, [_entry(x, mask) for x in found.items], notes)


finder = Finder("failures", "Failures", None, _find, {"cell": "Cell"})

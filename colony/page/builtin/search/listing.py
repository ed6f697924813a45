"""Convert a `Search` to the ledger's criteria, and its matches to a `Listing`. All finders use this."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from colony import paths
from colony.ledger.node_lookup import NoSuchCell
from colony.ledger.search.scan import Criteria, Matches
from colony.page.extension import Search
from colony.page.record import Record
from colony.page.values import Button, Entry, Listing


def criteria_of(search: Search) -> Criteria:
    return replace(Criteria(**asdict(search)), cell=search.cell and paths.join(paths.ROOT, search.cell))


async def listing_of(
    record: Record,
    criteria: Criteria,
    found: Matches[Any],
    entries: Sequence[Entry],
    notes: Sequence[str] = (),
    buttons: Sequence[Button] = (),
) -> Listing:
    warnings = []
    if criteria.cell:
        try:
            await record.ledger.search.check_cell(criteria.cell)
        except NoSuchCell as error:  # Only a hint: mail may name a missing or purged cell.
            hint = str(error)
            warnings.append(hint[0].upper() + hint[1:] + "." * (not hint.endswith("?")))
    if found.stopped_at is not None:
        warnings.append(
            f"The search ran out of time after searching back to {record.when(found.stopped_at)}. "
            "Click Older to continue."
        )
    return Listing(entries, " ".join(filter(None, [*warnings, *notes])), cursor=found.cursor, buttons=buttons)

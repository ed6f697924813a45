"""What the finders share: from a `Search` to the ledger's criteria, and from matches to a list."""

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
    wanted: Criteria,
    found: Matches[Any],
    entries: Sequence[Entry],
    notes: Sequence[str] = (),
    buttons: Sequence[Button] = (),
) -> Listing:
    said = []
    if wanted.cell:
        try:
            await record.ledger.search.check_cell(wanted.cell)
        except NoSuchCell as error:  # Mail may have been sent there all the same, or the cell was purged.
            hint = str(error)
            said.append(hint[0].upper() + hint[1:] + "." * (not hint.endswith("?")))
    if found.stopped_at is not None:
        said.append(
            f"The search ran out of time, and got back to {record.when(found.stopped_at)}. "
            "Older goes on from there."
        )
    return Listing(entries, " ".join(filter(None, [*said, *notes])), cursor=found.cursor, buttons=buttons)

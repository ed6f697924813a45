"""Read the panels. The overview and `colony status` both show what this returns."""

import logging
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from colony.page.extension import Panel
from colony.page.record import Record
from colony.page.values import Badge, Entry, Listing

logger = logging.getLogger("colony")

MAX_ENTRIES = 200
_TONES_BY_SEVERITY = "bad", "warn", "plain", "good"


class PanelContent(Struct, frozen=True):
    """A panel that has been read."""

    title: str
    listing: Listing
    empty: str = ""
    above: int = 0
    """How many of its entries are under "What needs me"."""
    in_status: bool = True


class Overview(Struct, frozen=True):
    needs: list[PanelContent]
    """The entries that need the operator, by panel, with the most severe panel first."""
    panels: list[PanelContent]
    """All other entries."""

    @property
    def count(self) -> int:
        return sum(len(x.listing.entries) for x in self.needs)


async def read_overview(record: Record, panels: Iterable[Panel]) -> Overview:
    types, overview = {None, *(node.type for node in record.graph.nodes)}, Overview([], [])
    for panel in (x for x in panels if x.cell_type in types):
        listing = await _read(panel, record)
        urgent = [x for x in listing.entries if x.needs_operator and panel.in_status]
        others = [x for x in listing.entries if not (x.needs_operator and panel.in_status)]
        if urgent:
            # The note about omitted entries goes with the list that has the last entry.
            urgent_listing = Listing(urgent) if others else listing
            overview.needs.append(PanelContent(panel.title, urgent_listing))
        if others or (panel.empty and not urgent) or (listing.note and not urgent):
            overview.panels.append(
                PanelContent(
                    panel.title, replace(listing, entries=others), panel.empty, len(urgent), panel.in_status
                )
            )
    overview.needs.sort(key=lambda x: min(_TONES_BY_SEVERITY.index(y.badge.tone) for y in x.listing.entries))
    return overview


async def _read(panel: Panel, record: Record) -> Listing:
    try:
        found = await panel.read(record)
        listing = found if isinstance(found, Listing) else Listing(list(found))
        entries = sorted(listing.entries, key=lambda x: not x.needs_operator)
    except Exception as error:  # Show the error, so that a broken panel does not look empty.
        logger.debug("cannot read the panel %s", panel.title, exc_info=True)
        cause = f"{type(error).__name__}: {error}"
        return Listing([Entry("unread", Badge("not read", "bad"), cause, needs_operator=True)])
    if record.everything or len(entries) <= MAX_ENTRIES:
        return replace(listing, entries=entries)
    note = f"{len(entries) - MAX_ENTRIES:,} more are left out. {listing.note}".strip()
    return replace(
        listing, entries=entries[:MAX_ENTRIES], note=note, command=listing.command or "colony status --all"
    )

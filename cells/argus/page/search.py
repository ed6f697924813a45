"""Search receipts. They have no index, so each page of results scans at most `MAX_READ`, newest first."""

import re
from collections import deque

from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.page.receipts import receipt_entry
from cells.argus.receipts.chain import RECEIPTS, ArgusReceipt
from cells.argus.receipts.formatting import describe_changes
from colony import ColonyError, Ledger
from colony.page import Entry, Listing, Record, Search

MAX_READ = 10_000
_READ_BATCH = 250
_NEWEST = 10**18 - 1


class _ReverseReader:
    """Reads one argus's receipts, newest first, starting below the number `before`."""

    def __init__(self, hive: ArgusHive, before: int) -> None:
        self.hive, self.before = hive, before
        self.rows = deque[ArgusReceipt]()

    async def has_more(self, ledger: Ledger, since: float) -> bool:
        if not self.rows and self.before > 1:
            path = f"{self.hive.path}/receipts"
            rows = await ledger.scan(path, RECEIPTS, after=self.before, limit=_READ_BATCH, reverse=True)
            if any(x.at >= since for x in rows):
                self.rows += rows
            else:
                self.before = 0
        return bool(self.rows)

    def take(self) -> ArgusReceipt:
        self.before = self.rows[0].seq
        return self.rows.popleft()


async def find_receipts(record: Record, search: Search) -> Listing:
    hives = argus_hives(record)
    readers = [_ReverseReader(*x) for x in zip(hives, _parse_cursor(search.after, len(hives)), strict=True)]
    entries, read = list[Entry](), 0
    while unfinished := [x for x in readers if await x.has_more(record.ledger, search.since)]:
        reader, cursor = max(unfinished, key=lambda x: x.rows[0].at), [x.before for x in readers]
        if read == MAX_READ:
            reached = record.when(reader.rows[0].at)
            note = f"This searched {read:,} receipts, back to {reached}. Older ones remain."
            return Listing(entries, note, cursor=",".join(map(str, cursor)))
        receipt, read = reader.take(), read + 1
        if _matches(reader.hive, receipt, search):
            if len(entries) == search.limit:
                return Listing(entries, cursor=",".join(map(str, cursor)))
            entries.append(receipt_entry(reader.hive, receipt))
    return Listing(entries)


def _parse_cursor(cursor: str, count: int) -> list[int]:
    """A cursor holds one receipt number for each argus."""
    if not cursor:
        return [_NEWEST] * count
    if len(parts := cursor.split(",")) != count or not all(re.fullmatch("[0-9]{1,18}", x) for x in parts):
        raise ColonyError("this URL has an invalid `after` value; search again")
    return [*map(int, parts)]


def _matches(hive: ArgusHive, receipt: ArgusReceipt, search: Search) -> bool:
    if not search.since <= receipt.at < search.until:
        return False
    if search.type and search.type.lower() not in (receipt.outcome, receipt.reason):
        return False
    if search.key and search.key not in (receipt.goal, *(x.goal for x in receipt.readings)):
        return False
    if scope := search.cell.strip("/"):
        cells = (
            f"{hive.path}/receipts",
            *(x.cell for x in receipt.changes),
            *(x.cell for x in receipt.readings),
        )
        if not any(f"{x}/".startswith(f"/{scope}/") for x in cells):
            return False
    return not search.text or search.text.casefold() in _text(receipt).casefold()


def _text(x: ArgusReceipt) -> str:
    values = (str(value) for change in x.changes for value in (change.old, change.new))
    acts = (f"{act.by} {act.did}" for act in x.acts)
    names = x.goal or "", x.draft or "", x.hash[:12], x.outcome, x.reason
    return "\n".join((*names, x.detail, x.rehearsal, describe_changes(x.changes, "→"), *values, *acts))

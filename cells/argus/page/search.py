"""Finding receipts. They have no index, so one page of results reads a bounded number, newest first."""

import re
from collections import deque

from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.page.receipts import receipt_entry
from cells.argus.receipts.chain import RECEIPTS, ArgusReceipt
from cells.argus.receipts.formatting import describe_changes
from colony import ColonyError, Ledger
from colony.page import Entry, Listing, Record, Search

MAX_READ = 10_000
_A_READ = 250
_NEWEST = 10**18 - 1


class _Backwards:
    """The receipts of one argus that come before the number `before`."""

    def __init__(self, hive: ArgusHive, before: int) -> None:
        self.hive, self.before = hive, before
        self.rows = deque[ArgusReceipt]()

    async def has_more(self, ledger: Ledger, since: float) -> bool:
        if not self.rows and self.before > 1:
            path = f"{self.hive.path}/receipts"
            rows = await ledger.scan(path, RECEIPTS, after=self.before, limit=_A_READ, reverse=True)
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
    chains = [_Backwards(*x) for x in zip(hives, _places(search.after, len(hives)), strict=True)]
    entries, read = list[Entry](), 0
    while left := [x for x in chains if await x.has_more(record.ledger, search.since)]:
        chain, cursor = max(left, key=lambda x: x.rows[0].at), [x.before for x in chains]
        if read == MAX_READ:
            note = (
                f"This searched {read:,} receipts, back to {record.when(chain.rows[0].at)}. There are older."
            )
            return Listing(entries, note, cursor=",".join(map(str, cursor)))
        receipt, read = chain.take(), read + 1
        if _matches(chain.hive, receipt, search):
            if len(entries) == search.limit:
                return Listing(entries, cursor=",".join(map(str, cursor)))
            entries.append(receipt_entry(chain.hive, receipt))
    return Listing(entries)


def _places(cursor: str, count: int) -> list[int]:
    """A cursor has a receipt's number for each argus."""
    if not cursor:
        return [_NEWEST] * count
    if len(parts := cursor.split(",")) != count or not all(re.fullmatch("[0-9]{1,18}", x) for x in parts):
        raise ColonyError("this is no page of this search; begin it again")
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

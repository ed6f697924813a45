"""Reading and verifying the chain from outside the colony."""

from collections.abc import AsyncIterator
from typing import Any

from cells.argus.receipts.chain import HEAD, PLAIN_RECEIPTS, BrokenChain, ChainHead, verify_head, verify_next
from colony import ColonyError, Ledger
from colony.views import GraphView

_PAGE = 1000


def argus_paths(graph: GraphView) -> list[str]:
    """Return the path of each argus. It is empty for an argus at the root."""
    return [x.path.rpartition("/")[0] for x in graph.nodes if x.type == "argus-charter"]


async def find_argus(ledger: Ledger, at: str | None, *, or_else: str | None = None) -> str:
    """Return the path of the argus at `at`, or of the only one. `or_else` is for a colony with none."""
    found = argus_paths(await ledger.graph())
    if at is not None and (wanted := f"/{at.strip('/')}".rstrip("/")) in found:
        return wanted
    if at is None and len(found) == 1:
        return found[0]
    if not found and or_else:
        return or_else
    if not found:
        raise ColonyError("this colony has no argus; add the template argus to it")
    raise ColonyError(f"say which argus with --at: {', '.join(found)}")


async def read_chain(ledger: Ledger, argus: str, after: int = 0) -> AsyncIterator[dict[str, Any]]:
    """Yield the receipts after the number `after`, or raise `BrokenChain` at one that cannot be read."""
    limit = _PAGE
    while True:
        try:
            rows = await ledger.scan(f"{argus}/receipts", PLAIN_RECEIPTS, after=after, limit=limit)
        except (TypeError, ValueError):
            if limit == 1:
                raise BrokenChain(f"receipt {after + 1} was edited: it cannot be read") from None
            limit = 1  # To find the row.
            continue
        for row in rows:
            yield row
        if len(rows) < limit:
            return
        if not isinstance(last := rows[-1].get("seq"), int) or last <= after:
            raise BrokenChain(f"receipt {after + limit} was edited: it has another number")
        after = last


async def recorded_head(ledger: Ledger, argus: str) -> ChainHead:
    try:
        return next(iter(await ledger.scan(f"{argus}/receipts", HEAD)), ChainHead())
    except (TypeError, ValueError):
        raise BrokenChain("the record of the chain's end was edited: it cannot be read") from None


async def verify_end(ledger: Ledger, argus: str, count: int) -> None:
    """Raise `BrokenChain` unless the latest `count` receipts are intact, and lead to the recorded head."""
    recorded = await recorded_head(ledger, argus)
    reached = ChainHead(max(recorded.seq - count, 0))
    try:
        limit = recorded.seq - reached.seq
        rows = await ledger.scan(f"{argus}/receipts", PLAIN_RECEIPTS, after=reached.seq, limit=limit or 1)
    except (TypeError, ValueError):
        raise BrokenChain("one of the latest receipts was edited: it cannot be read") from None
    if reached.seq and rows:
        reached = ChainHead(reached.seq, rows[0].get("prev", ""))
    for row in rows[:limit]:
        reached = verify_next(reached, row)
    verify_head(reached, recorded)


async def verify(ledger: Ledger, argus: str) -> ChainHead:
    """Return the end of the chain, or raise `BrokenChain` for its first fault."""
    recorded, reached = await recorded_head(ledger, argus), ChainHead()
    async for row in read_chain(ledger, argus):
        if reached.seq == recorded.seq:
            # A running colony commits a row together with its head, so skip rows that it has added since.
            if (await recorded_head(ledger, argus)).seq > recorded.seq:
                break
            raise BrokenChain(f"receipt {recorded.seq + 1} lies past the recorded end of the chain")
        reached = verify_next(reached, row)
    verify_head(reached, recorded)
    return reached

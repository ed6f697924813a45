"""What argus adds to /metrics."""

from typing import get_args

from cells.argus.messages import Entry, Outcome
from cells.argus.receipts.chain import RECEIPTS
from colony.page import Count, Gauge, Record

_TYPE = "argus-receipts"
_WRITERS = "argus-charter", "argus-meter", "argus-judge", "argus-mutator"


async def _last_receipts(record: Record) -> dict[tuple[str, ...], float]:
    return {
        (path,): receipt.at
        for path in record.paths_of(_TYPE)
        for receipt in await record.ledger.scan(path, RECEIPTS, limit=1, reverse=True)
    }


OUTCOMES = Count(
    "colony_receipts", "Receipts", _WRITERS, Entry, "outcome", get_args(Outcome), lambda x: x.outcome
)
LAST_RECEIPT = Gauge(
    "colony_last_receipt_timestamp_seconds",
    "When each argus last wrote a receipt",
    _TYPE,
    ["cell"],
    _last_receipts,
)

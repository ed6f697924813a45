"""What argus adds to the page and to /metrics."""

from collections.abc import Iterator
from typing import get_args

from cells.argus import messages
from cells.argus.receipts.chain import RECEIPTS, Link
from cells.argus.receipts.wording import difference, is_prose, moves
from cells.words import figure
from colony.page import Badge, Block, Count, Entry, Extension, Gauge, Panel, Record, Tone

_READ, _SHOWN = 500, 8
_TYPE = "argus-receipts"
_TONES: dict[str, Tone] = {"kept": "good", "reverted": "warn", "refused": "bad"}


async def receipts(record: Record) -> list[Entry]:
    """List the latest receipt and those about a change, which quiet ticks would soon push out of sight."""
    entries = []
    for path in record.paths_of(_TYPE):
        latest = await record.ledger.scan(path, RECEIPTS, limit=_READ, reverse=True)
        shown = [*latest[:1], *(x for x in latest[1:] if x.change)][:_SHOWN]
        entries += [_entry(path, receipt) for receipt in shown]
    return entries


def _entry(path: str, receipt: Link) -> Entry:
    title, effect = moves(receipt.changes, "→") or receipt.reason, receipt.effect
    note = f"{effect.metric} {effect.pct:+.1f}%" if effect else receipt.goal or ""
    badge = Badge(receipt.outcome, _TONES.get(receipt.outcome, "plain"))
    return Entry(f"{path}-{receipt.seq}", badge, title, note, receipt.at, [Block("", (), [*_facts(receipt)])])


def _facts(receipt: Link) -> Iterator[tuple[str, str]]:
    yield "Receipt", f"{receipt.seq}, hash {receipt.hash[:12]}"
    yield "Reason", f"{receipt.reason}: {receipt.detail}"
    for change in filter(is_prose, receipt.changes):
        yield from ((change.param, line) for line in difference(change))
    if receipt.rehearsal:
        yield "Rehearsal", receipt.rehearsal
    if x := receipt.effect:
        interval = f"{x.low_pct:+.1f}% to {x.high_pct:+.1f}% at {x.confidence:.1%} confidence"
        yield "Effect", f"{figure(x.old)} → {figure(x.new)}; {interval}, {x.samples:,} samples"
    for reading in receipt.readings[:10]:
        value = "not measured" if reading.value is None else figure(reading.value)
        yield "Reading", f"{reading.cell} {reading.metric}: {value}"


async def _last_receipts(record: Record) -> dict[tuple[str, ...], float]:
    return {
        (path,): receipt.at
        for path in record.paths_of(_TYPE)
        for receipt in await record.ledger.scan(path, RECEIPTS, limit=1, reverse=True)
    }


def _outcome(entry: messages.Entry) -> str:
    return entry.outcome


_WRITERS = "argus-charter", "argus-meter", "argus-judge", "argus-mutator"
_OUTCOMES = get_args(messages.Outcome)

extension = Extension(
    panels=[Panel("Receipts of argus", _TYPE, receipts, "Argus has not ticked yet.")],
    counts=[Count("colony_receipts", "Receipts", _WRITERS, messages.Entry, "outcome", _OUTCOMES, _outcome)],
    gauges=[Gauge("colony_last_receipt_timestamp_seconds", "Of each argus", _TYPE, ["cell"], _last_receipts)],
)

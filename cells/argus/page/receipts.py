"""A receipt as an entry, and the panel of the latest receipts."""

from collections.abc import Iterator, Sequence

from cells.argus.messages import GateResult
from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.receipts.chain import RECEIPTS
from cells.argus.receipts.chain import ArgusReceipt as Receipt
from cells.argus.receipts.formatting import describe_changes, diff_lines, is_prose
from cells.text import figure
from colony.page import Badge, Block, Entry, Link, Listing, Record, Time, Tone, Value, Verbatim

TONES: dict[str, Tone] = {"kept": "good", "reverted": "warn", "refused": "bad"}

_MAX_READ, _MAX_SHOWN = 200, 8
_READINGS_SHOWN = 10


async def latest_receipts(record: Record) -> Listing:
    """List the latest receipt and those about a change. Receipts of idle ticks would soon fill the list."""
    entries, total = list[Entry](), 0
    for hive in argus_hives(record):
        latest = await record.ledger.scan(f"{hive.path}/receipts", RECEIPTS, limit=_MAX_READ, reverse=True)
        shown = [*latest[:1], *(x for x in latest[1:] if x.change)][:_MAX_SHOWN]
        entries += (receipt_entry(hive, receipt) for receipt in shown)
        total += latest[0].seq if latest else 0
    if total <= len(entries):
        return Listing(entries)
    note = f"These are {len(entries):,} of {total:,}: the latest, and recent ones about a change."
    return Listing(entries, note, Link("All receipts", {"find": "receipts"}), "colony receipts")


def receipt_entry(hive: ArgusHive, receipt: Receipt) -> Entry:
    effect = receipt.effect
    return Entry(
        f"{hive.path}/{receipt.seq}",
        Badge(receipt.outcome, TONES.get(receipt.outcome, "plain")),
        hive.prefixed(describe_changes(receipt.changes, "→") or _detail(receipt)[:200] or receipt.reason),
        f"{effect.metric} {effect.pct:+.1f}%" if effect else receipt.goal or "",
        receipt.at,
        [Block("", (), [*_facts(hive, receipt)])],
    )


def _detail(receipt: Receipt) -> str:
    # Older receipts say this in the present tense, which is untrue once a goal is enabled.
    return "no goal was enabled at this tick" if receipt.reason == "no_goal_enabled" else receipt.detail


def _facts(hive: ArgusHive, receipt: Receipt) -> Iterator[Sequence[Value]]:
    yield "Receipt", f"{receipt.seq}, hash {receipt.hash[:12]}"
    if receipt.goal:
        yield "Goal", Link(receipt.goal, hive.address("goal", receipt.goal))
    yield "Reason", f"{receipt.reason}: {_detail(receipt)}"
    for change in filter(is_prose, receipt.changes):
        yield change.param, Verbatim("\n".join(diff_lines(change)), whole=True)
    if receipt.rehearsal:
        yield "Rehearsal", receipt.rehearsal
    if x := receipt.effect:
        interval = f"{x.low_pct:+.1f}% to {x.high_pct:+.1f}% at {x.confidence:.1%} confidence"
        yield "Effect", f"{figure(x.old)} → {figure(x.new)}; {interval}, {x.samples:,} samples"
    for gate in receipt.gates:
        yield "Gate", f"{gate.gate} {gate.state}: {_gate_figures(gate)}"
    for reading in receipt.readings[:_READINGS_SHOWN]:
        yield "Reading", f"{reading.cell} {reading.metric}: {measured(reading.value)}"
    if left_out := len(receipt.readings[_READINGS_SHOWN:]):
        yield "Reading", f"{left_out:,} more are in `colony receipts --json`"
    for act in receipt.acts:
        yield "Act", Time(act.at, f"{act.by} {act.did},")


def _gate_figures(gate: GateResult) -> str:
    interval = "" if gate.low is None else f" ({measured(gate.low)} to {measured(gate.high)})"
    return f"{measured(gate.old)} → {measured(gate.new)}{interval}, {gate.samples:,} samples"


def measured(value: float | None) -> str:
    return "not measured" if value is None else figure(value)

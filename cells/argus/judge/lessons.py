"""Which earlier receipts still speak against their steps. No I/O."""

from collections.abc import Sequence

from cells.argus.messages import STALLED, Case
from cells.argus.receipts.chain import Link

_FELL_SHORT = {"no_effect", "gain_too_small", "gate_undecided", "gate_unmeasured", "out_of_time", "rehearsal"}


def still_counting(case: Case, earlier: Sequence[Link], since: float) -> list[Link]:
    recent = [x for x in earlier if x.at > since and _holds_under_the_present_terms(x, case)]
    return [receipt for receipt in recent if not _may_be_an_outage(receipt, recent)]


def _holds_under_the_present_terms(receipt: Link, case: Case) -> bool:
    if receipt.at >= case.revised:
        return True
    if receipt.reason == "quality_gate":
        gates = set(map(str, case.goal.gates))
        return any(result.state == "fails" and result.gate in gates for result in receipt.gates)
    return receipt.reason not in _FELL_SHORT


def _may_be_an_outage(receipt: Link, recent: Sequence[Link]) -> bool:
    """A trial that stalled and lost no message is held against its step only the second time."""
    if receipt.reason not in STALLED or receipt.dead_letters:
        return False
    return sum(x.reason in STALLED and x.changes == receipt.changes for x in recent) < 2

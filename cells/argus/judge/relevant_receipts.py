"""Selects the earlier receipts that the judge should still take into account. No I/O."""

from collections.abc import Sequence

from cells.argus.messages import OUTAGE_REASONS, Case
from cells.argus.receipts.chain import ArgusReceipt

_DEPENDS_ON_CRITERIA = {
    "no_effect",
    "gain_too_small",
    "gate_undecided",
    "gate_unmeasured",
    "out_of_time",
    "rehearsal",
}


def relevant_receipts_of(case: Case, earlier: Sequence[ArgusReceipt], since: float) -> list[ArgusReceipt]:
    recent = [x for x in earlier if x.at > since and _applies_to_current_charter(x, case)]
    return [receipt for receipt in recent if not _may_be_an_outage(receipt, recent)]


def _applies_to_current_charter(receipt: ArgusReceipt, case: Case) -> bool:
    if receipt.at >= case.revised:
        return True
    if receipt.reason == "quality_gate":
        gates = set(map(str, case.goal.gates))
        return any(result.state == "fails" and result.gate in gates for result in receipt.gates)
    return receipt.reason not in _DEPENDS_ON_CRITERIA


def _may_be_an_outage(receipt: ArgusReceipt, recent: Sequence[ArgusReceipt]) -> bool:
    """A stalled trial with no dead letters may be an outage. It counts only if the same step stalls twice."""
    if receipt.reason not in OUTAGE_REASONS or receipt.dead_letters:
        return False
    return sum(x.reason in OUTAGE_REASONS and x.changes == receipt.changes for x in recent) < 2

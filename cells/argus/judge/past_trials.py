"""The past trials of one cell, rebuilt from receipts. No I/O."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from cells.argus.charter_schema import Value
from cells.argus.messages import Case, ParamChange
from cells.argus.mutator.change_validation import is_number, same
from cells.argus.receipts.chain import ArgusReceipt

# Receipt reasons that are evidence about the tried value. A restart or an operator's edit is not.
NO_GAIN_REASONS = {"no_effect", "gain_too_small", "out_of_time", "gate_unmeasured", "target_refused"}
HARMFUL_REASONS = {"worse", "rehearsal", "quality_gate", "gate_undecided", "target_failed"}
"""After these, a longer step in the same direction would fail too."""

Settings = Mapping[str, Value]


class PastTrial(Struct, frozen=True):
    """A step, with the settings of the whole cell on each side of it."""

    receipt: ArgusReceipt
    before: Settings
    after: Settings

    @property
    def kept(self) -> bool:
        return self.receipt.outcome == "kept"

    @property
    def explained(self) -> bool:
        """Whether the receipt has the measurements behind its verdict."""
        receipt = self.receipt
        if receipt.reason in ("quality_gate", "gate_undecided"):
            return any(
                gate.state in ("fails", "undecided") and None not in (gate.old, gate.new, gate.limit)
                for gate in receipt.gates
            )
        return self.kept or (
            receipt.reason in ("no_effect", "gain_too_small", "worse") and bool(receipt.effect)
        )

    def change_of(self, param: str) -> ParamChange | None:
        return next((change for change in self.receipt.changes if change.param == param), None)


def settings_of(case: Case) -> dict[str, Value]:
    return {param: value for param, value in case.params.items() if isinstance(value, Value)}


def trials_of(case: Case, earlier: Sequence[ArgusReceipt]) -> list[PastTrial]:
    """Return the past trials of the case's cell that are evidence about their values, oldest first."""
    cell, known, trials = case.baseline.reading.cell, settings_of(case), []
    # Newest first: where a receipt lacks a setting, it is taken to be what it was afterwards.
    for receipt in reversed(earlier):
        changes = receipt.changes
        is_evidence = receipt.outcome == "kept" or receipt.reason in NO_GAIN_REASONS | HARMFUL_REASONS
        if is_evidence and changes and changes[0].cell == cell:
            olds = {change.param: change.old for change in changes if change.old is not None}
            known = {**known, **receipt.settings, **olds}
            trials.append(PastTrial(receipt, known, {**known, **{c.param: c.new for c in changes}}))
    return trials[::-1]


def direction_of(start: object, end: object) -> int:
    """Return 1 for up, -1 for down, and 0 for no move or for non-numeric values."""
    return (end > start) - (end < start) if is_number(start) and is_number(end) else 0


def goes_as_far(value: object, tried: ParamChange) -> bool:
    return same(value, tried.new) or direction_of(tried.new, value) * direction_of(tried.old, tried.new) > 0


def same_direction(one: ParamChange, other: ParamChange) -> bool:
    """Return whether two changes of a param go in the same direction, or to the same choice."""
    return same(one.new, other.new) or direction_of(one.old, one.new) * direction_of(other.old, other.new) > 0

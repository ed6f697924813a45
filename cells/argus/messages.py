"""The messages between the cells of argus, and the parts of a receipt.

clock -Tick-> charter -Agenda-> meter -Case-> judge -Decision-> mutator -Trial-> probe -Verdict-> mutator

Whichever cell ends a tick sends its `Entry` to receipts.
"""

import hashlib
import json
import posixpath
from typing import Any, Literal

from msgspec import Struct

from cells.argus.charter_schema import Charter, Goal, Value
from cells.argus.metrics import Prices
from cells.argus.samples import SampleSummary
from colony import ColonyError, Context, Message

Outcome = Literal[
    "idle", "skipped", "observed", "no_action", "proposed", "refused", "applied", "kept", "reverted"
]
OUTAGE_REASONS = "target_failed", "out_of_time"
"""The reasons for a revert that an outage can also cause."""


class Act(Struct, frozen=True):
    """Something that the operator did to the charter."""

    number: int
    at: float
    by: str
    did: str


class GoalReading(Struct, frozen=True):
    goal: str
    cell: str
    metric: str
    value: float | None
    samples: int


class Cycle(Struct, frozen=True):
    """What a tick has gathered for its receipt."""

    tick: int
    acts: list[Act] = []
    readings: list[GoalReading] = []


class ParamChange(Struct, frozen=True):
    cell: str
    param: str
    old: Value | None
    """The revert plan: the value to go back to."""
    new: Value


class PromptDraft(Struct, frozen=True):
    """A text that the judge wrote, and that needs the operator's approval."""

    id: str
    at: float
    goal: str
    change: ParamChange
    why: str
    rehearsal: str = ""
    state: Literal["waiting", "approved", "denied", "tried", "outdated"] = "waiting"

    @property
    def is_open(self) -> bool:
        return self.state in ("waiting", "approved")


def draft_id(change: ParamChange) -> str:
    return hashlib.sha256(
        json.dumps([change.cell, change.param, change.old, change.new]).encode()
    ).hexdigest()[:8]


class Effect(Struct, frozen=True):
    """How the metric under the new value differs from that under the old, in percent of the old."""

    metric: str
    old: float
    new: float
    pct: float
    low_pct: float
    high_pct: float
    confidence: float
    samples: int


class GateResult(Struct, frozen=True):
    """What a trial has shown of one condition of its gate."""

    gate: str
    state: Literal["holds", "fails", "undecided", "unmeasured"]
    old: float | None = None
    new: float | None = None
    limit: float | None = None
    """The limit that `new` was compared with. For a relative gate it is computed from `old`."""
    low: float | None = None
    high: float | None = None
    """The interval of `new`. For a relative gate it includes the uncertainty of `old`."""
    samples: int = 0
    """The number of samples under the new value."""
    needed: int | None = None
    """About how many samples would decide the condition, if the measured values stayed the same."""


class ReceiptFinding(Struct, frozen=True):
    reason: str
    """A stable code."""
    detail: str


class Entry(Message):
    """A receipt that is not yet in the hash chain. `cycle` is None for the end of a trial."""

    outcome: Outcome
    finding: ReceiptFinding
    cycle: Cycle | None
    goal: str | None = None
    change: ParamChange | None = None
    trial: int | None = None
    """The tick that began the trial."""
    effect: Effect | None = None
    also: list[ParamChange] = []
    """Other params of the same cell that move together with `change`."""
    gates: list[GateResult] = []
    settings: dict[str, Value] = {}
    """The cell's tunable numbers and choices before the change."""
    draft: str | None = None
    """The id of a drafted text."""
    rehearsal: str = ""
    """What the change did on recorded turns, or why it was not tried on them."""
    dead_letters: int = 0
    """The target's dead letters under the new value."""


class Agenda(Message):
    cycle: Cycle
    charter: Charter
    revised: dict[str, float] = {}
    """By goal, when the operator last changed what its trials must show or how long they last."""


class Opened(Message):
    """A tick has started, so the receipts cell expects an `Entry` for it."""

    cycle: Cycle


class Amended(Message):
    """The operator has changed the charter."""


class Baseline(Struct, frozen=True):
    """How a cell did in the window before a trial."""

    reading: GoalReading
    fault_rate: float
    """The messages that failed, as a share of failed messages plus turns."""
    prices: Prices
    attempts: int = 0
    """The denominator of `fault_rate`."""
    gates: list[SampleSummary] = []


class Case(Message):
    cycle: Cycle
    at: float
    charter: Charter
    goal: Goal
    baseline: Baseline
    params: dict[str, Any]
    """The present values of the cell's tunable params. A model is given by its name."""
    revised: float = 0.0


class Decision(Message):
    case: Case
    change: ParamChange
    why: str
    also: list[ParamChange] = []

    @property
    def changes(self) -> list[ParamChange]:
        return [self.change, *self.also]

    @property
    def settings(self) -> dict[str, Value]:
        """The params that may move by steps or choices. It omits drafted prompts, to keep receipts small."""
        found = {}
        for name, value in self.case.params.items():
            rule = self.case.charter.rule(self.change.cell, name)
            if rule and isinstance(value, Value) and (rule.choices or not isinstance(value, str)):
                found[name] = value
        return found

    @property
    def draft(self) -> str | None:
        rule = self.case.charter.rule(self.change.cell, self.change.param)
        return draft_id(self.change) if rule and rule.draft else None


class Trial(Message):
    number: int
    goal: Goal
    change: ParamChange
    baseline: Baseline
    deadline: float
    also: list[ParamChange] = []
    settings: dict[str, Value] = {}
    draft: str | None = None

    @property
    def changes(self) -> list[ParamChange]:
        return [self.change, *self.also]


class Verdict(Message):
    trial: int
    keep: bool
    finding: ReceiptFinding
    effect: Effect | None = None
    gates: list[GateResult] = []
    dead_letters: int = 0


def hive_of(path: str) -> str:
    return posixpath.dirname(path)


def require_sender(ctx: Context[Any], *names: str) -> None:
    """Raise unless the sender is one of these siblings. Any cell can send to any other, so each checks."""
    if ctx.sender not in [posixpath.join(hive_of(ctx.path), name) for name in names]:
        raise ColonyError(f"{ctx.path} takes this message from its {' or '.join(names)} alone")

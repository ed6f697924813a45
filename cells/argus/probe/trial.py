"""The state machine of a trial: its blocks, and when they are analysed. The caller supplies the measuring.

a block of each value, in random order                    a pair
after each quarter of a block                             is there harm? Then revert
after 12 pairs                                            is the metric better? If not, revert
then, and after 24, 48, ... pairs and at the deadline     does the gate hold? Then keep
"""

import math
import random
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from cells.argus.messages import ReceiptFinding, Trial, Verdict
from cells.argus.mutator.change_validation import is_number
from cells.argus.probe.verdicts import ArmTotals, PeriodMeasurement, conclude, harm, is_worse
from cells.argus.statistics.trial_plan import BLOCKS, LOOKS_PER_BLOCK, PAIRS, TrialPlan, samples_needed

Read = Callable[[float, float], Awaitable[PeriodMeasurement]]
"""Measures from one time up to another."""


class TrialProgress(Struct):
    trial: Trial
    plan: TrialPlan
    seed: str
    """Decides the order within each pair."""
    old: ArmTotals
    new: ArmTotals
    warming: bool
    """No turn has run with the new value yet. The first may load a model, so it is not part of a block."""
    blocks: list[tuple[float, float]] = []
    """When each full block began and ended."""
    since: float | None = None
    """When the present block began. None until its value is applied."""
    read_to: float = 0.0
    looks: int = 0
    samples: int = 0
    dead_letters: int = 0
    """The target's dead letters under the new value."""

    @classmethod
    def begin(cls, trial: Trial, seed: str, now: float) -> "TrialProgress":
        plan, empty = TrialPlan((trial.deadline - now) / trial.goal.window), ArmTotals.before(trial)
        return cls(trial, plan, seed, empty, empty, not all(is_number(x.new) for x in trial.changes))

    def is_new(self, block: int) -> bool:
        return (random.Random(f"{self.seed}/{block // 2}").random() < 0.5) == (block % 2 == 0)

    @property
    def wants_new(self) -> bool:
        return self.warming or self.is_new(len(self.blocks))

    def open_block(self, now: float) -> None:
        """Call this once the target has the value that `wants_new` asks for."""
        if self.since is None:
            self.since = self.read_to = _after(now)
            self.looks = self.samples = 0

    async def look(self, now: float, read: Read) -> Verdict | None:
        """Return the verdict, if this look ends the trial."""
        verdict = await self._look(now, read)
        if verdict and verdict.finding.reason == "target_failed" and not self.dead_letters:
            detail = f"{verdict.finding.detail}. None was lost, so this may be an outage: see the cell's log"
            return replace(verdict, finding=ReceiptFinding("target_failed", detail))
        return verdict and replace(verdict, dead_letters=self.dead_letters)

    async def _look(self, now: float, read: Read) -> Verdict | None:
        trial, until = self.trial, _after(now)
        if self.read_to > until:
            return Verdict(
                trial.number, False, ReceiptFinding("interrupted", "the clock was set back in mid-trial")
            )
        if self.since is not None and (verdict := await self._add_measurements(self.since, until, read)):
            return verdict
        pairs, is_late = len(self.blocks) // 2, now >= trial.deadline
        if pairs >= PAIRS and (is_late or (self.since is None and self.plan.decides_after(len(self.blocks)))):
            return await self._decide(read, last=is_late or self.plan.ends_after(len(self.blocks)))
        if is_late:
            why = f"the time ran out with {len(self.blocks)} of {BLOCKS} blocks full"
            why += ", and the target had failures" if self.old.faults.value or self.new.faults.value else ""
            return Verdict(trial.number, False, ReceiptFinding("out_of_time", why))
        return None

    async def _add_measurements(self, since: float, until: float, read: Read) -> Verdict | None:
        trial, part = self.trial, await read(self.read_to, until)
        self.read_to, self.looks, self.samples = until, self.looks + 1, self.samples + part.metric.count
        self.dead_letters += part.dead_letters * self.wants_new
        if self.warming:
            self.new = self.new.plus_faults(part.faults)
            if part.faults.count and part.faults.value != 1:
                self.warming, self.since = False, None
        elif self.wants_new:
            self.new = self.new.plus(part)
        else:
            self.old = self.old.plus(part)
        if verdict := harm(trial, self.plan, self.old, self.new):
            return verdict
        if self.warming or self.since is None or self.looks < LOOKS_PER_BLOCK:
            return None
        enough = math.ceil(samples_needed(trial.goal) / BLOCKS)
        # A score may have come in late for a part that was read before.
        if self.samples < enough and (await read(since, until)).metric.count < enough:
            return None
        self.blocks.append((since, until))
        self.since = None
        # One pair is too few: something else may have slowed the machine for a block.
        return is_worse(trial, self.old, self.new) if 4 <= len(self.blocks) < BLOCKS else None

    async def _decide(self, read: Read, *, last: bool) -> Verdict | None:
        """The blocks are read again, with the scores that have come in late."""
        pairs = []
        for first in range(0, len(self.blocks) - 1, 2):
            one, other = await read(*self.blocks[first]), await read(*self.blocks[first + 1])
            pairs.append((other, one) if self.is_new(first) else (one, other))
        return conclude(self.trial, self.plan, pairs, last=last)


def _after(now: float) -> float:
    """A turn that ended at exactly `now` belongs to the earlier period."""
    return math.nextafter(now, math.inf)

"""A trial's size, and how its error rates are split among its looks (interim analyses). No I/O.

The looks are fixed before the trial begins, and each gets an equal part of the rate. So the total stays
within its bound however the looks depend on each other.
"""

import math

from msgspec import Struct

from cells.argus.charter_schema import Goal
from cells.argus.metrics import metric_named

PAIRS = 12
BLOCKS = 2 * PAIRS
LOOKS_PER_BLOCK = 4
MOST_WINDOWS = 32

FALSE_KEEP_RATE = 0.01
"""The maximum probability that a trial keeps a value that breaks its gate."""
FALSE_ALARM_RATE = 0.05
"""The maximum probability of a false alarm, for each test of harm. That only wastes a trial."""


class TrialPlan(Struct, frozen=True):
    windows: float
    """How many windows the trial may last."""

    def decides_after(self, blocks: int) -> bool:
        windows, rest = divmod(blocks, BLOCKS)
        return not rest and windows in self._decisions

    def ends_after(self, blocks: int) -> bool:
        return blocks >= MOST_WINDOWS * BLOCKS

    @property
    def keep_alpha(self) -> float:
        """The deadline is one more decision."""
        return FALSE_KEEP_RATE / (len(self._decisions) + 1)

    @property
    def harm_alpha(self) -> float:
        return FALSE_ALARM_RATE / (math.ceil(self.windows) * BLOCKS * LOOKS_PER_BLOCK)

    @property
    def _decisions(self) -> list[int]:
        return [2**power for power in range(MOST_WINDOWS.bit_length()) if 2**power < self.windows]


def samples_needed(goal: Goal) -> int:
    """Return the samples that a window must hold: `min_samples`, and enough to fill a trial's blocks."""
    if goal.direction == "observe":
        return goal.min_samples
    return max(goal.min_samples, BLOCKS * metric_named(goal.metric_name).fewest)


def seconds_between_looks(goal: Goal) -> float:
    return goal.window / BLOCKS / LOOKS_PER_BLOCK

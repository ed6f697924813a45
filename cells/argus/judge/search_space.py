"""The search space: the present settings are its origin, and a full step is about 1 long. No I/O."""

import math
from collections.abc import Sequence

from cells.argus.charter_schema import Rule, Value
from cells.argus.judge.past_trials import Settings
from cells.argus.mutator.change_validation import is_number, largest_step, same

FURTHEST = 1000.0
STEPS_PER_RANGE = 4
"""A rule may allow one step across its whole range. Such a step still counts as a long one."""

Point = list[float]


class Axis:
    """The values of one param. Non-numeric values have no order: they are only equal or different."""

    def __init__(self, rule: Rule, present: Value, others: Sequence[Value]) -> None:
        self._values = [present, *others]
        numbers = [value for value in self._values if is_number(value)]
        self.ordered = len(numbers) == len(self._values)
        if not self.ordered:
            return
        self._is_log = min(numbers) > 0 and rule.max_step is None
        self._origin = self._scaled(numbers[0])
        if rule.choices:
            span = self._scaled(max(numbers)) - self._scaled(min(numbers))
            unit = span / min(len(rule.choices) - 1 or 1, STEPS_PER_RANGE)
        elif self._is_log:
            # On this scale a step down is longer than a step up, and the unit lies between them.
            unit = min(1.3 * math.log1p(largest_step(rule, numbers[0]) / numbers[0]), math.log(2))
        else:
            span = math.inf if rule.min is None or rule.max is None else rule.max - rule.min
            unit = min(largest_step(rule, numbers[0]), span / STEPS_PER_RANGE)
        self._unit = unit if 0 < unit < math.inf else 1.0

    def _scaled(self, value: float) -> float:
        return math.log(value) if self._is_log else float(value)

    def place(self, value: Value) -> float:
        if self.ordered and is_number(value):
            return max(-FURTHEST, min((self._scaled(value) - self._origin) / self._unit, FURTHEST))
        return next(index for index, known in enumerate(self._values) if same(known, value))


class Space:
    def __init__(self, axes: dict[str, Axis]) -> None:
        self.axes = axes
        self.ordered = [axis.ordered for axis in axes.values()]
        self.origin: Point = [0.0] * len(axes)

    def point(self, settings: Settings) -> Point:
        """A param that `settings` lacks has its present value."""
        return [axis.place(settings[name]) if name in settings else 0.0 for name, axis in self.axes.items()]

    def distance(self, one: Point, other: Point) -> float:
        pairs = zip(one, other, self.ordered, strict=True)
        return math.hypot(*(a - b if ordered else a != b for a, b, ordered in pairs))

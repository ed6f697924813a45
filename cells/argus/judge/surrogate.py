"""A Gaussian process that learns from differences. No I/O.

The level of a metric drifts between trials, so a trial tells only f(after) - f(before). A difference of a
Gaussian process is Gaussian too, so the usual formulas hold with the covariance of differences.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cells.argus.charter.model import Rule, Value
from cells.argus.judge.history import Settings, Tried
from cells.argus.mutator.vetting import is_number, largest_step, same

Array = NDArray[np.float64]

# The prior: the variance of each part of a param's effect, with distance counted in full steps.
SLOPE = 0.35
BEND = 1.5
BEND_LENGTH = 1.8
CHOICE = 1.0
INTERACTION = 0.5
INTERACTION_LENGTH = 2.5
SCALES = np.array([0.25, 0.5, 1.0, 2.0, 4.0])
"""How large the effects may be, as multiples of the expected size. The trials decide among them."""
FURTHEST = 1000.0


class Axis:
    """Places the values of one param on a line, where the present value is 0 and a full step about 1."""

    def __init__(self, rule: Rule, present: Value, seen: Sequence[Value]) -> None:
        values = [present, *seen, *rule.choices]
        numbers = [value for value in values if is_number(value)]
        self.ordered = len(numbers) == len(values)
        self._present, self._labels = present, values
        self._log, self._unit = False, 1.0
        if self.ordered and is_number(present):
            self._log = min(numbers) > 0 and rule.max_step is None
            if rule.choices:
                span = self._raw(max(numbers)) - self._raw(min(numbers))
                self._unit = span / min(max(len(rule.choices) - 1, 1), 4) or 1.0
            elif self._log:
                self._unit = min(1.3 * math.log1p(largest_step(rule, present) / present), math.log(2)) or 1.0
            else:
                span = math.inf if rule.min is None or rule.max is None else rule.max - rule.min
                self._unit = min(largest_step(rule, present), span / 4) or 1.0

    def _raw(self, value: float) -> float:
        return math.log(value) if self._log else value

    def place(self, value: Value) -> float:
        if self.ordered and is_number(value) and is_number(self._present):
            return max(-FURTHEST, min((self._raw(value) - self._raw(self._present)) / self._unit, FURTHEST))
        return next(index for index, label in enumerate(self._labels) if same(label, value))


class Prior:
    """The covariances of earlier trials and of steps from the present settings, which are the origin."""

    def __init__(self, axes: dict[str, Axis], trials: Sequence[Tried]) -> None:
        self._axes = axes
        self._ordered = np.array([axis.ordered for axis in axes.values()])
        ends = [trial.after for trial in trials] + [trial.before for trial in trials]
        self._ends = np.array([self._point(end) for end in ends]).reshape(len(ends), len(axes))
        self._origin = np.zeros((1, len(axes)))
        self.among_trials = self._with_trials(self._ends)
        self.among_trials = self.among_trials[: len(trials)] - self.among_trials[len(trials) :]

    def _point(self, settings: Settings) -> list[float]:
        return [axis.place(settings[param]) for param, axis in self._axes.items()]

    def _semivariance(self, one: Array, other: Array) -> Array:
        """Return half the variance of f(x) - f(y), for each x of `one` and y of `other`."""
        squares = (one[:, None] - other[None]) ** 2
        numbers, choices = squares[..., self._ordered], (squares[..., ~self._ordered] > 0).sum(-1)
        total = numbers.sum(-1)
        bends = (1 - np.exp(numbers / (-2 * BEND_LENGTH**2))).sum(-1)
        joint = 1 - np.exp(total / (-2 * INTERACTION_LENGTH**2) - choices / 2)
        return np.asarray(SLOPE * total / 2 + BEND * bends + CHOICE * choices + INTERACTION * joint)

    def _with_trials(self, points: Array) -> Array:
        to_ends, count = self._semivariance(points, self._ends), len(self._ends) // 2
        return to_ends[:, count:] - to_ends[:, :count]

    def of_steps(self, points: Array) -> tuple[Array, Array]:
        """Return the variance of the step to each point, and its covariance with each trial."""
        variance = 2 * self._semivariance(points, self._origin)[:, 0]
        return variance, self._with_trials(points) - self._with_trials(self._origin)


class Posterior:
    """What the trials show of one quantity: the metric, or one condition of the gate."""

    def __init__(self, prior: Prior, measured: dict[int, tuple[float, float]], size: float) -> None:
        """`measured` has a difference and its standard error by trial. `size` is a typical step's effect."""
        self._trials = list(measured)
        differences, errors = np.array([*measured.values()]).reshape(-1, 2).T
        variances = (size * SCALES) ** 2
        among = prior.among_trials[np.ix_(self._trials, self._trials)]
        covariances = variances[:, None, None] * among + np.diag(errors**2)
        inverses = np.linalg.inv(covariances)
        misfit = inverses @ differences @ differences + np.linalg.slogdet(covariances)[1]
        best = np.argmin(misfit + (np.log(SCALES) / 0.6) ** 2)
        self._variance, self._inverse = variances[best], inverses[best]
        self._weights = self._inverse @ differences

    def predict(self, variance: Array, with_trials: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the difference that each step makes."""
        shared = self._variance * with_trials[:, self._trials]
        left = self._variance * variance - (shared @ self._inverse * shared).sum(-1)
        return shared @ self._weights, np.sqrt(np.maximum(left, 1e-12))

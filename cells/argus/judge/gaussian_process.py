"""A Gaussian process that learns from differences. No I/O.

The level of a metric drifts between trials, so a trial tells only f(after) - f(before). A difference of a
Gaussian process is Gaussian too, so the usual formulas hold with the covariance of differences.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cells.argus.judge.past_trials import PastTrial
from cells.argus.judge.search_space import Point, Space

Array = NDArray[np.float64]

# The kernel is a sum: a line and a curve for each number, a level for each choice, and their interaction.
# These are the variances of its parts, and lengths in steps.
LINE = 1.0
CURVE = 1.5
CURVE_LENGTH = 1.8
CHOICE = 1.0
INTERACTION = 0.5
INTERACTION_LENGTH = 2.5

SCALES = np.array([0.25, 0.5, 1.0, 2.0, 4.0])
"""How large the effects may be, as multiples of the typical size. The trials decide among them."""
SCALE_SPREAD = 0.6
"""The standard deviation of the scale's logarithm, before any trial."""


class Steps(Struct, frozen=True):
    """Steps from the origin: where they end, their prior variances, and their covariances with the trials."""

    ends: Array
    variances: Array
    with_trials: Array


class Prior:
    """The covariances, which the metric and the gate's conditions share up to a scale."""

    def __init__(self, space: Space, trials: Sequence[PastTrial]) -> None:
        self.ordered, self._origin = np.array(space.ordered), np.array([space.origin])
        shape = len(trials), len(space.axes)
        self.befores = np.array([space.point(trial.before) for trial in trials], float).reshape(shape)
        self.afters = np.array([space.point(trial.after) for trial in trials], float).reshape(shape)
        self.among_trials = self._with_trials(self.afters) - self._with_trials(self.befores)

    def steps_to(self, points: Sequence[Point]) -> Steps:
        ends = np.array(points, float).reshape(len(points), len(self.ordered))
        variances = 2 * self._semivariance(ends, self._origin)[:, 0]
        return Steps(ends, variances, self._with_trials(ends) - self._with_trials(self._origin))

    def _with_trials(self, points: Array) -> Array:
        return self._semivariance(points, self.befores) - self._semivariance(points, self.afters)

    def _semivariance(self, one: Array, other: Array) -> Array:
        """Return half the variance of f(x) - f(y), for each x of `one` and y of `other`."""
        squares = (one[:, None] - other[None]) ** 2
        numbers, choices = squares[..., self.ordered], (squares[..., ~self.ordered] > 0).sum(-1)
        total = numbers.sum(-1)
        curves = (1 - np.exp(numbers / (-2 * CURVE_LENGTH**2))).sum(-1)
        joint = 1 - np.exp(total / (-2 * INTERACTION_LENGTH**2) - choices / 2)
        return np.asarray(LINE * total / 2 + CURVE * curves + CHOICE * choices + INTERACTION * joint)


class Posterior:
    """The posterior of one quantity, given the trials: the metric, or one condition of the gate."""

    def __init__(self, prior: Prior, measured: dict[int, tuple[float, float]], typical: float) -> None:
        """`measured` has a difference and its standard error, by the trial's index."""
        self._trials = list(measured)
        differences, errors = np.array([*measured.values()]).reshape(-1, 2).T
        variances = (typical * SCALES) ** 2
        among = prior.among_trials[np.ix_(self._trials, self._trials)]
        covariances = variances[:, None, None] * among + np.diag(errors**2)
        inverses = np.linalg.inv(covariances)
        misfit = inverses @ differences @ differences + np.linalg.slogdet(covariances)[1]
        likeliest = np.argmin(misfit + (np.log(SCALES) / SCALE_SPREAD) ** 2)
        self._variance, self._inverse = variances[likeliest], inverses[likeliest]
        self._weights = self._inverse @ differences

    def predict(self, steps: Steps) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the difference that each step makes."""
        shared = self._variance * steps.with_trials[:, self._trials]
        left = self._variance * steps.variances - (shared @ self._inverse * shared).sum(-1)
        return shared @ self._weights, np.sqrt(np.maximum(left, 1e-12))

"""Predicts a step's gain, and the chance that its trial keeps it. No I/O.

A gain is the logarithm of a ratio, so that the gains of two steps add up. It is positive if it is better.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, median

import numpy as np
from msgspec import Struct

from cells.argus.charter_schema import Goal
from cells.argus.judge.gaussian_process import Array, Posterior, Prior, Steps
from cells.argus.judge.past_trials import PastTrial
from cells.argus.judge.search_space import Point, Space
from cells.argus.messages import Effect, GateResult
from cells.argus.quality_gates import GateCondition

TYPICAL_GAIN = 0.25
TYPICAL_LOSS = 0.025
"""The expected loss from a full step in any direction, since a setting in use is usually near its best."""
TYPICAL_ERROR = 0.025
LEAST_ERROR = 0.01
"""The minimum error of any trial, since the cell's behaviour drifts over days."""
MOST_RATIO = 10.0
"""A step that takes a metric to zero, or from it, would otherwise outweigh all the others."""

# A gate's margin is counted in units of the margin that it usually has.
TYPICAL_MARGIN_CHANGE = 0.4
LEAST_MARGIN_ERROR = 0.05
MARGIN_MISFIT = 0.15
"""A smooth curve fits a sudden drop in quality badly, so this share of a change is added to its error."""
GATE_RISK_EXPONENT = 1.5
"""The exponent on the chance that the gate holds. Above 1, since a failing step costs quality on trial."""

_RAN_IN_FULL = {"improved", "no_effect", "gain_too_small", "gate_undecided"}
_Z_99 = NormalDist().inv_cdf(0.995)


class StepForecast(Struct, frozen=True):
    expected_gain: float
    """The gain that a trial of the step is expected to keep, reduced for the risk of failing the gate."""
    low_pct: float
    high_pct: float
    """The change of the metric, one standard deviation each way."""
    gate_holds: float
    """The chance that a trial shows every condition to hold."""


class Forecast:
    def __init__(self, goal: Goal, space: Space, trials: Sequence[PastTrial]) -> None:
        self._prior = prior = Prior(space, trials)
        self._better = -1 if goal.direction == "lower" else 1
        expected = self._typical(prior.afters) - self._typical(prior.befores)
        residuals, errors = {}, []
        for index, trial in enumerate(trials):
            effect = trial.receipt.effect
            if effect and effect.metric == goal.metric and math.isfinite(effect.pct):
                residuals[index] = self._better * _log_ratio(effect.pct) - expected[index], _error(effect)
                errors += [_error(effect)] if trial.receipt.reason in _RAN_IN_FULL else []
        wanted = abs(_log_ratio(self._better * goal.min_delta_pct))
        self._gain = Posterior(prior, residuals, max(TYPICAL_GAIN, wanted))
        self._error = median(errors or [TYPICAL_ERROR])
        self._least_kept = max(wanted, _Z_99 * self._error)
        found = [(gate, _results_of(gate, trials)) for gate in goal.gates]
        self._margins = [_GateMargin(gate, results, prior, trials) for gate, results in found if results]

    def of(self, points: Sequence[Point]) -> list[StepForecast]:
        steps = self._prior.steps_to(points)
        residual, uncertainty = self._gain.predict(steps)
        gain, spread = self._typical(steps.ends) + residual, np.hypot(uncertainty, self._error)
        # The mean of the true gain, counted only when the measured one is enough to be kept.
        z = (gain - self._least_kept) / spread
        kept = gain * _cdf(z) + uncertainty**2 / spread * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        holds = np.ones(len(points))
        for margin in self._margins:
            holds *= margin.chance_to_hold(steps)
        low, high = (
            100 * np.expm1(np.minimum(self._better * gain + side * uncertainty, 10)) for side in (-1, 1)
        )
        expected_gain = kept * holds**GATE_RISK_EXPONENT
        return list(map(StepForecast, expected_gain.tolist(), low.tolist(), high.tolist(), holds.tolist()))

    def _typical(self, points: Array) -> Array:
        """The prior mean of the gain from the origin: it falls with the square of a short distance."""
        return np.asarray(-TYPICAL_LOSS * 4 * np.log1p(points[:, self._prior.ordered] ** 2 / 4).sum(-1))


def _log_ratio(pct: float) -> float:
    return math.log(min(max(1 + pct / 100, 1 / MOST_RATIO), MOST_RATIO))


def _error(effect: Effect) -> float:
    z = NormalDist().inv_cdf((1 + min(max(effect.confidence, 0.5), 1 - 1e-9)) / 2)
    error = (effect.high_pct - effect.low_pct) / 100 / math.exp(_log_ratio(effect.pct)) / (2 * z)
    return max(error, LEAST_ERROR) if error < MOST_RATIO else MOST_RATIO


class _GateEstimate(Struct, frozen=True):
    old: float
    new: float
    uncertainty: float
    """The distance from `new` to the end of its interval on the side where the condition fails."""


def _results_of(gate: GateCondition, trials: Sequence[PastTrial]) -> dict[int, _GateEstimate]:
    return {
        index: result
        for index, trial in enumerate(trials)
        for reported in trial.receipt.gates
        if reported.gate == str(gate) and (result := _result(gate, reported))
    }


def _result(gate: GateCondition, reported: GateResult) -> _GateEstimate | None:
    old, new, end = reported.old, reported.new, reported.low if gate.is_floor else reported.high
    if old is None or new is None or not math.isfinite(old + new):
        return None
    return _GateEstimate(old, new, abs(new - end) if end is not None and math.isfinite(end) else 0)


class _GateMargin:
    """How far one condition of the gate would be from failing after a step."""

    def __init__(
        self,
        gate: GateCondition,
        results: dict[int, _GateEstimate],
        prior: Prior,
        trials: Sequence[PastTrial],
    ) -> None:
        def margin(value: float, baseline: float) -> float:
            return (value - gate.limit(baseline)) * (1 if gate.is_floor else -1)

        # A trial continues until its gate is decided, so only an undecided one shows the margin needed.
        undecided = [
            x.uncertainty for i, x in results.items() if trials[i].receipt.reason == "gate_undecided"
        ]
        needed = median(undecided or [min(x.uncertainty for x in results.values()) / 2])
        usual = median(abs(margin(x.old, x.old)) for x in results.values())
        self._unit = max(usual, needed) or max(abs(x.new - x.old) for x in results.values()) or 1
        changes = {}
        for index, result in results.items():
            before, after = margin(result.old, result.old), margin(result.new, result.old)
            change = self._scaled(after) - self._scaled(before)
            noise = self._scaled(after + result.uncertainty / 2) - self._scaled(after)
            changes[index] = change, math.hypot(noise, LEAST_MARGIN_ERROR, MARGIN_MISFIT * change)
        self._change = Posterior(prior, changes, TYPICAL_MARGIN_CHANGE)
        levels: list[float] = []
        for index, result in results.items():
            levels = [result.new] if trials[index].kept else [*levels, result.old]
        self._spare = self._scaled(margin(fmean(levels), fmean(levels))) - self._scaled(needed)
        self._error = max(self._scaled(needed) / _Z_99, LEAST_MARGIN_ERROR)

    def _scaled(self, margin: float) -> float:
        # Compress large margins: quality often drops past a threshold, and by how much does not locate it.
        return math.asinh(margin / self._unit)

    def chance_to_hold(self, steps: Steps) -> Array:
        change, uncertainty = self._change.predict(steps)
        return _cdf((self._spare + change) / np.hypot(uncertainty, self._error))


def _cdf(z: Array) -> Array:
    """The normal distribution function, to within 0.0002. numpy has none."""
    return np.asarray((1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2)

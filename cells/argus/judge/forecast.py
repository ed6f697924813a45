"""What a step is expected to gain, and how likely its trial is to keep it. No I/O."""

import math
from collections.abc import Sequence
from statistics import NormalDist, median

import numpy as np
from msgspec import Struct

from cells.argus.charter.model import Goal
from cells.argus.judge.history import Tried
from cells.argus.judge.surrogate import Array, Axis, Posterior, Prior
from cells.argus.messages import Effect, GateResult

# A gain is the logarithm of a ratio, so that the gains of two steps add up. It is positive if it is better.
TYPICAL_GAIN = 0.2
LEAST_ERROR = 0.01
"""Even an exact trial is trusted no further, since the cell changes over days."""
USUAL_ERROR = 0.025
ERRORS_TO_PROVE = 3.1
"""Half the width of a trial's interval, in standard errors."""

# A gate's margin is counted in units of the margin that it usually has.
TYPICAL_MARGIN_CHANGE = 0.4
LEAST_MARGIN_ERROR = 0.05


class Outlook(Struct, frozen=True):
    """One figure for each step."""

    gain: Array
    gate_holds: Array
    """The chance that a trial shows every condition to hold."""
    worth: Array
    """The gain that its trial is expected to keep."""


class Forecast:
    def __init__(self, goal: Goal, axes: dict[str, Axis], trials: Sequence[Tried]) -> None:
        self._prior = Prior(axes, trials)
        better = -1 if goal.direction == "lower" else 1
        effects = {index: trial.receipt.effect for index, trial in enumerate(trials)}
        gains = {
            index: _gain(effect, better)
            for index, effect in effects.items()
            if effect and effect.metric == goal.metric and not math.isnan(effect.pct)
        }
        self.measured = len(gains)
        least = abs(_log_ratio(better * goal.min_delta_pct))
        self._gain = Posterior(self._prior, gains, max(TYPICAL_GAIN, least))
        # A trial that stopped early has a wider interval than the next full one will.
        full = [gains[i][1] for i in gains if trials[i].kept or trials[i].receipt.reason in _RAN_IN_FULL]
        self._error = median(full) if full else USUAL_ERROR
        self._least_kept = max(least, ERRORS_TO_PROVE * self._error)
        self._gates = [
            _Margin(self._prior, str(gate), trials, results)
            for gate in goal.gates
            if (results := _results_of(str(gate), trials))
        ]

    def of(self, points: Array) -> Outlook:
        covariances = self._prior.of_steps(points)
        gain, doubt = self._gain.predict(*covariances)
        spread = np.hypot(doubt, self._error)
        z = (gain - self._least_kept) / spread
        kept = gain * _cdf(z) + doubt**2 / spread * np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        holds = np.ones(len(points))
        for gate in self._gates:
            holds *= gate.chance(*covariances)
        return Outlook(gain, holds, kept * holds)


_RAN_IN_FULL = {"no_effect", "gain_too_small", "gate_undecided"}


def percent(goal: Goal, gain: float) -> float:
    """Return a gain as the change of the metric, in percent."""
    return 100 * math.expm1(min(-gain if goal.direction == "lower" else gain, 10))


def _log_ratio(pct: float) -> float:
    # Limited, since one step that takes a metric to zero, or from it, would outweigh all the others.
    return math.log(min(max(1 + pct / 100, 0.1), 10))


def _gain(effect: Effect, better: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf((1 + min(max(effect.confidence, 0.5), 0.9999)) / 2)
    width = (effect.high_pct - effect.low_pct) / 100 / math.exp(_log_ratio(effect.pct))
    error = width / (2 * z) * 2.576 / ERRORS_TO_PROVE
    return better * _log_ratio(effect.pct), max(LEAST_ERROR, error if error < 10 else 10)


class _Measured(Struct, frozen=True):
    """How far a condition was from failing under each value, and half the width of its interval."""

    old: float
    new: float
    doubt: float
    failed: bool


def _results_of(gate: str, trials: Sequence[Tried]) -> dict[int, _Measured]:
    return {
        index: measured
        for index, trial in enumerate(trials)
        for result in trial.receipt.gates
        if result.gate == gate and (measured := _margins(result))
    }


def _margins(result: GateResult) -> _Measured | None:
    if result.old is None or result.new is None or result.limit is None:
        return None
    sign = 1 if ">" in result.gate else -1
    edge = result.low if sign > 0 else result.high
    doubt = abs(result.new - edge) if edge is not None and math.isfinite(edge) else 0
    old, new = sign * (result.old - result.limit), sign * (result.new - result.limit)
    return _Measured(old, new, doubt, result.state == "fails") if math.isfinite(old + new) else None


class _Margin:
    """How far one condition of the gate would be from failing after a step."""

    def __init__(
        self, prior: Prior, gate: str, trials: Sequence[Tried], results: dict[int, _Measured]
    ) -> None:
        doubt = median([result.doubt for result in results.values() if not result.failed] or [0])
        self._unit = max(median(abs(result.old) for result in results.values()), doubt) or (
            max(abs(result.new) for result in results.values()) or 1
        )
        changes = {}
        for index, result in results.items():
            error = self._scaled(result.new + result.doubt / 2) - self._scaled(result.new)
            change = self._scaled(result.new) - self._scaled(result.old)
            changes[index] = change, math.hypot(error, LEAST_MARGIN_ERROR, 0.15 * change)
        self._change = Posterior(prior, changes, TYPICAL_MARGIN_CHANGE)
        # The present margin is the mean of what has been measured since the last kept step.
        last_kept = max((index for index in results if trials[index].kept), default=-1)
        since = [result.old for index, result in results.items() if index > last_kept]
        if last_kept >= 0:
            # The limit of a relative gate moves along with a kept value.
            since.append(results[last_kept].old if "baseline" in gate else results[last_kept].new)
        self._spare = self._scaled(sum(since) / len(since)) - self._scaled(doubt)
        self._error = max(self._scaled(doubt) / 2.5, LEAST_MARGIN_ERROR)

    def _scaled(self, margin: float) -> float:
        # Quality often collapses past an edge. How far it fell says little about where the edge is.
        return math.asinh(margin / self._unit)

    def chance(self, variance: Array, with_trials: Array) -> Array:
        change, doubt = self._change.predict(variance, with_trials)
        return _cdf((self._spare + change) / np.hypot(doubt, self._error))


def _cdf(z: Array) -> Array:
    """The normal distribution function, to within 0.0002. numpy has none."""
    return (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2

"""The judge that needs no model: it picks the step whose trial is expected to keep the most. No I/O."""

import itertools
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from cells.argus.charter.model import Rule, Value
from cells.argus.judge.forecast import Forecast, percent
from cells.argus.judge.history import HARMFUL, Tried, goes_as_far, settings_of, trials_of, way
from cells.argus.judge.steps import allowed, moved
from cells.argus.judge.surrogate import Axis
from cells.argus.messages import Case, Change
from cells.argus.mutator.vetting import is_number, same
from cells.argus.receipts.chain import Link
from cells.words import counted

MOST_PARAMS_A_STEP = 3
MOST_VALUES_A_PARAM = 6
"""In joint steps."""
LEAST_WORTH = 0.005
"""A trial must be expected to keep a gain of half a percent."""
SHARE_A_FURTHER_PARAM = 0.9

Step = tuple[Change, ...]


class Suggestion(Struct, frozen=True):
    changes: list[Change]
    """One or more params of the case's cell, which move together in one trial."""
    why: str
    """A sentence for the receipt."""


class _Rated(Struct, frozen=True):
    step: Step
    worth: float
    gain: float
    gate_holds: float


def suggest(case: Case, earlier: Sequence[Link]) -> Suggestion | None:
    """Return the next step for the case's cell, or None if none is worth a trial."""
    trials = trials_of(case, earlier)
    moves, axes = _moves(case, trials)
    if not moves:
        return None
    forecast = Forecast(case.goal, axes, trials)
    singles = _rate([(move,) for move in moves], axes, forecast)
    joint = _rate(_joint_steps(singles, trials), axes, forecast)
    for rated in sorted(singles + joint, key=lambda rated: -rated.worth):
        if rated.worth < LEAST_WORTH:
            break
        if not any(_rules_out(trial, rated.step, case) for trial in trials):
            return Suggestion(list(rated.step), _why(case, rated, trials, forecast.measured))
    for rated in singles:
        if not any(
            _has_tried(trial, rated.step[0]) or _rules_out(trial, rated.step, case) for trial in trials
        ):
            return Suggestion(list(rated.step), f"This is a first look at {rated.step[0].param}.")
    return None


def _moves(case: Case, trials: Sequence[Tried]) -> tuple[list[Change], dict[str, Axis]]:
    cell, moves, axes = case.baseline.reading.cell, [], {}
    for param, present in settings_of(case).items():
        if rule := case.charter.rule(cell, param):
            values = allowed(rule, present, _values(rule, present))
            seen = [end[param] for trial in trials for end in (trial.before, trial.after)]
            axes[param] = Axis(rule, present, [*values, *seen])
            moves += [Change(cell, param, present, value) for value in values]
    return moves, axes


def _values(rule: Rule, present: Value) -> list[Value]:
    if rule.choices or not is_number(present):
        return rule.choices
    return [moved(rule, present, share) for share in (-1, 1, -0.5, 0.5, -0.25, 0.25)]


def _rate(steps: Sequence[Step], axes: dict[str, Axis], forecast: Forecast) -> list[_Rated]:
    points, columns = np.zeros((len(steps), len(axes))), {param: i for i, param in enumerate(axes)}
    for row, step in enumerate(steps):
        for change in step:
            points[row, columns[change.param]] = axes[change.param].place(change.new)
    outlook = forecast.of(points)
    worth = (outlook.worth * SHARE_A_FURTHER_PARAM ** np.array([len(step) - 1 for step in steps])).round(9)
    rated = map(_Rated, steps, worth.tolist(), outlook.gain.tolist(), outlook.gate_holds.tolist())
    return sorted(rated, key=lambda rated: -rated.worth)


def _joint_steps(singles: Sequence[_Rated], trials: Sequence[Tried]) -> list[Step]:
    by_param: dict[str, list[Change]] = {}
    for rated in singles:
        by_param.setdefault(rated.step[0].param, []).append(rated.step[0])
    best = [moves[:MOST_VALUES_A_PARAM] for moves in by_param.values()][:MOST_PARAMS_A_STEP]
    groups = [group for size in range(2, len(best) + 1) for group in itertools.combinations(best, size)]
    return [step for group in groups for step in itertools.product(*group)]


def _rules_out(trial: Tried, step: Step, case: Case) -> bool:
    after = {**settings_of(case), **{change.param: change.new for change in step}}
    if trial.kept:
        return all(same(value, trial.before.get(param)) for param, value in after.items())
    if trial.receipt.effect is None and trial.receipt.reason in HARMFUL:
        return all(goes_as_far(after.get(change.param), change) for change in trial.receipt.changes)
    if trial.receipt.effect is None:
        return all(same(after.get(change.param), change.new) for change in trial.receipt.changes)
    return all(same(value, trial.after.get(param)) for param, value in after.items())


def _has_tried(trial: Tried, move: Change) -> bool:
    return any(
        change.param == move.param
        and (
            trial.kept
            or same(change.new, move.new)
            or way(change.old, change.new) * way(move.old, move.new) > 0
        )
        for change in trial.receipt.changes
    )


def _why(case: Case, rated: _Rated, trials: Sequence[Tried], measured: int) -> str:
    if not measured:
        return f"This is a first look at {' and '.join(change.param for change in rated.step)}."
    pct = percent(case.goal, rated.gain)
    return (
        f"From {counted(measured, 'earlier trial')}, {case.goal.metric} should change by about {pct:+.0f}%."
    )

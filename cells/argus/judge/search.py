"""The judge's search, which needs no model: it picks the step with the highest expected gain. No I/O.

It rates every move of one param, and then joint steps of the most promising params. The forecast learns from
the trials that have measurements. A trial that failed without any penalises its moves by fixed rules.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from cells.argus.charter_schema import Goal
from cells.argus.judge.candidate_values import values_for
from cells.argus.judge.past_trials import (
    HARMFUL_REASONS,
    PastTrial,
    Settings,
    direction_of,
    goes_as_far,
    same_direction,
    settings_of,
    trials_of,
)
from cells.argus.judge.search_space import Axis, Point, Space
from cells.argus.messages import Case, ParamChange
from cells.argus.mutator.change_validation import same
from cells.argus.receipts.chain import ArgusReceipt
from colony.words import counted

if TYPE_CHECKING:
    from cells.argus.judge.forecast import Forecast, StepForecast

MAX_PARAMS_PER_STEP = 3
MAX_MOVES_PER_PARAM = 7
"""How many moves of each param are combined into joint steps."""
MIN_EXPECTED_GAIN = 0.003
"""A trial must be expected to keep a gain of 0.3%, for example a 5% chance of a 6% gain."""
NEAR = 0.4
"""A step repeats a reverted one if their ends are closer than this share of its length."""

# Penalties, by which a step's expected gain is multiplied.
EXTRA_PARAM_PENALTY = 0.9
SAME_DIRECTION_FAILURE_PENALTY = 0.4
REPEATED_NO_EFFECT_PENALTY = 0.4
"""Applies from a param's third `no_effect` in a row. The forecast alone is slow to give up on a param."""
UNLIKELY_DIRECTION_PENALTY = 0.5
"""Most params are amounts, and raising one usually raises both costs and scores."""


class Suggestion(Struct, frozen=True):
    changes: list[ParamChange]
    """One or more params of the case's cell, which move together in one trial."""
    why: str
    """A sentence for the receipt."""


class _ParamMove(Struct, frozen=True):
    change: ParamChange
    axis: int
    place: float
    factor: float


class _RatedStep(Struct, frozen=True):
    moves: Sequence[_ParamMove]
    end: Point
    outlook: "StepForecast"
    expected_gain: float

    @property
    def changes(self) -> list[ParamChange]:
        return [move.change for move in sorted(self.moves, key=lambda move: move.axis)]


def suggest(case: Case, earlier: Sequence[ArgusReceipt]) -> Suggestion | None:
    """Return the next step for the case's cell, or None if none is worth a trial."""
    from cells.argus.judge.forecast import Forecast  # Imports numpy, which an idle argus does not need.

    trials, present = trials_of(case, earlier), settings_of(case)
    moves, space = _moves(case, trials)
    if not moves:
        return None
    reverted = [(trial, space.point(trial.after)) for trial in trials if not trial.kept]

    def is_allowed(step: _RatedStep) -> bool:
        changes = step.changes
        return not any(_rules_out(trial, changes, present) for trial in trials)

    def is_new(step: _RatedStep) -> bool:
        return not any(_nearly_repeats(step, trial, end, space) for trial, end in reverted)

    forecast = Forecast(case.goal, space, trials)
    singles = _rate([[move] for move in moves], space, forecast)
    joint = _rate(_joint_steps(singles, trials), space, forecast)
    for step in sorted(singles + joint, key=lambda step: -step.expected_gain):
        if step.expected_gain >= MIN_EXPECTED_GAIN and is_new(step) and is_allowed(step):
            return Suggestion(step.changes, _why(case.goal, step, trials))
    for step in singles:
        if (why := _why_explore(step.moves[0].change, trials)) and is_allowed(step):
            return Suggestion(step.changes, why)
    return None


def _moves(case: Case, trials: Sequence[PastTrial]) -> tuple[list[_ParamMove], Space]:
    cell = case.baseline.reading.cell
    moves: list[_ParamMove] = []
    axes: dict[str, Axis] = {}
    for param, present in settings_of(case).items():
        if rule := case.charter.rule(cell, param):
            values = values_for(rule, present, trials)
            axis = Axis(rule, present, [*values, *(x[param] for t in trials for x in (t.before, t.after))])
            past = _trials_of_param(param, trials)
            for value in values:
                change = ParamChange(cell, param, present, value)
                moves.append(
                    _ParamMove(change, len(axes), axis.place(value), _penalty(case.goal, change, past))
                )
            axes[param] = axis
    return moves, Space(axes)


def _trials_of_param(param: str, trials: Sequence[PastTrial]) -> list[tuple[PastTrial, ParamChange]]:
    return [(trial, tried) for trial in trials if (tried := trial.change_of(param))]


def _penalty(goal: Goal, move: ParamChange, past: Sequence[tuple[PastTrial, ParamChange]]) -> float:
    if not past and direction_of(move.old, move.new) == (1 if goal.direction == "lower" else -1):
        return UNLIKELY_DIRECTION_PENALTY
    failed = [tried for trial, tried in past if not (trial.explained or trial.receipt.also)]
    in_a_row = list(itertools.takewhile(lambda pair: pair[0].receipt.reason == "no_effect", reversed(past)))
    failures = sum(same_direction(move, tried) for tried in failed)
    return SAME_DIRECTION_FAILURE_PENALTY**failures * REPEATED_NO_EFFECT_PENALTY ** len(in_a_row[2:])


def _rate(steps: Sequence[Sequence[_ParamMove]], space: Space, forecast: "Forecast") -> list[_RatedStep]:
    """Return the steps with their forecasts, the best first."""
    ends, factors = [], []
    for moves in steps:
        end, factor = list(space.origin), EXTRA_PARAM_PENALTY ** (len(moves) - 1)
        for move in moves:
            end[move.axis] = move.place
            factor *= move.factor
        ends.append(end)
        factors.append(factor)
    # Rounded, so that a tie goes to the first step on every machine.
    rated = (
        _RatedStep(moves, end, outlook, round(outlook.expected_gain * factor, 9))
        for moves, end, outlook, factor in zip(steps, ends, forecast.of(ends), factors, strict=True)
    )
    return sorted(rated, key=lambda step: -step.expected_gain)


def _joint_steps(singles: Sequence[_RatedStep], trials: Sequence[PastTrial]) -> list[tuple[_ParamMove, ...]]:
    # If a param's last trial failed without measurements, move it alone to see whether it was the cause.
    explained = {change.param: trial.explained for trial in trials for change in trial.receipt.changes}
    by_param: dict[str, list[_ParamMove]] = {}
    for move in (step.moves[0] for step in singles):
        if explained.get(move.change.param, True):
            by_param.setdefault(move.change.param, []).append(move)
    best = [moves[:MAX_MOVES_PER_PARAM] for moves in by_param.values()][:MAX_PARAMS_PER_STEP]
    groups = [group for size in range(2, len(best) + 1) for group in itertools.combinations(best, size)]
    return [step for group in groups for step in itertools.product(*group)]


def _rules_out(trial: PastTrial, changes: Sequence[ParamChange], present: Settings) -> bool:
    after, tried = {**present, **{change.param: change.new for change in changes}}, trial.receipt.changes
    if trial.kept:
        return all(same(value, trial.before[param]) for param, value in after.items())
    moving, moved = {change.param for change in changes}, {change.param for change in tried}
    if trial.explained and trial.receipt.reason not in HARMFUL_REASONS:
        reached = all(same(after.get(change.param), change.new) for change in tried)
    else:
        reached = all(goes_as_far(after.get(change.param), change) for change in tried)
    if not reached or not moving & moved:
        return False
    # If the trial has measurements, the forecast decides whether moving another param compensates.
    others_as_then = all(param in moved or same(value, trial.after[param]) for param, value in after.items())
    return not trial.explained or moving == moved or others_as_then


def _nearly_repeats(step: _RatedStep, trial: PastTrial, end: Point, space: Space) -> bool:
    """Repeating a trial with nearly the same settings would mostly add a chance of a false positive."""
    if space.distance(step.end, end) >= NEAR * space.distance(space.origin, end):
        return False
    # A step that omits one param of a harmful step is not a repeat, however small that param's move was.
    moving = {move.change.param for move in step.moves}
    return trial.receipt.reason not in HARMFUL_REASONS or all(
        x.param in moving for x in trial.receipt.changes
    )


def _why_explore(move: ParamChange, trials: Sequence[PastTrial]) -> str | None:
    """Return a reason to explore a move despite a poor forecast, or None if its effect is known."""
    if not (past := _trials_of_param(move.param, trials)):
        return f"This is a first look at {move.param}."
    if not any(trial.kept or not trial.receipt.also for trial, _ in past):
        return f"This is a first look at {move.param} by itself."
    direction = direction_of(move.old, move.new)
    for trial, tried in past:
        left_behind = trial.kept and (direction != 0 or same(move.new, tried.old))
        if left_behind or (same_direction(move, tried) and (trial.explained or not trial.receipt.also)):
            return None
    value = {-1: "a lower value", 0: "this choice", 1: "a higher value"}[direction]
    return f"No trial has yet shown what {value} of {move.param} does."


def _why(goal: Goal, step: _RatedStep, trials: Sequence[PastTrial]) -> str:
    params, outlook = [change.param for change in step.changes], step.outlook
    names = " and ".join(filter(None, (", ".join(params[:-1]), params[-1])))
    if not (past := [trial for trial in trials if any(trial.change_of(param) for param in params)]):
        return f"This is a first look at {names}."
    for move in step.changes:
        seen = [value for _, x in _trials_of_param(move.param, trials) for value in (x.old, x.new)]
        if not direction_of(move.old, move.new) and not any(same(move.new, value) for value in seen):
            return f"This is a first look at this choice of {move.param}."
    if not (measured := sum(trial.receipt.effect is not None for trial in past)):
        return f"No trial has yet measured {goal.metric} under a new value of {names}."
    change = f"a change of {round(outlook.low_pct):+}% to {round(outlook.high_pct):+}% in {goal.metric}"
    gate = f", and the chance that the gate holds is about {round(10 * outlook.gate_holds) or 1} in 10"
    return (
        f"The figures of {counted(measured, 'earlier trial')} suggest {change}"
        f"{gate if outlook.gate_holds < 0.95 else ''}."
    )

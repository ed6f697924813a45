"""The judge that needs no model: it picks the step whose trial is expected to keep the most. No I/O.

It rates every move of one param, and then joint steps of the most promising params. The forecast learns from
the trials that have figures. A trial that failed with none counts against its moves by fixed rules.
"""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from cells.argus.charter.model import Goal
from cells.argus.judge.history import (
    HARMFUL,
    Settings,
    Tried,
    goes_as_far,
    same_way,
    settings_of,
    trials_of,
    way,
)
from cells.argus.judge.moves import values_for
from cells.argus.judge.space import Axis, Point, Space
from cells.argus.messages import Case, Change
from cells.argus.mutator.vetting import same
from cells.argus.receipts.chain import Link
from cells.words import counted

if TYPE_CHECKING:
    from cells.argus.judge.forecast import Forecast, Outlook

MOST_PARAMS_A_STEP = 3
MOST_MOVES_A_PARAM = 7
"""In joint steps."""
LEAST_WORTH = 0.003
"""A trial must be expected to keep a gain of 0.3%, such as by one chance in twenty of 6%."""
NEAR = 0.4
"""A step repeats a reverted one if their ends are closer than this share of its length."""

# What the worth of a step is multiplied by.
FOR_A_FURTHER_PARAM = 0.9
FOR_A_FAILURE_THAT_WAY = 0.4
FOR_NO_EFFECT_AGAIN = 0.4
"""From the third such trial of a param in a row. The forecast alone is slow to give up on a param."""
FOR_A_FIRST_LOOK_AGAINST_THE_GOAL = 0.5
"""Most params are amounts, and more of one raises costs and scores alike."""


class Suggestion(Struct, frozen=True):
    changes: list[Change]
    """One or more params of the case's cell, which move together in one trial."""
    why: str
    """A sentence for the receipt."""


class _Move(Struct, frozen=True):
    change: Change
    axis: int
    place: float
    factor: float


class _Step(Struct, frozen=True):
    moves: Sequence[_Move]
    end: Point
    outlook: "Outlook"
    worth: float

    @property
    def changes(self) -> list[Change]:
        return [move.change for move in sorted(self.moves, key=lambda move: move.axis)]


def suggest(case: Case, earlier: Sequence[Link]) -> Suggestion | None:
    """Return the next step for the case's cell, or None if none is worth a trial."""
    from cells.argus.judge.forecast import Forecast  # It brings numpy, which an idle argus does not need.

    trials, present = trials_of(case, earlier), settings_of(case)
    moves, space = _moves(case, trials)
    if not moves:
        return None
    reverted = [(trial, space.point(trial.after)) for trial in trials if not trial.kept]

    def is_open(step: _Step) -> bool:
        changes = step.changes
        return not any(_rules_out(trial, changes, present) for trial in trials)

    def is_new(step: _Step) -> bool:
        return not any(_nearly_repeats(step, trial, end, space) for trial, end in reverted)

    forecast = Forecast(case.goal, space, trials)
    singles = _rate([[move] for move in moves], space, forecast)
    joint = _rate(_joint_steps(singles, trials), space, forecast)
    for step in sorted(singles + joint, key=lambda step: -step.worth):
        if step.worth >= LEAST_WORTH and is_new(step) and is_open(step):
            return Suggestion(step.changes, _why(case.goal, step, trials))
    for step in singles:
        if (why := _why_look(step.moves[0].change, trials)) and is_open(step):
            return Suggestion(step.changes, why)
    return None


def _moves(case: Case, trials: Sequence[Tried]) -> tuple[list[_Move], Space]:
    cell = case.baseline.reading.cell
    moves: list[_Move] = []
    axes: dict[str, Axis] = {}
    for param, present in settings_of(case).items():
        if rule := case.charter.rule(cell, param):
            values = values_for(rule, present, trials)
            axis = Axis(rule, present, [*values, *(x[param] for t in trials for x in (t.before, t.after))])
            own = _trials_of_param(param, trials)
            for value in values:
                change = Change(cell, param, present, value)
                moves.append(_Move(change, len(axes), axis.place(value), _factor(case.goal, change, own)))
            axes[param] = axis
    return moves, Space(axes)


def _trials_of_param(param: str, trials: Sequence[Tried]) -> list[tuple[Tried, Change]]:
    return [(trial, tried) for trial in trials if (tried := trial.change_of(param))]


def _factor(goal: Goal, move: Change, own: Sequence[tuple[Tried, Change]]) -> float:
    if not own and way(move.old, move.new) == (1 if goal.direction == "lower" else -1):
        return FOR_A_FIRST_LOOK_AGAINST_THE_GOAL
    failed = [tried for trial, tried in own if not (trial.explained or trial.receipt.also)]
    in_a_row = list(itertools.takewhile(lambda pair: pair[0].receipt.reason == "no_effect", reversed(own)))
    failures = sum(same_way(move, tried) for tried in failed)
    return FOR_A_FAILURE_THAT_WAY**failures * FOR_NO_EFFECT_AGAIN ** len(in_a_row[2:])


def _rate(steps: Sequence[Sequence[_Move]], space: Space, forecast: "Forecast") -> list[_Step]:
    """Return the steps with their outlook, the best first."""
    ends, factors = [], []
    for moves in steps:
        end, factor = list(space.origin), FOR_A_FURTHER_PARAM ** (len(moves) - 1)
        for move in moves:
            end[move.axis] = move.place
            factor *= move.factor
        ends.append(end)
        factors.append(factor)
    # Rounded, so that a tie goes to the first step on every machine.
    rated = (
        _Step(moves, end, outlook, round(outlook.worth * factor, 9))
        for moves, end, outlook, factor in zip(steps, ends, forecast.of(ends), factors, strict=True)
    )
    return sorted(rated, key=lambda step: -step.worth)


def _joint_steps(singles: Sequence[_Step], trials: Sequence[Tried]) -> list[tuple[_Move, ...]]:
    # A param whose last trial failed with no figures moves alone, which shows whether it was to blame.
    explained = {change.param: trial.explained for trial in trials for change in trial.receipt.changes}
    by_param: dict[str, list[_Move]] = {}
    for move in (step.moves[0] for step in singles):
        if explained.get(move.change.param, True):
            by_param.setdefault(move.change.param, []).append(move)
    best = [moves[:MOST_MOVES_A_PARAM] for moves in by_param.values()][:MOST_PARAMS_A_STEP]
    groups = [group for size in range(2, len(best) + 1) for group in itertools.combinations(best, size)]
    return [step for group in groups for step in itertools.product(*group)]


def _rules_out(trial: Tried, changes: Sequence[Change], present: Settings) -> bool:
    after, tried = {**present, **{change.param: change.new for change in changes}}, trial.receipt.changes
    if trial.kept:
        return all(same(value, trial.before[param]) for param, value in after.items())
    moving, moved = {change.param for change in changes}, {change.param for change in tried}
    if trial.explained and trial.receipt.reason not in HARMFUL:
        reached = all(same(after.get(change.param), change.new) for change in tried)
    else:
        reached = all(goes_as_far(after.get(change.param), change) for change in tried)
    if not reached or not moving & moved:
        return False
    # With figures, the forecast judges whether a move of another param makes up for these.
    others_as_then = all(param in moved or same(value, trial.after[param]) for param, value in after.items())
    return not trial.explained or moving == moved or others_as_then


def _nearly_repeats(step: _Step, trial: Tried, end: Point, space: Space) -> bool:
    """A trial of nearly the same settings would mostly give chance a second try."""
    if space.distance(step.end, end) >= NEAR * space.distance(space.origin, end):
        return False
    # To leave out one param of a harmful step is no repeat, however short its move was.
    moving = {move.change.param for move in step.moves}
    return trial.receipt.reason not in HARMFUL or all(x.param in moving for x in trial.receipt.changes)


def _why_look(move: Change, trials: Sequence[Tried]) -> str | None:
    """Say what is still unknown about a move, however little the forecast expects of it."""
    if not (own := _trials_of_param(move.param, trials)):
        return f"This is a first look at {move.param}."
    if not any(trial.kept or not trial.receipt.also for trial, _ in own):
        return f"This is a first look at {move.param} by itself."
    direction = way(move.old, move.new)
    for trial, tried in own:
        left_behind = trial.kept and (direction != 0 or same(move.new, tried.old))
        if left_behind or (same_way(move, tried) and (trial.explained or not trial.receipt.also)):
            return None
    value = {-1: "a lower value", 0: "this choice", 1: "a higher value"}[direction]
    return f"No trial has yet shown what {value} of {move.param} does."


def _why(goal: Goal, step: _Step, trials: Sequence[Tried]) -> str:
    params, outlook = [change.param for change in step.changes], step.outlook
    names = " and ".join(filter(None, (", ".join(params[:-1]), params[-1])))
    if not (own := [trial for trial in trials if any(trial.change_of(param) for param in params)]):
        return f"This is a first look at {names}."
    for move in step.changes:
        seen = [value for _, x in _trials_of_param(move.param, trials) for value in (x.old, x.new)]
        if not way(move.old, move.new) and not any(same(move.new, value) for value in seen):
            return f"This is a first look at this choice of {move.param}."
    if not (measured := sum(trial.receipt.effect is not None for trial in own)):
        return f"No trial has yet measured {goal.metric} under a new value of {names}."
    change = f"a change of {round(outlook.low_pct):+}% to {round(outlook.high_pct):+}% in {goal.metric}"
    gate = f", and the chance that the gate holds is about {round(10 * outlook.gate_holds) or 1} in 10"
    return (
        f"The figures of {counted(measured, 'earlier trial')} suggest {change}"
        f"{gate if outlook.gate_holds < 0.95 else ''}."
    )

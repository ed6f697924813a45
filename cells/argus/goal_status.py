"""The status of each goal, for the page and the commands. It reads the ledger and sends no message."""

from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from cells.argus.charter.cell import BUDGET, DRAFTS, GOALS, RULES, seeded_charter
from cells.argus.charter_schema import Charter, Goal
from cells.argus.messages import GoalReading, ParamChange, PromptDraft
from cells.argus.meter.cell import LAST_TICK, LastTick
from cells.argus.meter.readiness import describe_reading, join_sentences
from cells.argus.mutator.cell import why_not_reverted
from cells.argus.receipts.cell import RECEIPT_INDEX
from cells.argus.receipts.chain import RECEIPTS, ArgusReceipt
from cells.argus.receipts.formatting import describe_changes
from colony import ColonyError, Ledger, terminal
from colony.views import GraphView


class GoalState(Struct, frozen=True):
    goal: str
    state: Literal[
        "disabled", "new", "on_trial", "reverting", "needs_approval", "blocked", "observed", "active"
    ]
    detail: str = ""
    readings: list[GoalReading] = []
    latest: ArgusReceipt | None = None
    """Its latest receipt."""
    read_at: float | None = None
    """The time of the tick that the state comes from, if it comes from one."""


class PendingRevert(Struct, frozen=True):
    """A trial has ended, and its target has not yet accepted the revert."""

    goal: str
    changes: list[ParamChange]
    detail: str


class BadSeeds(ColonyError):
    """The seed rows do not form a valid charter, so argus skips every tick."""


async def charter_in_force(ledger: Ledger, argus: str) -> Charter:
    path = f"{argus}/charter"
    stored = await ledger.key(path, "")
    if stored and stored.state and (loaded := stored.state.get("charter")):
        return Charter.model_validate(loaded).with_absolute_paths(argus)
    seeds = await ledger.scan(path, GOALS), await ledger.scan(path, RULES), await ledger.scan(path, BUDGET)
    try:
        return seeded_charter(*seeds).with_absolute_paths(argus)
    except ValueError as error:
        raise BadSeeds(str(error)) from None


async def open_drafts(ledger: Ledger, argus: str) -> list[PromptDraft]:
    drafts = await ledger.scan(f"{argus}/charter", DRAFTS)
    return sorted((x for x in drafts if x.is_open), key=lambda draft: draft.at)


async def next_tick(ledger: Ledger, graph: GraphView, argus: str) -> float | None:
    """Return when the clock is due, or None if argus has none."""
    if not any((node.path, node.type) == (f"{argus}/clock", "timer") for node in graph.nodes):
        return None
    clock = await ledger.key(f"{argus}/clock", "")
    return clock.state.get("due") if clock and clock.state else None


async def last_tick(ledger: Ledger, argus: str) -> LastTick:
    return next(iter(await ledger.scan(f"{argus}/meter", LAST_TICK)), LastTick(0, [], {}, None))


async def pending_revert(ledger: Ledger, argus: str) -> PendingRevert | None:
    """Read the mutator's state. The meter learns of it only at its next tick, and with a goal enabled."""
    mutator = await ledger.key(f"{argus}/mutator", "")
    if not (mutator and mutator.state and (open_ := mutator.state.get("open")) and open_.get("ending")):
        return None
    trial = open_["trial"]
    changes = msgspec.convert([trial["change"], *trial.get("also", ())], list[ParamChange])
    return PendingRevert(trial["goal"]["id"], changes, why_not_reverted(changes, open_.get("obstacle", "")))


async def goal_states(
    ledger: Ledger, argus: str, charter: Charter, when: Callable[[float], str] = terminal.when
) -> list[GoalState]:
    """`when` formats the times in a state's detail."""
    last, owed = await last_tick(ledger, argus), await pending_revert(ledger, argus)
    numbers = {x.goal: x.latest for x in await ledger.scan(f"{argus}/receipts", RECEIPT_INDEX) if x.latest}
    drafts, found = await open_drafts(ledger, argus), []
    for goal in charter.goals:
        seq = numbers.get(goal.id)
        rows = await ledger.scan(f"{argus}/receipts", RECEIPTS, after=seq - 1, limit=1) if seq else []
        latest, readings = next(iter(rows), None), [x for x in last.readings if x.goal == goal.id]
        if owed and owed.goal == goal.id:
            found.append(GoalState(goal.id, "reverting", owed.detail, readings, latest))
        elif latest and latest.trial is not None and latest.outcome not in ("kept", "reverted"):
            first, final = (when(latest.at + x) for x in (goal.window, charter.trial_seconds(goal)))
            due = f"a verdict is due from {first} to {final}"
            why = f"{describe_changes(latest.changes)}, since {when(latest.at)}; {due}"
            found.append(GoalState(goal.id, "on_trial", why, readings, latest))
        else:
            found.append(_between_trials(goal, last, readings, latest, drafts))
    return found


def _between_trials(
    goal: Goal,
    last: LastTick,
    readings: list[GoalReading],
    latest: ArgusReceipt | None,
    drafts: list[PromptDraft],
) -> GoalState:
    if not goal.enabled:
        return GoalState(goal.id, "disabled", latest=latest)
    if waiting := [draft.id for draft in drafts if (draft.goal, draft.state) == (goal.id, "waiting")]:
        return GoalState(goal.id, "needs_approval", f"the draft {' and '.join(waiting)}", readings, latest)
    if obstacle := last.obstacles.get(goal.id):
        why = f"{obstacle.reason}: {obstacle.detail.removeprefix(f'{goal.id}: ')}"
        return GoalState(goal.id, "blocked", why, readings, latest, last.at)
    if not readings:
        return GoalState(goal.id, "new", "the next tick reads it", latest=latest)
    seen, observed = (
        join_sentences([describe_reading(reading) for reading in readings]),
        goal.direction == "observe",
    )
    return GoalState(goal.id, "observed" if observed else "active", seen, readings, latest, last.at)

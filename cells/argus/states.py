"""Where each goal stands, read from outside the colony."""

from typing import Literal

from msgspec import Struct

from cells.argus.charter.cell import DRAFTS
from cells.argus.charter.model import Charter, Goal
from cells.argus.messages import Draft, Reading
from cells.argus.meter.cell import LAST_TICK, LastTick
from cells.argus.meter.readiness import described, listed
from cells.argus.receipts.cell import MEMORY
from cells.argus.receipts.chain import RECEIPTS, Link
from cells.argus.receipts.wording import moves
from colony import Ledger
from colony.terminal import when


class GoalState(Struct, frozen=True):
    goal: str
    state: Literal[
        "disabled", "new", "on_trial", "reverting", "needs_approval", "blocked", "observed", "active"
    ]
    detail: str = ""
    readings: list[Reading] = []
    latest: Link | None = None
    """Its latest receipt."""


async def open_drafts(ledger: Ledger, argus: str) -> list[Draft]:
    drafts = await ledger.scan(f"{argus}/charter", DRAFTS)
    return sorted((x for x in drafts if x.is_open), key=lambda draft: draft.at)


async def next_tick(ledger: Ledger, argus: str) -> float | None:
    """Return when the clock is due, or None if argus has none."""
    if not any(
        (node.path, node.type) == (f"{argus}/clock", "timer") for node in (await ledger.graph()).nodes
    ):
        return None
    clock = await ledger.key(f"{argus}/clock", "")
    return clock.state.get("due") if clock and clock.state else None


async def goal_states(ledger: Ledger, argus: str, charter: Charter) -> list[GoalState]:
    last = next(iter(await ledger.scan(f"{argus}/meter", LAST_TICK)), LastTick(0, [], {}, None))
    numbers = {x.goal: x.latest for x in await ledger.scan(f"{argus}/receipts", MEMORY) if x.latest}
    drafts, found = await open_drafts(ledger, argus), []
    for goal in charter.goals:
        seq = numbers.get(goal.id)
        rows = await ledger.scan(f"{argus}/receipts", RECEIPTS, after=seq - 1, limit=1) if seq else []
        found.append(_state(charter, goal, last, next(iter(rows), None), drafts))
    return found


def _state(
    charter: Charter, goal: Goal, last: LastTick, latest: Link | None, drafts: list[Draft]
) -> GoalState:
    readings = [reading for reading in last.readings if reading.goal == goal.id]
    if latest and latest.trial is not None and latest.outcome not in ("kept", "reverted"):
        if last.busy and last.busy.reason == "revert_pending":
            return GoalState(goal.id, "reverting", last.busy.detail, readings, latest)
        first, final = (when(latest.at + x) for x in (goal.window, charter.trial_seconds(goal)))
        why = f"{moves(latest.changes)}, since {when(latest.at)}; a verdict is due from {first} to {final}"
        return GoalState(goal.id, "on_trial", why, readings, latest)
    if not goal.enabled:
        return GoalState(goal.id, "disabled", latest=latest)
    if waiting := [draft.id for draft in drafts if (draft.goal, draft.state) == (goal.id, "waiting")]:
        return GoalState(goal.id, "needs_approval", f"the draft {' and '.join(waiting)}", readings, latest)
    if obstacle := last.obstacles.get(goal.id):
        why = f"{obstacle.reason}: {obstacle.detail.removeprefix(f'{goal.id}: ')}"
        return GoalState(goal.id, "blocked", why, readings, latest)
    if not readings:
        return GoalState(goal.id, "new", "the next tick reads it", latest=latest)
    seen = listed([described(reading) for reading in readings])
    return GoalState(goal.id, "observed" if goal.direction == "observe" else "active", seen, readings, latest)

"""The panel of goals: each goal's state, and any fault of argus that needs the operator."""

from collections.abc import AsyncIterator

from cells.argus.charter_schema import Goal
from cells.argus.goal_status import (
    BadSeeds,
    GoalState,
    charter_in_force,
    goal_states,
    next_tick,
    pending_revert,
)
from cells.argus.page.buttons import switch_button
from cells.argus.page.hives import ArgusHive, argus_hives
from cells.argus.receipts.chain import BrokenChain
from cells.argus.receipts.formatting import describe_goal
from cells.argus.receipts.reader import verify_end
from colony.page import Badge, Entry, Listing, Record, Time, Value

_RECEIPTS_TO_VERIFY = 20
_TICK_GRACE_SECONDS = 60.0
_BADGES = {
    "disabled": Badge("disabled"),
    "new": Badge("enabled"),
    "active": Badge("active", "good"),
    "observed": Badge("observed", "good"),
    "on_trial": Badge("on trial", "good"),
    "needs_approval": Badge("needs approval", "warn"),
    "blocked": Badge("blocked", "warn"),
    "reverting": Badge("reverting", "bad"),
}


async def goals(record: Record) -> Listing:
    entries, notes = list[Entry](), []
    for hive in argus_hives(record):
        entries += [x async for x in _troubles(record, hive)]
        try:
            charter = await charter_in_force(record.ledger, hive.path)
        except BadSeeds as error:
            entries.append(_trouble(hive, "no charter", str(error), "see `colony charter load`"))
            continue
        try:
            states = await goal_states(record.ledger, hive.path, charter, record.when)
        except ValueError as error:
            entries.append(_trouble(hive, "not read", f"the goals' states cannot be read: {error}"))
            continue
        pairs = sorted(zip(charter.goals, states, strict=True), key=lambda pair: not pair[0].enabled)
        entries += (_entry(record, hive, *pair) for pair in pairs)
        notes.append(hive.prefixed(await tick_note(record, hive)))
    return Listing(entries, " ".join(notes))


def badge_of(record: Record, state: GoalState) -> Badge:
    badge = _BADGES[state.state]
    return Badge(badge.text) if badge.tone == "good" and record.health is None else badge


def state_note(state: GoalState) -> list[Value]:
    return [state.detail, *([Time(state.read_at, "at the tick of")] if state.read_at else ())]


async def tick_note(record: Record, hive: ArgusHive) -> str:
    if record.health is None:
        return "No tick is due while the colony is stopped or does not answer."
    if (due := await next_tick(record.ledger, record.graph, hive.path)) is None:
        return "No tick is due: argus has no clock, and ticks when it is sent a Tick."
    if due < record.now - _TICK_GRACE_SECONDS:
        return f"A tick was due at {record.when(due)}, and has not come."
    return f"The next tick is at {record.when(due)}."


def _entry(record: Record, hive: ArgusHive, goal: Goal, state: GoalState) -> Entry:
    return Entry(
        f"{hive.path}/goal/{goal.id}",
        badge_of(record, state),
        hive.prefixed(f"{goal.id}: {describe_goal(goal)}"),
        state_note(state),
        link=hive.address("goal", goal.id),
        buttons=[switch_button(hive, goal, state)],
    )


async def _troubles(record: Record, hive: ArgusHive) -> AsyncIterator[Entry]:
    # This gets its own entry, because its goal may have been removed from the charter.
    if revert := await pending_revert(record.ledger, hive.path):
        yield _trouble(
            hive,
            "revert stuck",
            revert.detail,
            f"argus tries nothing else until the trial of {revert.goal} is undone",
        )
    try:
        await verify_end(record.ledger, hive.path, _RECEIPTS_TO_VERIFY)
    except BrokenChain as broken:
        yield _trouble(hive, "chain broken", str(broken), "`colony receipts --verify` checks all receipts")


def _trouble(hive: ArgusHive, what: str, title: str, note: str = "") -> Entry:
    return Entry(f"{hive.path}/{what}", Badge(what, "bad"), hive.prefixed(title), note, needs_operator=True)

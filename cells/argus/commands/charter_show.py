"""`colony charter show`: the status of each goal, open drafts and the operator's latest acts."""

import time
from pathlib import Path

from cells.argus.charter.cell import ACTS
from cells.argus.charter_schema import Charter
from cells.argus.goal_status import GoalState, charter_in_force, goal_states, next_tick, open_drafts
from cells.argus.messages import PromptDraft
from cells.argus.receipts.formatting import describe_changes, describe_goal, diff_lines
from cells.argus.receipts.reader import find_argus
from cells.text import span
from colony import is_running, open_ledger
from colony.terminal import say, say_json, when
from colony.words import counted

ACTS_SHOWN = 20


async def show_overview(db: Path, at: str | None, as_json: bool) -> None:
    running = await is_running(db)
    async with open_ledger(db) as ledger:
        argus = await find_argus(ledger, at)
        charter = await charter_in_force(ledger, argus)
        acts = (await ledger.scan(f"{argus}/charter", ACTS, limit=ACTS_SHOWN, reverse=True))[::-1]
        states, drafts = await goal_states(ledger, argus, charter), await open_drafts(ledger, argus)
        due = await next_tick(ledger, await ledger.graph(), argus) if running else None
    if as_json:
        more = {"acts": acts, "states": states, "drafts": drafts, "running": running, "next_tick": due}
        say_json(charter.model_dump(mode="json") | more)
        return
    for line, state in zip(goal_lines(charter), states, strict=True):
        say(line)
        _show_state(state)
    counts = f"{counted(len(charter.goals), 'goal')}, {counted(len(charter.rules), 'rule')}"
    say(f"{counts}. {_describe_next_tick(running, due)}")
    for draft in drafts:
        _show_draft(draft)
    for act in acts:
        say(f"{when(act.at)}  {act.by} {act.did}")


def goal_lines(charter: Charter) -> list[str]:
    width = max((len(goal.id) for goal in charter.goals), default=0)
    return [
        f"{x.id:<{width}}  {'enabled ' if x.enabled else 'disabled'}  {describe_goal(x)}"
        for x in charter.goals
    ]


def _show_state(state: GoalState) -> None:
    if state.detail:
        say(f"    {state.state.replace('_', ' ')}: {state.detail}")
    if (last := state.latest) and state.state not in ("on_trial", "needs_approval"):
        what = (
            f"{describe_changes(last.changes)} ({last.reason})"
            if last.change
            else f"{last.reason}: {last.detail}"
        )
        say(f"    receipt {last.seq}, {when(last.at)}: {last.outcome}, {what}")


def _describe_next_tick(running: bool, due: float | None) -> str:
    if not running:
        return "The colony is not running, so no tick is due."
    if due is None:
        return "No tick is due: argus has no clock, and ticks when it is sent a Tick."
    return f"The next tick is at {when(due)}, in {span(max(due - time.time(), 0))}."


def _show_draft(draft: PromptDraft) -> None:
    say()
    say(f"Draft {draft.id} for {draft.change.param} of {draft.change.cell}, {when(draft.at)}: {draft.why}")
    for line in draft.rehearsal, *diff_lines(draft.change):
        say(f"    {line}")
    if draft.state == "waiting":
        say(f"A model wrote this from untrusted text. Read it, then approve or deny {draft.id}.")
    else:
        say("It is approved.")
    say()

"""`colony waits`: list waiting turns, and approve or deny tool calls."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from colony.cli.dead_letters import run_on_colony
from colony.cli.inspect import read_ledger
from colony.cli.options import PageSize
from colony.ledger.approval_questions import OpenQuestion
from colony.ledger.queries import open_ledger
from colony.ledger.views import Wait, format_address
from colony.page.builtin.approvals import DecideCall, arguments_of, why_closed
from colony.remote import Remote
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, say_table, when

_LAST_DATE = 253_370_764_800
"""The start of the year 9999, the last that `datetime` supports."""


def waits(
    path: Annotated[str | None, typer.Argument(metavar="[PATH]", help="Only those of this cell.")] = None,
    db: Db = DEFAULT_DB,
    give_up: Annotated[int | None, typer.Option(metavar="ID", help="Make it a dead letter.")] = None,
    approvals: Annotated[bool, typer.Option("--approvals", help="Show the tool calls that wait.")] = False,
    approve: Annotated[str | None, typer.Option(metavar="REQUEST", help="Let this call be made.")] = None,
    deny: Annotated[str | None, typer.Option(metavar="REQUEST", help="Refuse this call.")] = None,
    after: Annotated[int, typer.Option(metavar="ID", min=0, help="List those that follow this one.")] = 0,
    limit: PageSize = 100,
    as_json: AsJson = False,
) -> None:
    """Show the turns that wait for a message or for a time, give up on one, or decide on a tool call."""
    actions = {"--give-up": give_up, "--approve": approve, "--deny": deny, "--approvals": approvals or None}
    given = [name for name, value in actions.items() if value is not None]
    given[:0] = ["PATH"] * (path is not None and not approvals) + ["--after"] * bool(after and approvals)
    if len(given) > 1:
        raise typer.BadParameter(f"give {given[0]} or {given[1]}, not both")
    if (request := deny if approve is None else approve) is not None:
        _decide(db, DecideCall(request, approve is not None), as_json)
        return
    if approvals:
        _list_approvals(db, path, limit, as_json)
        return
    if give_up is not None:
        run_on_colony(db, None, lambda colony: colony.give_up(give_up))
        say_json({"count": 1}) if as_json else say(f"Message {give_up} is now a dead letter.")
        return
    found = read_ledger(db, lambda ledger: ledger.waits(path=path, after=after, limit=limit + 1))
    if as_json:
        for wait in found[:limit]:
            say_json(wait)
    elif found:
        say_waits(found[:limit])
    else:
        say("No turn waits.")
    if len(found) > limit:
        say(f"These are the oldest {limit:,}; --after or --limit shows more.", err=True)
    if not as_json and read_ledger(db, lambda ledger: ledger.questions.all(path=path, limit=1)):
        say("A tool call waits for approval; --approvals shows it.", err=True)


def _decide(db: Path, command: DecideCall, as_json: bool) -> None:
    async def run(colony: Remote) -> str:
        async with open_ledger(db) as ledger:
            return await command.run(colony, ledger)

    text, note = run_on_colony(db, None, run)
    say_json({"request": command.request, "approved": command.approved}) if as_json else say(text + note)


def _list_approvals(db: Path, path: str | None, limit: int, as_json: bool) -> None:
    found = read_ledger(db, lambda ledger: ledger.questions.all(path=path, limit=limit + 1))
    for x in found[:limit]:
        say_json(_as_data(x)) if as_json else _say_approval(x)
    if not found and not as_json:
        say("No tool call waits for approval.")
    if len(found) > limit:
        say(f"These are the oldest {limit:,}; --limit shows more.", err=True)


def _as_data(x: OpenQuestion) -> dict[str, object]:
    call = {"request": x.question.id, "tool": x.question.tool, "arguments": json.loads(x.question.arguments)}
    wait = {"message": x.message, "path": x.path, "key": x.key, "since": x.since, "until": x.until}
    return call | wait | {"obstacle": why_closed(x, time.time()) or None}


def _say_approval(x: OpenQuestion) -> None:
    who = format_address(x.path, x.key)
    say(f"{x.question.id}  {who} wants to call {x.question.tool}; until: {_until(x.until)}")
    for line in arguments_of(x).split("\n"):
        say(f"  {line}")
    if why := why_closed(x, time.time()):
        say(f"  It cannot be decided from here: {why}.")


def say_waits(found: Sequence[Wait]) -> None:
    rows = ((x.id, format_address(x.path, x.key), x.type, x.waits_for, _until(x.until)) for x in found)
    say_table(("ID", "CELL", "MESSAGE", "WAITS FOR", "UNTIL"), rows)


def _until(at: float | None) -> str:
    return "no limit" if at is None or at > _LAST_DATE else when(at)

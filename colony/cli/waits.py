"""`colony waits`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from colony.cli.dead_letters import change
from colony.cli.inspect import read_ledger
from colony.cli.options import PageSize
from colony.ledger.views import Wait, addressee
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, say_table, when

_LAST_DATE = 253_370_764_800
"""The year 9999, after which `datetime` has none."""


def waits(
    path: Annotated[str | None, typer.Argument(metavar="[PATH]", help="Only those of this cell.")] = None,
    db: Db = DEFAULT_DB,
    give_up: Annotated[int | None, typer.Option(metavar="ID", help="Make it a dead letter.")] = None,
    after: Annotated[int, typer.Option(metavar="ID", min=0, help="List those that follow this one.")] = 0,
    limit: PageSize = 100,
    as_json: AsJson = False,
) -> None:
    """Show the turns that wait for a message or for a time, or give up on one."""
    if give_up is not None:
        if path is not None:
            raise typer.BadParameter("give PATH or --give-up, not both")
        change(db, None, lambda colony: colony.give_up(give_up))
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


def say_waits(found: Sequence[Wait]) -> None:
    rows = ((x.id, addressee(x.path, x.key), x.type, x.waits_for, _until(x.until)) for x in found)
    say_table(("ID", "CELL", "MESSAGE", "WAITS FOR", "UNTIL"), rows)


def _until(at: float | None) -> str:
    return "no limit" if at is None or at > _LAST_DATE else when(at)

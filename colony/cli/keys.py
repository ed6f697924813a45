"""`colony keys`: list, show or forget the keys of a keyed cell."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from colony.cli.dead_letters import run_on_colony
from colony.cli.inspect import read_ledger
from colony.cli.options import Imports, PageSize
from colony.cli.waits import say_waits
from colony.errors import ColonyError
from colony.ledger.views import KeyView
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json
from colony.words import counted

_FORGET_TIMEOUT = 10.0


def keys(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A keyed cell.")],
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Leave it out to list them.")] = None,
    db: Db = DEFAULT_DB,
    forget: Annotated[bool, typer.Option("--forget", help="Delete its state, rows and timers.")] = False,
    after: Annotated[str, typer.Option(metavar="KEY", help="List those that follow this one.")] = "",
    limit: PageSize = 100,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """List the keys of a keyed cell, show what one has stored, or forget it."""
    if key == "":  # Probably an unset shell variable.
        raise typer.BadParameter("it is empty", param_hint="KEY")
    if key is None:
        if forget:
            raise typer.BadParameter("--forget takes a KEY")
        _list(db, path, after, limit, as_json)
        return
    view = read_ledger(db, lambda ledger: ledger.key(path, key))
    if forget:
        try:
            run_on_colony(db, imports, lambda colony: colony.forget(path, key, timeout=_FORGET_TIMEOUT))
        except (TimeoutError, ValueError) as error:
            raise ColonyError(str(error)) from None
        text = f"Forgot {key!r}.{'' if view else ' It had nothing stored.'}"
        say_json({"forgotten": True}) if as_json else say(text)
    elif view is None:
        raise ColonyError(f"{path} has nothing stored for {key!r:.80}")
    else:
        say_json(view) if as_json else _show(view)


def _list(db: Path, path: str, after: str, limit: int, as_json: bool) -> None:
    found = read_ledger(db, lambda ledger: ledger.keys(path, after=after, limit=limit + 1))
    for key in found[:limit]:
        say_json({"key": key}) if as_json else say(key)
    if not (found or as_json):
        say(f"{path} has no {'more ' * bool(after)}keys.", err=True)
    if len(found) > limit:
        say(f"These are the first {limit:,}; --after or --limit shows more.", err=True)


def _show(view: KeyView) -> None:
    say(f"State: {'none' if view.state is None else msgspec.json.encode(view.state).decode()}")
    for table, count in view.rows.items():
        say(f"Table {table}: {counted(count, 'row')}")
    say(f"Mail: {view.mail:,}. Kept for its waits: {view.awaited:,}. Timers: {view.timers:,}.")
    if view.waits:
        say()
        say_waits(view.waits)

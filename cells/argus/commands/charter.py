"""`colony charter`."""

from __future__ import annotations

import getpass
import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

import colony
from cells.argus.commands.options import At
from cells.text import hint
from colony import ColonyError, connect, open_ledger
from colony.terminal import DEFAULT_DB, AsJson, Db, printable, say, say_json
from colony.words import counted

if TYPE_CHECKING:
    from cells.argus.charter.cell import Enable, Load, Review
    from cells.argus.charter_schema import Charter

SCHEMA_FILE = "charter.schema.json"

charter = typer.Typer(
    help="Write, check and load the goals of argus, and turn them on and off.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(help="A charter, in TOML or JSON Lines.", readable=False)]
GoalId = Annotated[str, typer.Argument(metavar="GOAL", help="A goal's id.")]
DraftId = Annotated[str, typer.Argument(metavar="DRAFT", help="A draft's id.")]


@charter.command()
def new(
    file: Annotated[Path, typer.Argument(help="The TOML file to write.")] = Path("charter.toml"),
    like: Annotated[str, typer.Option(help="The shipped charter to start from.")] = "thrift",
) -> None:
    """Write a charter to start from, with its JSON Schema beside it for editors."""
    package = Path(colony.__file__).parent
    folder = next(x for x in (package / "shipped" / "charters", package.parent / "charters") if x.is_dir())
    shipped = {path.stem: path for path in sorted(folder.glob("*.toml"))}
    if like not in shipped:
        raise ColonyError(f"no shipped charter is called {like!r}; {hint(like, shipped)}")
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        raise ColonyError(f"{file}: a new charter is TOML; name it {file.with_suffix('.toml').name}")
    try:
        with file.open("x", encoding="utf-8") as out:
            out.write(f"#:schema ./{SCHEMA_FILE}\n{shipped[like].read_text('utf-8')}")
        with suppress(FileExistsError), file.with_name(SCHEMA_FILE).open("x", encoding="utf-8") as out:
            out.write(f"{_schema()}\n")
    except OSError as error:
        raise ColonyError(f"cannot write {error.filename or file}: {error.strerror}") from None
    say(f"Wrote {file}, with every goal disabled. Edit it, then check and load it.")


@charter.command()
def schema() -> None:
    """Print the JSON Schema of a charter."""
    typer.echo(_schema())


@charter.command()
def check(
    file: File,
    db: Annotated[Path | None, typer.Option(help="Also check it against this colony's traffic.")] = None,
    at: At = None,
    as_json: AsJson = False,
) -> None:
    """Check a charter. Each error gives its line and how to fix it."""
    parsed = _read(file)
    warnings = anyio.run(_warnings, parsed, db, at) if db else []
    _list_goals(parsed, as_json, warnings=warnings)
    _warn(file, warnings)


@charter.command()
def load(file: File, db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Replace the charter in force with this file's."""
    from cells.argus.charter.cell import Load

    parsed = _read(file)
    _send(db, at, as_json, Load(parsed, printable(file.name), _user_name()))
    _warn(file, anyio.run(_warnings, parsed, db, at))


@charter.command()
def enable(goal: GoalId, db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Let argus pursue a goal, from its next tick."""
    _set_enabled(goal, True, db, at, as_json)


@charter.command()
def disable(goal: GoalId, db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Stop pursuing a goal. Its trial, if one is running, is reverted; what was kept stays."""
    _set_enabled(goal, False, db, at, as_json)


@charter.command()
def approve(draft: DraftId, db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Let a drafted prompt go to its trial, on live traffic. `colony charter show` has its text."""
    _review(draft, True, db, at, as_json)


@charter.command()
def deny(draft: DraftId, db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Drop a drafted prompt. Its trial, if one is running, is reverted."""
    _review(draft, False, db, at, as_json)


@charter.command()
def show(db: Db = DEFAULT_DB, at: At = None, as_json: AsJson = False) -> None:
    """Show each goal's status, the drafts that need approval, and the time of the next tick."""
    from cells.argus.commands.charter_show import show_overview

    anyio.run(show_overview, db, at, as_json)


def _schema() -> str:
    from cells.argus.charter_schema import Charter

    return json.dumps(Charter.model_json_schema(), indent=2)


def _read(file: Path) -> Charter:
    from cells.argus.charter.parsing import BadCharter, read_charter

    try:
        return read_charter(file)
    except BadCharter as bad:
        for fault in bad.faults[:100] if bad.faults[1:] else ():
            say(f"  {fault}", err=True)
        raise


def _list_goals(listed: Charter, as_json: bool, **more: object) -> None:
    if as_json:
        say_json(listed.model_dump(mode="json") | more)
        return
    from cells.argus.commands.charter_show import goal_lines

    for line in goal_lines(listed):
        say(line)
    say(f"{counted(len(listed.goals), 'goal')}, {counted(len(listed.rules), 'rule')}.")


async def _warnings(parsed: Charter, db: Path, at: str | None) -> list[str]:
    from cells.argus.charter_warnings import warnings_for
    from cells.argus.receipts.reader import find_argus

    async with open_ledger(db) as ledger:
        argus = await find_argus(ledger, at, or_else="/argus")
        return [warning async for warning in warnings_for(parsed, ledger, argus)]


def _warn(file: Path, warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {file}: {warning}", err=True)


def _set_enabled(goal: str, enabled: bool, db: Path, at: str | None, as_json: bool) -> None:
    from cells.argus.charter.cell import Enable

    if not goal.isprintable():
        raise ColonyError(f"there is no goal {goal!a}")
    _send(db, at, as_json, Enable(goal, enabled, _user_name()))


def _review(draft: str, approved: bool, db: Path, at: str | None, as_json: bool) -> None:
    from cells.argus.charter.cell import Review

    _send(db, at, as_json, Review(printable(draft), approved, _user_name()))


def _send(db: Path, at: str | None, as_json: bool, act: Load | Enable | Review) -> None:
    from cells.argus.operator_acts import send_act

    async def main() -> str:
        async with connect(db) as remote, open_ledger(db) as ledger:
            return await send_act(remote, ledger, at, act)

    summary = anyio.run(main)
    say_json({"summary": summary}) if as_json else say(summary)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return ""

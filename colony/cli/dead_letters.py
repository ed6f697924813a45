"""`colony dead-letters` and `colony stuck`: list, retry or drop messages that were not handled."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import anyio
import typer

from colony.cli.inspect import read_ledger, say_records
from colony.cli.options import Imports, Limit, imported_cells
from colony.durations import seconds
from colony.errors import ColonyError, without_traceback
from colony.ledger.queries import Ledger
from colony.ledger.views import DeadLetter, format_address
from colony.remote import Remote, connect, is_running
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json, when
from colony.words import counted

T = TypeVar("T")


def dead_letters(
    db: Db = DEFAULT_DB,
    retry: Annotated[str | None, typer.Option(metavar="ID|all", help="Run it again, with its steps.")] = None,
    drop: Annotated[str | None, typer.Option(metavar="ID|all", help="Delete it permanently.")] = None,
    cell: Annotated[str | None, typer.Option(metavar="PATH", help="Only for this cell or hive.")] = None,
    code: Annotated[str | None, typer.Option(help="Only with this code, such as handler_failed.")] = None,
    type: Annotated[str | None, typer.Option(help="Only messages of this type.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Only this recent, such as 2h.")
    ] = None,
    forget: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --retry: run the steps of this name again.")
    ] = None,
    limit: Limit = 100,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Show the messages that were not handled, retry them or drop them. --json has steps and tracebacks."""
    if retry is not None and drop is not None:
        raise typer.BadParameter("give --retry or --drop, not both")
    if forget is not None and retry is None:
        raise typer.BadParameter("--forget goes with --retry")
    try:
        filters: dict[str, Any] = {"cell": cell, "code": code, "type": type}
        filters["since"] = None if since is None else time.time() - seconds(since)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--since") from None
    if retry is not None:
        which = _parse_id(retry, "--retry")
        done, note = run_on_colony(db, imports, lambda colony: colony.retry(which, forget=forget, **filters))
        if as_json:
            say_json(done)
        else:
            say(f"Retried {_count_text(done.count)}.{note if done.count else ''}")
            for cause in done.causes:
                say(f"  {cause}")
        if done.left:
            raise ColonyError(f"{_count_text(done.left)} still could not be delivered")
    elif drop is not None:
        which = _parse_id(drop, "--drop")
        count, _ = run_on_colony(db, imports, lambda colony: colony.drop(which, **filters))
        say_json({"count": count}) if as_json else say(f"Dropped {_count_text(count)}.")
    else:
        _list(db, limit, filters, as_json)


def _list(db: Path, limit: int, filters: dict[str, Any], as_json: bool) -> None:
    async def read(ledger: Ledger) -> tuple[list[DeadLetter], int]:
        return await ledger.dead_letters(limit=limit + 1, **filters), (
            await ledger.totals()
        ).dead_letters_lost

    dead, lost = read_ledger(db, read)
    rows = [
        (x.id, when(x.at), x.envelope.trace, x.envelope.hop["route"], to, x.code, cause)
        for x in dead[-limit:]
        for to, cause in [(format_address(x.envelope.target, x.envelope.key), without_traceback(x.detail))]
    ]
    if_empty = "No dead letter matches." if any(filters.values()) else "There are no dead letters."
    say_records(
        dead[-limit:], as_json, ("ID", "TIME", "TRACE", "MESSAGE", "TO", "CODE", "CAUSE"), rows, if_empty
    )
    if len(dead) > limit:
        say(f"These are the latest {limit:,}; --limit shows more.", err=True)
    if lost:
        say(f"Deleted {_count_text(lost)} to stay within the disk quota.", err=True)


def stuck(
    db: Db = DEFAULT_DB,
    retry: Annotated[int | None, typer.Option(metavar="ID", help="Try this message again now.")] = None,
    give_up: Annotated[int | None, typer.Option(metavar="ID", help="Make it a dead letter.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """Show the messages that block a cell, retry one now or give up on it."""
    if retry is not None and give_up is not None:
        raise typer.BadParameter("give --retry or --give-up, not both")
    if retry is not None:
        _, note = run_on_colony(db, None, lambda colony: colony.retry(retry))
        say_json({"count": 1}) if as_json else say(f"Message {retry} is next in line.{note}")
    elif give_up is not None:
        run_on_colony(db, None, lambda colony: colony.give_up(give_up))
        say_json({"count": 1}) if as_json else say(f"Message {give_up} is now a dead letter.")
    else:
        held = read_ledger(db, lambda ledger: ledger.held(limit=limit))
        rows = [
            (
                x.id,
                format_address(x.path, x.key),
                x.type,
                x.attempts,
                x.waiting,
                _time(x.stuck_since),
                _time(x.next_attempt),
                x.cause,
            )
            for x in held
        ]
        head = "ID", "CELL", "MESSAGE", "FAILURES", "WAITING", "STUCK SINCE", "NEXT ATTEMPT", "CAUSE"
        say_records(held, as_json, head, rows, "No cell is stuck, and no message waits for a retry.")


def run_on_colony(
    db: Path, imports: list[str] | None, action: Callable[[Remote], Awaitable[T]]
) -> tuple[T, str]:
    """Run `action` on the colony. Return its result, and a note to print if the colony is not running."""
    cells = imported_cells(imports)

    async def main() -> tuple[T, str]:
        note = "" if await is_running(db) else " The colony is not running; it will continue when started."
        async with connect(db, cells=cells) as colony:
            return await action(colony), note

    return anyio.run(main)


def _parse_id(text: str, option: str) -> int | Literal["all"]:
    if text == "all":
        return "all"
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise typer.BadParameter(f"{text!r} is neither an id nor 'all'", param_hint=option)
    return int(text)


def _count_text(count: int) -> str:
    return counted(count, "dead letter")


def _time(at: float | None) -> str:
    return "" if at is None else when(at)

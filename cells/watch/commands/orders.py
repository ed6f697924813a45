"""`colony ack`, `mattered`, `mute` and `ignore`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from colony.terminal import DEFAULT_DB, AsJson, Db, say_json

_PATTERN = "A service, a file, some words, a glob, or an incident's number."


def give(db: Path, handler: Any, order: Any) -> None:
    """Give the gate an order, or raise with its refusal."""
    import anyio

    from cells.watch.records import path_of
    from colony import ColonyError, connect

    async def ask() -> str | None:
        gate = await path_of(db, "gate")
        async with connect(db) as colony:
            refusal: str | None = await colony.ask(gate, handler, order)
        return refusal

    if refusal := anyio.run(ask):
        raise ColonyError(refusal)


def ack(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="The number in the teaser.")],
    cause: Annotated[
        Literal["right", "wrong"] | None, typer.Option(help="Rate the cause that `colony show` gives.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Say that you know of an incident. Reminders stop; a new or graver fact is still sent."""
    from cells.alerts.gate.cell import Ack, Gate

    give(db, Gate.ack, Ack(number, cause))
    typer.echo(f'{{"acknowledged": {number}}}' if as_json else f"Incident {number} is acknowledged.")


def mattered(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="An incident's number, as in a digest.")],
    off: Annotated[bool, typer.Option("--off", help="Take it back.")] = False,
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Say that an incident was real trouble. From now on the council raises lines like it."""
    from cells.alerts.gate.cell import Gate, Mattered

    give(db, Gate.mattered, Mattered(number, off))
    if as_json:
        say_json({"incident": number, "mattered": not off})
    elif off:
        typer.echo(f"The council no longer learns from incident {number}.")
    else:
        typer.echo(f"You will get a warning when a line like that of incident {number} comes.")


def mute(
    pattern: Annotated[str, typer.Argument(help=_PATTERN)],
    duration: Annotated[str, typer.Option("--for", help="How long, as in 2h.")] = "1d",
    off: Annotated[bool, typer.Option("--off", help="Lift the mute.")] = False,
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Hold the alerts that match, critical ones too. What still matters goes out when the mute ends."""
    from cells.alerts.gate.cell import Gate, Mute
    from cells.words import printable, span
    from colony import seconds

    try:
        length = 0.0 if off else seconds(duration)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    give(db, Gate.mute, Mute(pattern, length))
    if as_json:
        say_json({"pattern": pattern, "seconds": length})
    elif length:
        typer.echo(f"{printable(pattern)} is muted for {span(length)}.{_what_matches(db, pattern)}")
    else:
        typer.echo(f"{printable(pattern)} is no longer muted.")


def ignore(
    pattern: Annotated[
        str | None, typer.Argument(help=f"{_PATTERN} With none, list what is ignored.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Undo it.")] = False,
    db: Db = DEFAULT_DB,
    as_json: AsJson = False,
) -> None:
    """Say that what matches is noise: no alert and no line in a digest, until you undo it."""
    import anyio

    from cells.alerts.gate.cell import Gate, Ignore
    from cells.watch.formatting import ignored_line
    from cells.watch.records import read_records
    from cells.words import printable

    if pattern is not None:
        give(db, Gate.ignore, Ignore(pattern, off))
    elif off:
        raise typer.BadParameter("say what is no longer to be ignored", param_hint="--off")
    rules = anyio.run(read_records, db).ignored
    if as_json:
        say_json({"ignored": rules})
    elif pattern is None:
        typer.echo("\n".join(map(ignored_line, rules)) or "Nothing is ignored.")
    elif off:
        typer.echo(f"{printable(pattern)} is no longer ignored.")
    else:
        typer.echo(
            f"{printable(pattern)} is ignored until you undo it with --off.{_what_matches(db, pattern)}"
        )


def _what_matches(db: Path, pattern: str) -> str:
    """Show what a pattern has caught, so that one that is too wide or misspelt is seen at once."""
    import anyio

    from cells.watch.formatting import matching
    from cells.watch.records import read_records
    from cells.words import counted, printable

    found = matching(anyio.run(read_records, db), pattern)
    if not found:
        return " No incident so far matches it; `colony status --all` lists them."
    gravest = sorted(found, key=lambda x: (x.severity == "critical", x.last), reverse=True)[:5]
    rows = "".join(f"\n  {x.number:>5}  {x.flag.severity}: {printable(x.flag.summary, 160)}" for x in gravest)
    return f" It matches {counted(len(found), 'incident')} so far{', such as' * (len(found) > 5)}:{rows}"

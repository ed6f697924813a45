"""`colony ack`, `mattered`, `mute` and `ignore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from colony.terminal import DEFAULT_DB, AsJson, Db, say_json

if TYPE_CHECKING:
    from cells.watch.gate_commands import GateCommand

GatePath = Annotated[str | None, typer.Option("--gate", help="The gate's path, if the colony has several.")]
_PATTERN = "A service, a file, some words, a glob, or an incident's number."


def run_gate_command(db: Path, command: "GateCommand") -> str:
    """Run the command and return its confirmation text. Raises `ColonyError` if the gate refuses it."""
    import anyio

    from colony import connect, open_ledger

    async def run() -> str:
        async with connect(db) as colony, open_ledger(db) as ledger:
            return await command.run(colony, ledger)

    return anyio.run(run)


def ack(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="The number in the teaser.")],
    cause: Annotated[
        Literal["right", "wrong"] | None, typer.Option(help="Rate the cause that `colony show` gives.")
    ] = None,
    db: Db = DEFAULT_DB,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Say that you know of an incident. Reminders stop; a new or more severe fact is still sent."""
    from cells.watch.gate_commands import Acknowledge

    print_result(
        as_json, {"acknowledged": number}, run_gate_command(db, Acknowledge(number, cause, gate=gate))
    )


def mattered(
    number: Annotated[int, typer.Argument(min=1, max=2**62, help="An incident's number, as in a digest.")],
    off: Annotated[bool, typer.Option("--off", help="Take it back.")] = False,
    db: Db = DEFAULT_DB,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Say that an incident was real trouble. From now on the council alerts on lines like it."""
    from cells.watch.gate_commands import SayItMattered

    print_result(
        as_json,
        {"incident": number, "mattered": not off},
        run_gate_command(db, SayItMattered(number, off, gate=gate)),
    )


def mute(
    pattern: Annotated[str, typer.Argument(help=_PATTERN)],
    duration: Annotated[str, typer.Option("--for", help="How long, as in 2h.")] = "1d",
    off: Annotated[bool, typer.Option("--off", help="Lift the mute.")] = False,
    db: Db = DEFAULT_DB,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Hold the alerts that match, critical ones too. What still matters goes out when the mute ends."""
    from cells.watch.gate_commands import MuteAlerts
    from colony import ColonyError

    command = MuteAlerts(pattern, duration, off, gate=gate)
    try:
        length = command.length()
    except ColonyError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    print_result(as_json, {"pattern": pattern, "seconds": length}, run_gate_command(db, command))


def ignore(
    pattern: Annotated[
        str | None, typer.Argument(help=f"{_PATTERN} With none, list what is ignored.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Undo it.")] = False,
    db: Db = DEFAULT_DB,
    gate: GatePath = None,
    as_json: AsJson = False,
) -> None:
    """Say that what matches is noise: no alert and no line in a digest, until you undo it."""
    import anyio

    from cells.watch.formatting import ignored_line
    from cells.watch.gate_commands import IgnoreAlerts
    from cells.watch.gate_records import read_records

    if pattern is None and off:
        raise typer.BadParameter("say what is no longer to be ignored", param_hint="--off")
    confirmation = "" if pattern is None else run_gate_command(db, IgnoreAlerts(pattern, off, gate=gate))
    rules = anyio.run(read_records, db, gate).ignored
    print_result(
        as_json,
        {"ignored": rules},
        confirmation or "\n".join(map(ignored_line, rules)) or "Nothing is ignored.",
    )


def print_result(as_json: bool, data: object, text: str) -> None:
    if as_json:
        say_json(data)
    else:
        typer.echo(text)

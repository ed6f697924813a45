"""Options and output for subcommands, colony's own and those in the entry-point group `colony.commands`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from colony.words import printable

__all__ = ["DEFAULT_DB", "AsJson", "Db", "brief", "printable", "say", "say_json", "say_table", "when"]

DEFAULT_DB = Path("colony.db")

Db = Annotated[Path, typer.Option("--db", help="The colony's file.", readable=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def say(line: str = "", *, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def say_json(value: object) -> None:
    typer.echo(msgspec.json.encode(value))


def say_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [head, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def when(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def brief(value: object, width: int = 100) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= width else f"{text[: width - 3]}..."

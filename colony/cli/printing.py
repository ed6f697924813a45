"""Output that the commands share. Stored text never reaches a terminal as control codes."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
import typer

from colony.receipts import Fault, explain


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "", *, err: bool = False) -> None:
    typer.echo(printable(line), err=err)


def say_json(value: object) -> None:
    typer.echo(msgspec.json.encode(value))


def say_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [head, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def say_faults(faults: Sequence[Fault]) -> None:
    """List them if there are several. The first is the command's one-line cause."""
    for fault in faults if len(faults) > 1 else ():
        say(f"  {explain(fault)}")


def when(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def brief(value: object, width: int = 100) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= width else f"{text[: width - 3]}..."

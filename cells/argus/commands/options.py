"""What the commands of argus share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DB = Path("colony.db")

Db = Annotated[Path, typer.Option(help="The colony's file.")]
At = Annotated[str | None, typer.Option(metavar="PATH", help="Which argus, if the colony has several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def say(line: str, *, err: bool = False) -> None:
    """A model wrote some of this, so control codes are shown and not obeyed."""
    typer.echo("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), err=err)


def when(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().strftime("%Y-%m-%d %H:%M:%S")

"""The options that the watch's commands share."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Db = Annotated[Path, typer.Option(help="The colony's database.")]
Files = Annotated[list[str], typer.Argument(help="Logs, which may be .gz, or timestamp,value tables.")]
Config = Annotated[Path | None, typer.Option(help="Take the rules and limits from this colony.toml.")]

DEFAULT_DB = Path("colony.db")

"""`colony backup`."""

from pathlib import Path
from typing import Annotated

import anyio
import typer

from colony.ledger.backup import back_up
from colony.terminal import DEFAULT_DB, Db, say


def backup(
    destination: Annotated[Path, typer.Argument(help="A file that does not exist yet.")], db: Db = DEFAULT_DB
) -> None:
    """Copy a colony as it is at this moment, whether or not it is running."""
    anyio.run(back_up, db, destination)
    say(f"Wrote {destination.stat().st_size:,} bytes to {destination}. It is a colony.db like any other.")

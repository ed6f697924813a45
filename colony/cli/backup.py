"""`colony backup` and `colony restore`."""

from pathlib import Path
from typing import Annotated

import anyio
import typer

from colony.ledger.backup import back_up, restore_from
from colony.terminal import DEFAULT_DB, Db, say


def backup(
    destination: Annotated[Path, typer.Argument(help="A file that does not exist yet.")], db: Db = DEFAULT_DB
) -> None:
    """Copy a colony as it is at this moment, whether or not it is running."""
    anyio.run(back_up, db, destination)
    say(f"Wrote {destination.stat().st_size:,} bytes to {destination}. It is a colony.db like any other.")


def restore(
    backup: Annotated[Path, typer.Argument(help="A file that `colony backup` wrote.")], db: Db = DEFAULT_DB
) -> None:
    """Replace a stopped colony's file with a backup. The old file is kept."""
    kept = anyio.run(restore_from, backup, db)
    say("Messages that were pending in the backup will be handled, even if they have been handled since.")
    say(f"Restored {db} from {backup}." + (f" The file that it replaced is now {kept}" if kept else ""))

"""`colony apply`, `colony revert` and `colony purge`: submit mutations to the door."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import anyio
import typer

from colony.cli.faults import say_faults
from colony.cli.options import DryRun, Imports, imported_cells
from colony.door.limits import MAX_DOCUMENT_BYTES
from colony.door.substitution import escaped
from colony.errors import ColonyError
from colony.receipts import MutationRejected, Receipt, accepted, reply_of
from colony.remote import connect, offline
from colony.terminal import DEFAULT_DB, AsJson, Db, say, say_json


def apply(
    file: Annotated[Path, typer.Argument(help="A mutation or a manifest, in JSON or .toml; - reads stdin.")],
    db: Db = DEFAULT_DB,
    dry_run: DryRun = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Change a colony through its door, whether or not it is running."""
    source, cells = _read(file), imported_cells(imports)
    nothing_to_open = dry_run and not db.exists()

    if nothing_to_open and not as_json:
        say(f"{db} does not exist, so this is planned for an empty colony.")

    async def submit() -> Receipt:
        async with (
            offline(None, cells) if nothing_to_open else connect(db, cells=cells, create=True) as colony
        ):
            return await colony.apply(source, dry_run=dry_run, toml=file.suffix.lower() == ".toml")

    _submit_and_report(submit, dry_run, as_json)


def revert(
    mutation: Annotated[int, typer.Argument(metavar="ID", help="As `colony mutations` shows it.")],
    db: Db = DEFAULT_DB,
    dry_run: DryRun = False,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Submit the inverse of a mutation, or say why it has none."""
    cells = imported_cells(imports)

    async def submit() -> Receipt:
        async with connect(db, cells=cells) as colony:
            return await colony.revert(mutation, dry_run=dry_run)

    _submit_and_report(submit, dry_run, as_json)


def purge(
    path: Annotated[
        str, typer.Argument(help="A removed cell, a hive (all cells removed from it), or / for all.")
    ],
    db: Db = DEFAULT_DB,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Permanently delete the state and tables of removed cells."""
    mutation = {"diff": {"purge_nodes": [{"match": {"name": escaped(path.strip("/")) or "."}}]}}

    async def submit() -> Receipt:
        async with connect(db) as colony:
            return await colony.apply(mutation, dry_run=dry_run)

    _submit_and_report(submit, dry_run, as_json)


def _read(file: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            return stream.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise ColonyError(f"cannot read {file}: {error.strerror}") from None


def _submit_and_report(submit: Callable[[], Awaitable[Receipt]], dry_run: bool, as_json: bool) -> None:
    try:
        receipt = anyio.run(submit)
    except MutationRejected as rejection:
        receipt = rejection.receipt
    if as_json:
        say_json(reply_of(receipt, dry_run=dry_run))
    elif receipt.details:
        say_faults(receipt.details)
    else:
        if dry_run:
            say(f"At revision {receipt.revision} this would:")
        else:
            say(f"Committed as mutation {receipt.id}. The colony is at revision {receipt.revision}.")
        for line in receipt.changes or ("change nothing",):
            say(f"  {line}")
    accepted(receipt)

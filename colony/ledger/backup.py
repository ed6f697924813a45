"""Copying a colony.db. The copy appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from colony.errors import LedgerError
from colony.ledger.database import read_database


async def back_up(source: Path, destination: Path) -> None:
    async with read_database(source) as database:
        with _staged(source, destination) as copy:
            try:
                await database.read("VACUUM INTO ?", copy.as_uri())
            except LedgerError as error:
                raise LedgerError(f"cannot copy to {destination}: {error.__cause__}") from error


@contextmanager
def _staged(source: Path, destination: Path) -> Iterator[Path]:
    # A log left beside the destination would be replayed into the copy.
    for taken in destination, Path(f"{destination}-wal"):
        if os.path.lexists(taken):
            raise LedgerError(f"{taken} exists, and a backup overwrites nothing; choose another name")
    try:
        with tempfile.TemporaryDirectory(dir=destination.parent.resolve(), prefix=".backup-") as folder:
            yield (copy := Path(folder, "colony.db"))
            shutil.copymode(source, copy)
            _sync(copy)
            copy.rename(destination)
        _sync(destination.parent)
    except OSError as error:
        raise LedgerError(f"cannot write {destination}: {error.strerror}") from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Backing up and restoring a colony.db. Both are atomic."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio

from colony.errors import LedgerError
from colony.ledger import drivers, schema, stale_wal
from colony.ledger.database import (
    Damaged,
    Database,
    connected,
    damaged,
    own_database,
    read_database,
    uri_of,
    version_of,
)
from colony.ledger.file_locks import file_locked, name_locked
from colony.ledger.private_files import create_private, make_private, sidecar_path, sync, unused_name


async def back_up(source: Path, destination: Path) -> None:
    async with read_database(source) as database:
        _check_free(destination)
        try:
            with tempfile.TemporaryDirectory(dir=destination.parent.resolve(), prefix=".backup-") as folder:
                await _copy(database, copy := Path(folder, "colony.db"), destination)
                _move(copy, destination)
        except OSError as error:
            raise LedgerError(f"cannot write {destination}: {error.strerror}") from error


@asynccontextmanager
async def read_migrated(path: Path) -> AsyncIterator[Database]:
    """Open a colony.db to read. If its schema is older, read a migrated copy and leave the file unchanged."""
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(read_database(path))
        if await version_of(database) < schema.VERSION:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="colony-")), "colony.db")
            await _copy(database, copy, copy)
            database = await stack.enter_async_context(own_database(copy, drivers.connect))
        yield database


async def restore_from(backup: Path, path: Path) -> Path | None:
    """Replace the colony.db at `path`. Return the new name of the replaced file, if there was one."""
    _check_names(backup, path)
    with name_locked(path), ExitStack() as stack:
        real, copy = sidecar_path(path, ""), sidecar_path(path, ".restoring")
        file = stack.enter_context(file_locked(path)) if real.exists() else None
        try:
            _remove(copy)  # Left over if an earlier restore was killed.
            stack.callback(_remove, copy)
            await _copy_if_intact(backup, copy, path)
            if file:
                stale_wal.set_aside_if_stale(path, file)
                await _checkpoint(path)
            kept = _keep_replaced(real)
            sidecar_path(path, "-journal").unlink(missing_ok=True)
            _move(copy, real)
            # The copy is not in WAL mode, so if a kill leaves the old log here, it is known to be stale.
            for suffix in "-shm", "-wal":
                sidecar_path(path, suffix).unlink(missing_ok=True)
            sync(real.parent)
        except OSError as error:
            raise LedgerError(f"cannot restore {path}: {error.strerror}") from error
    return kept if file else None


def _check_free(destination: Path) -> None:
    # SQLite would replay a log that lies beside the destination into the copy.
    for taken in destination, Path(f"{destination}-wal"):
        if os.path.lexists(taken):
            raise LedgerError(f"{taken} exists, and a backup overwrites nothing; choose another name")


def _check_names(backup: Path, path: Path) -> None:
    if not backup.is_file():
        raise LedgerError(f"{backup} is not a file; name one that `colony backup` wrote")
    if any(own.exists() and backup.samefile(own) for own in (path, sidecar_path(path, ".restoring"))):
        raise LedgerError(f"{backup} is the colony's own file; name a backup")


async def _copy_if_intact(backup: Path, copy: Path, destination: Path) -> None:
    has_log = sidecar_path(backup, "-wal").exists()  # Without one, the folder may be read-only.
    try:
        async with read_database(backup, immutable=not has_log) as database:
            [(page_size,)] = await database.read("PRAGMA page_size")
            # SQLite reads the missing end of a last page as zeros.
            cut_short = (await anyio.Path(backup).stat()).st_size % page_size
            if cut_short or await database.read("PRAGMA integrity_check(1)") != [("ok",)]:
                raise damaged(backup)
            await _copy(database, copy, destination)
    except Damaged as error:
        raise Damaged(f"{backup} is damaged, and nothing was restored; use another backup") from error


async def _copy(database: Database, copy: Path, destination: Path) -> None:
    create_private(copy)
    try:
        await database.read("VACUUM INTO ?", copy.as_uri())
    except LedgerError as error:
        raise LedgerError(f"cannot copy to {destination}: {error.__cause__}") from error
    sync(copy)


def _move(copy: Path, destination: Path) -> None:
    copy.replace(destination)
    sync(destination.parent)


def _remove(copy: Path) -> None:
    for name in copy, Path(f"{copy}-journal"):
        name.unlink(missing_ok=True)


async def _checkpoint(path: Path) -> None:
    """Checkpoint the write-ahead log. A file that is damaged, or that is being read, keeps its log."""
    make_private(sidecar_path(path, ""))
    with suppress(LedgerError):
        async with connected(uri_of(path), path, drivers.connect) as database:
            await database.configure("PRAGMA wal_checkpoint(TRUNCATE)")


def _keep_replaced(path: Path) -> Path:
    """Hard-link the file and its log under new names, so that the original names always exist."""
    kept = unused_name(path, "replaced")
    for suffix in "-wal", "-journal", "":
        old, new = sidecar_path(path, suffix), sidecar_path(kept, suffix)
        if not old.exists() or (suffix and not old.stat().st_size):
            continue
        make_private(old)
        try:
            os.link(old, new)
        except OSError:  # Some file systems have no hard links.
            create_private(new)
            shutil.copyfile(old, new)
            sync(new)
    sync(path.parent)
    return kept

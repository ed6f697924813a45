"""Opening a colony.db, and transactions on it."""

import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from colony.errors import LedgerError
from colony.forks import never_freed_in_forks
from colony.ledger import drivers, migrations, schema, stale_wal
from colony.ledger.drivers import Connect, Driver, InlineDriver, Row, Statement
from colony.ledger.file_locks import InUse, OpenFile, file_locked, name_locked, opened, renew_lock
from colony.ledger.private_files import make_private, sidecar_path

logger = logging.getLogger("colony")

_MAX_CHECKED_BYTES = 64 << 20
_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_BETWEEN_STAMPS = 10.0
_TRIES_TO_MOVE_LOG = 20
_APPLICATION_ID = slice(68, 72)  # In the file's header.


class Damaged(LedgerError):
    """The file is truncated or corrupt."""


class DiskFull(LedgerError):
    """The transaction was rolled back, and may succeed later."""


class Database:
    """The writer has a connection of its own, so that no read waits for a commit.

    Methods other than `read_now` wait while another process has the file locked. The wait can be cancelled.
    """

    def __init__(self, driver: Driver, path: Path | None) -> None:
        self.path = path
        self._writer = self._reader = self._scanner = driver
        self._lookups = driver if isinstance(driver, InlineDriver) else None
        self._unsynced: InlineDriver | None = None
        self._process = os.getpid()
        self._unstamped_lock: int | None = None
        self._next_stamp = 0.0

    async def read(self, sql: str, *values: Any) -> list[Row]:
        return await self._run(self._reader, [(sql, values)], shield=False)

    async def read_bulk(self, sql: str, *values: Any) -> list[Row]:
        """Run a long read, such as a search, on a separate connection, so that other reads do not wait."""
        return await self._run(self._scanner, [(sql, values)], shield=False)

    def read_now(self, sql: str, *values: Any) -> list[Row]:
        """Look up a few rows by key without leaving the event loop, which costs far less than a thread."""
        assert self._lookups is not None, "only a database's owner has a connection for this"
        try:
            return self._lookups.read_now(sql, values)
        except sqlite3.Error as error:
            raise _explain(self.path, error) from error

    async def configure(self, pragma: str) -> None:
        """Change a setting of the writer's connection."""
        await self._run_alone((pragma, ()))

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run one transaction. Cancellation waits for it to end; if it is raised, nothing was written."""
        await self._stamp_if_due()
        await self._run(self._writer, [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())], shield=True)

    def write_now(self, statement: Statement) -> bool:
        """Write one small change from the event loop without fsync. Return whether that succeeded.

        The change survives a process crash. It survives a power cut only once the next `write` has ended.
        """
        if self._unsynced is None or self._unstamped_lock is not None or os.getpid() != self._process:
            return False
        try:
            self._unsynced.run_now([statement])
        except sqlite3.Error:  # `write` waits for a lock, and reports the rest.
            return False
        return True

    async def _run_alone(self, statement: Statement) -> list[Row]:
        return await self._run(self._writer, [statement], shield=True)

    async def _run(self, driver: Driver, statements: Sequence[Statement], *, shield: bool) -> list[Row]:
        name, waiting_since = _name_of(self.path), None
        if os.getpid() != self._process:
            raise LedgerError(f"{name} belongs to the process from which this one was forked")
        while True:
            try:
                with anyio.CancelScope(shield=shield):
                    rows = await driver.run(statements)
                break
            except sqlite3.Error as error:
                if not _code_of(error).startswith("SQLITE_BUSY"):
                    raise _explain(self.path, error) from error
            if waiting_since is None:
                waiting_since = time.monotonic()
                logger.warning("%s is locked by another process; waiting for it", name)
            await anyio.sleep(_SECONDS_BETWEEN_TRIES)
        if waiting_since is not None:
            logger.warning("%s is no longer locked, after %.1f s", name, time.monotonic() - waiting_since)
        return rows

    async def _stamp_if_due(self) -> None:
        """Stamp the file at the first write, not at opening, so that a refused boot leaves it unchanged."""
        if self._unstamped_lock is None or self.path is None or time.monotonic() < self._next_stamp:
            return
        self._next_stamp = time.monotonic() + _SECONDS_BETWEEN_STAMPS
        with suppress(DiskFull):  # The write itself may still fit.
            if await stale_wal.stamp_file(self.path, self._unstamped_lock, self._run_alone):
                self._unstamped_lock = None

    @asynccontextmanager
    async def _with_other_connections(self, path: Path, connect: Connect) -> AsyncIterator[None]:
        async def inline(uri: str) -> InlineDriver:
            return InlineDriver(uri)

        if self._lookups is not None:  # An inline writer is never in a transaction when a read comes.
            yield
            return
        async with (
            connected(uri_of(path, "mode=ro"), path, connect) as reads,
            connected(uri_of(path, "mode=ro"), path, drivers.connect_with_no_own_thread) as scans,
            connected(uri_of(path, "mode=ro"), path, inline) as lookups,
            connected(uri_of(path), path, inline) as unsynced,
        ):
            # After its first read a connection keeps a shared lock, and no process can lock it out.
            await lookups.read("SELECT count(*) FROM sqlite_master")
            for setting in "synchronous = NORMAL", "wal_autocheckpoint = 0", "busy_timeout = 0":
                await unsynced.configure(f"PRAGMA {setting}")
            self._reader, self._lookups, self._unsynced = reads._reader, lookups._lookups, unsynced._lookups
            self._scanner = scans._reader
            yield


def _name_of(path: Path | None) -> str:
    return str(path or "the colony in memory")


def _code_of(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")


def _explain(path: Path | None, error: sqlite3.Error) -> LedgerError:
    name = _name_of(path)
    match _code_of(error):
        case "SQLITE_FULL" | "SQLITE_IOERR_SHMSIZE":
            return DiskFull(f"{name}: the disk is full")
        case "SQLITE_NOTADB":
            return LedgerError(f"{name} is not a colony.db")
        case "SQLITE_CORRUPT":
            return damaged(path)
    return LedgerError(f"{name}: {error}")


def damaged(path: Path | None) -> Damaged:
    return Damaged(f"{_name_of(path)} is damaged; restore it from a backup")


async def version_of(database: Database) -> int:
    """Return the version of the schema, or 0 for an empty file."""
    [(application, version, tables)] = await database.read(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    )
    name = _name_of(database.path)
    if not tables:
        return 0
    if application != schema.APPLICATION_ID or version < 1:
        raise LedgerError(f"{name} is an SQLite file, but not a colony.db")
    if version > schema.VERSION:
        raise LedgerError(
            f"{name} has the newer schema {version}, and this colony reads {schema.VERSION}; upgrade it"
        )
    return int(version)


async def _check_pages(database: Database) -> None:
    """Damage in a file too large to check at every boot is reported when it is read."""
    [(size,)] = await database.read("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    if size <= _MAX_CHECKED_BYTES and await database.read("PRAGMA quick_check(1)") != [("ok",)]:
        raise damaged(database.path)


@asynccontextmanager
async def connected(uri: str, path: Path | None, connect: Connect) -> AsyncIterator[Database]:
    """One connection, with no check of what the file holds."""
    try:
        with anyio.CancelScope(shield=True):
            driver = await connect(uri)
    except sqlite3.Error as error:
        raise _explain(path, error) from error
    process = os.getpid()
    # A forked child that closed its copy of the connection could delete the parent's write-ahead log.
    with never_freed_in_forks(driver):
        try:
            yield Database(driver, path)
        finally:
            if os.getpid() == process:
                with anyio.CancelScope(shield=True):
                    await driver.close()


@asynccontextmanager
async def own_database(path: Path | None, connect: Connect) -> AsyncIterator[Database]:
    """Open a colony.db as its one writer, creating it if need be. With no path it lives in memory."""
    if path is None:
        async with connected(":memory:", None, connect) as database:
            await _upgrade(database, await version_of(database))
            yield database
        return
    with name_locked(path) as lock, file_locked(path) as file:
        stale_wal.set_aside_if_stale(path, file)
        # Do this before SQLite creates a log with the file's mode. Skip a file that is not a colony.db.
        if (header := file.header()) == b"" or header[_APPLICATION_ID] == schema.APPLICATION_ID.to_bytes(4):
            _make_all_private(path)
        # The writer closes last: that checkpoints the log and deletes it.
        async with connected(uri_of(path), path, connect) as database:
            version = await version_of(database)
            _make_all_private(path)
            upgraded = await _upgrade(database, version)
            database._unstamped_lock = lock
            if upgraded:
                await database._stamp_if_due()
            async with database._with_other_connections(path, connect):
                renew_lock(path, file)
                yield database


def _make_all_private(path: Path) -> None:
    for suffix in "", "-wal", "-shm", "-journal":
        make_private(sidecar_path(path, suffix))


async def _upgrade(database: Database, version: int) -> bool:
    """Make a file ready for writing, and say whether its schema had to change."""
    if version:
        await _check_pages(database)
    else:
        await database.configure("PRAGMA auto_vacuum = INCREMENTAL")  # It cannot be turned on later.
    await database.configure("PRAGMA journal_mode = WAL")
    await database.configure("PRAGMA synchronous = FULL")
    if version < schema.VERSION:
        await database.write(await migrations.upgrade(version, database.read))
    return version < schema.VERSION


@asynccontextmanager
async def read_database(path: Path, *, immutable: bool = False) -> AsyncIterator[Database]:
    """Open a colony.db of this schema or an older one to read, whether or not a colony is running on it.

    `immutable` is for a file that has no log and that nothing will write.
    """
    if not await anyio.Path(path).is_file():
        raise LedgerError(f"{path} does not exist; `colony run` or `colony apply` creates it")
    async with AsyncExitStack() as stack:
        try:
            file = stack.enter_context(opened(path))
        except OSError as error:
            raise LedgerError(f"cannot read {path}: {error.strerror}") from error
        await _clear_stale_log(path, file)
        uri = uri_of(path, "immutable=1" if immutable else "mode=ro")
        database = await stack.enter_async_context(connected(uri, path, drivers.connect))
        if not await version_of(database):
            raise LedgerError(f"{path} holds no colony yet")
        yield database


async def _clear_stale_log(path: Path, file: OpenFile) -> None:
    """Move a stale log aside. This briefly locks the file, so retry: its owner may be doing the same."""
    for _ in range(_TRIES_TO_MOVE_LOG):
        if not stale_wal.is_stale(path, file):
            return
        with suppress(InUse), name_locked(path), file_locked(path) as locked:
            stale_wal.set_aside_if_stale(path, locked)
            return
        await anyio.sleep(_SECONDS_BETWEEN_TRIES)
    raise InUse(f"{path} was replaced while a colony runs on it; stop that colony, and use `colony restore`")


def uri_of(path: Path, query: str = "") -> str:
    return path.resolve().as_uri() + (query and f"?{query}")

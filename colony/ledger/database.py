"""Opening a colony.db, and transactions on it."""

import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import anyio

from colony.errors import LedgerError
from colony.ledger import drivers, schema
from colony.ledger.drivers import Connect, Driver, InlineDriver, Row, Statement

_LARGEST_CHECKED = 64 << 20


class InUse(LedgerError):
    """Another colony owns the file."""


class DiskFull(LedgerError):
    """The transaction was rolled back, and may succeed later."""


class Database:
    """The writer has a connection of its own, so that no read waits for a commit."""

    def __init__(self, driver: Driver, path: Path | None) -> None:
        self.path = path
        self._writer = self._reader = driver
        self._lookups = driver if isinstance(driver, InlineDriver) else None

    async def read(self, sql: str, *values: Any) -> list[Row]:
        with _explained(self.path):
            return await self._reader.run([(sql, values)])

    def read_now(self, sql: str, *values: Any) -> list[Row]:
        """Look up a few rows by key without leaving the event loop, which costs far less than a thread."""
        assert self._lookups is not None
        try:
            return self._lookups.read_now(sql, values)
        except sqlite3.Error:
            with _explained(self.path):
                raise

    async def configure(self, pragma: str) -> None:
        """Change a setting of the writer's connection."""
        with _explained(self.path):
            await self._writer.run([(pragma, ())])

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run one transaction. Cancellation waits for it to end."""
        with anyio.CancelScope(shield=True), _explained(self.path):
            await self._writer.run([("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())])

    @asynccontextmanager
    async def _with_readers(self, uri: str, connect: Connect) -> AsyncIterator[None]:
        if self._lookups is not None:  # An inline writer is never in a transaction when a read comes.
            yield
            return
        async with _connected(uri, self.path, connect) as other:
            self._reader, self._lookups = other._reader, InlineDriver(uri)
            try:
                yield
            finally:
                await self._lookups.close()


def _name_of(path: Path | None) -> str:
    return str(path or "the colony in memory")


@contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    name = _name_of(path)
    try:
        yield
    except sqlite3.Error as error:
        match getattr(error, "sqlite_errorname", None):
            case "SQLITE_FULL" | "SQLITE_IOERR_SHMSIZE":
                raise DiskFull(f"{name}: the disk is full") from error
            case "SQLITE_NOTADB":
                raise LedgerError(f"{name} is not a colony.db") from error
            case "SQLITE_CORRUPT":
                raise damaged(path) from error
        raise LedgerError(f"{name}: {error}") from error


def beside(path: Path, suffix: str) -> Path:
    """Name a file that goes with a colony.db, however that is reached."""
    real = path.resolve()
    return real.with_name(real.name + suffix)


@contextmanager
def _owned(path: Path) -> Iterator[None]:
    # A file of its own: closing any descriptor of the database would drop SQLite's locks on it.
    try:
        if path.is_dir():
            raise LedgerError(f"{path} is a folder; name a file, such as {path / 'colony.db'}")
        lock = beside(path, ".lock").open("a")
    except OSError as error:
        raise LedgerError(f"cannot create {path}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"{path} is in use: another colony is running on it") from None
        yield


async def _version(database: Database) -> int:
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
    if size <= _LARGEST_CHECKED and await database.read("PRAGMA quick_check(1)") != [("ok",)]:
        raise damaged(database.path)


def damaged(path: Path | None) -> LedgerError:
    return LedgerError(f"{_name_of(path)} is damaged; restore it from a backup")


@asynccontextmanager
async def _connected(uri: str, path: Path | None, connect: Connect) -> AsyncIterator[Database]:
    with anyio.CancelScope(shield=True), _explained(path):
        driver = await connect(uri)
    try:
        yield Database(driver, path)
    finally:
        with anyio.CancelScope(shield=True):
            await driver.close()


@asynccontextmanager
async def own_database(path: Path | None, connect: Connect) -> AsyncIterator[Database]:
    """Open a colony.db as its one writer, creating it if need be. With no path it lives in memory."""
    async with AsyncExitStack() as stack:
        if path:
            stack.enter_context(_owned(path))
        uri = _uri(path) if path else ":memory:"
        database = await stack.enter_async_context(_connected(uri, path, connect))
        if version := await _version(database):
            await _check_pages(database)
        else:
            await database.configure("PRAGMA auto_vacuum = INCREMENTAL")  # It cannot be turned on later.
        await database.configure("PRAGMA journal_mode = WAL")
        await database.configure("PRAGMA synchronous = FULL")
        if version < schema.VERSION:
            await database.write([(sql, ()) for sql in schema.upgrade(version)])
        await stack.enter_async_context(database._with_readers(uri, connect))
        yield database


@asynccontextmanager
async def read_database(path: Path) -> AsyncIterator[Database]:
    """Open a colony.db to read, whether or not a colony is running on it."""
    if not await anyio.Path(path).is_file():
        raise LedgerError(f"{path} does not exist; `colony run` or `colony apply` creates it")
    async with _connected(_uri(path) + "?mode=ro", path, drivers.connect) as database:
        if not (version := await _version(database)):
            raise LedgerError(f"{path} holds no colony yet")
        if version < schema.VERSION:
            raise LedgerError(f"{path} has the older schema {version}; running a colony on it upgrades it")
        yield database


def _uri(path: Path) -> str:
    return path.resolve().as_uri()

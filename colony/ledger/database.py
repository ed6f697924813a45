"""Opening a colony.db, and transactions on it."""

import fcntl
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio

from colony.errors import LedgerError
from colony.ledger import drivers, schema
from colony.ledger.drivers import Connect, Driver, Row, Statement


class InUse(LedgerError):
    """Another colony owns the file."""


class DiskFull(LedgerError):
    """The transaction was rolled back, and may succeed later."""


class Database:
    def __init__(self, driver: Driver, path: Path | None) -> None:
        self.path = path
        self._driver = driver
        self._name = _name_of(path)
        self._turn = anyio.Lock()  # Readers share the connection, and must never see half a transaction.

    async def read(self, sql: str, *values: Any) -> list[Row]:
        async with self._turn:
            with _explained(self._name):
                return await self._driver.run([(sql, values)])

    async def write(self, statements: Sequence[Statement]) -> None:
        """Run one transaction. Cancellation waits for it to end."""
        with anyio.CancelScope(shield=True), _explained(self._name):
            async with self._turn:
                try:
                    await self._driver.run([("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())])
                except sqlite3.Error:
                    with suppress(sqlite3.Error):  # Some errors have rolled back already.
                        await self._driver.run([("ROLLBACK", ())])
                    raise


def _name_of(path: Path | None) -> str:
    return str(path or "the colony in memory")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        match getattr(error, "sqlite_errorname", None):
            case "SQLITE_FULL":
                raise DiskFull(f"{name}: the disk is full") from error
            case "SQLITE_NOTADB":
                raise LedgerError(f"{name} is not a colony.db") from error
            case "SQLITE_CORRUPT":
                raise LedgerError(f"{name} is damaged; restore it from a backup") from error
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


async def _is_new(database: Database, name: str) -> bool:
    [(application, version, tables)] = await database.read(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    )
    if not tables:
        return True
    if application != schema.APPLICATION_ID:
        raise LedgerError(f"{name} is an SQLite file, but not a colony.db")
    if version > schema.VERSION:
        raise LedgerError(
            f"{name} has schema {version}, and this colony reads {schema.VERSION}; upgrade colony"
        )
    return False


@asynccontextmanager
async def _connected(uri: str, path: Path | None, connect: Connect) -> AsyncIterator[Database]:
    with anyio.CancelScope(shield=True), _explained(_name_of(path)):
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
        new = await _is_new(database, _name_of(path))
        if new:
            await database.read("PRAGMA auto_vacuum = INCREMENTAL")  # It cannot be turned on later.
        await database.read("PRAGMA journal_mode = WAL")
        await database.read("PRAGMA synchronous = FULL")
        await database.read(f"PRAGMA journal_size_limit = {64 << 20}")
        if new:
            stamps = (
                f"PRAGMA application_id = {schema.APPLICATION_ID}",
                f"PRAGMA user_version = {schema.VERSION}",
            )
            await database.write([(sql, ()) for sql in (*schema.TABLES, *stamps)])
        yield database


@asynccontextmanager
async def read_database(path: Path) -> AsyncIterator[Database]:
    """Open a colony.db to read, whether or not a colony is running on it."""
    if not await anyio.Path(path).is_file():
        raise LedgerError(f"{path} does not exist; `colony run` or `colony apply` creates it")
    async with _connected(_uri(path) + "?mode=ro", path, drivers.connect) as database:
        if await _is_new(database, str(path)):
            raise LedgerError(f"{path} holds no colony yet")
        yield database


def _uri(path: Path) -> str:
    return path.resolve().as_uri()

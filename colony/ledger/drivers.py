"""SQLite drivers that run statements on one connection: inline, in a worker thread, or with aiosqlite."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import anyio.to_thread

Statement = tuple[str, Sequence[Any]]
Row = tuple[Any, ...]


class Driver(Protocol):
    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        """Run the statements in order, with no other task's between them, and return the rows of the last.

        If one fails, the transaction that they began is rolled back.
        """

    async def close(self) -> None: ...


Connect = Callable[[str], Awaitable[Driver]]


class _TransactionConnection(sqlite3.Connection):
    """Takes a whole transaction as the parameters of one `execute`.

    aiosqlite switches to its thread once per call, and each switch back has to wait for a busy event loop.
    """

    def execute(self, _sql: str, statements: Any = (), /) -> sqlite3.Cursor:
        *others, last = statements
        try:
            for statement in others:
                super().execute(*statement).fetchall()
            return super().execute(*last)
        except BaseException:
            with suppress(sqlite3.Error):  # Some errors have rolled back already.
                self.rollback()
            raise


# SQLite's own wait for a lock cannot be cancelled, so it is short, and `Database` tries again.
_OPTIONS: dict[str, Any] = {
    "uri": True,
    "isolation_level": None,
    "factory": _TransactionConnection,
    "timeout": 0.1,
}


def _run(connection: sqlite3.Connection, statements: Sequence[Statement]) -> list[Row]:
    return connection.execute("", statements).fetchall()


class InlineDriver:
    """Blocks the loop. For simulations, whose virtual clock would not wait for a thread."""

    def __init__(self, uri: str) -> None:
        self._connection = sqlite3.connect(uri, check_same_thread=False, **_OPTIONS)

    def read_now(self, sql: str, values: Sequence[Any]) -> list[Row]:
        return sqlite3.Connection.execute(self._connection, sql, values).fetchall()

    def run_now(self, statements: Sequence[Statement]) -> list[Row]:
        return _run(self._connection, statements)

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        await anyio.lowlevel.checkpoint()
        return self.run_now(statements)

    async def close(self) -> None:
        self._connection.close()


class _ThreadDriver:
    def __init__(self, uri: str) -> None:
        self._connection = sqlite3.connect(uri, check_same_thread=False, **_OPTIONS)
        # Use a separate limiter, so that cells that exhaust the default one cannot block commits.
        self._limiter = anyio.CapacityLimiter(1)

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        return await anyio.to_thread.run_sync(_run, self._connection, statements, limiter=self._limiter)

    async def close(self) -> None:
        await anyio.to_thread.run_sync(self._connection.close, limiter=self._limiter)


class _AiosqliteDriver:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        rows: list[Row] = await self._connection.execute_fetchall("", statements)
        return rows

    async def close(self) -> None:
        await self._connection.close()


async def connect_with_no_own_thread(uri: str) -> Driver:
    """For a connection that is seldom used. It borrows a worker thread for each call."""
    return _ThreadDriver(uri)


async def connect(uri: str) -> Driver:
    if uri == ":memory:":  # There is no disk to wait for, and a second connection could not see it.
        return InlineDriver(uri)
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return _ThreadDriver(uri)
    import aiosqlite

    return _AiosqliteDriver(await aiosqlite.connect(uri, **_OPTIONS))

"""Three ways to run statements on one SQLite connection without holding up the event loop's other tasks."""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import anyio
import anyio.lowlevel
import anyio.to_thread

Statement = tuple[str, Sequence[Any]]
Row = tuple[Any, ...]


class Driver(Protocol):
    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        """Run the statements in order, and return the rows of the last."""

    async def close(self) -> None: ...


Connect = Callable[[str], Awaitable[Driver]]


class _Connection(sqlite3.Connection):
    """Takes a whole transaction as the parameters of one `execute`.

    aiosqlite crosses to its thread once a call, and each way back waits for a busy event loop.
    """

    def execute(self, _sql: str, statements: Any = (), /) -> sqlite3.Cursor:
        *others, last = statements
        for statement in others:
            super().execute(*statement).fetchall()
        return super().execute(*last)


_OPTIONS: dict[str, Any] = {"uri": True, "isolation_level": None, "factory": _Connection}


class InlineDriver:
    """Blocks the loop. For simulations, whose virtual clock would not wait for a thread."""

    def __init__(self, uri: str) -> None:
        self._connection = sqlite3.connect(uri, check_same_thread=False, **_OPTIONS)

    def _run(self, statements: Sequence[Statement]) -> list[Row]:
        rows: list[Row] = self._connection.execute("", statements).fetchall()
        return rows

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        await anyio.lowlevel.checkpoint()
        return self._run(statements)

    async def close(self) -> None:
        self._connection.close()


class _ThreadDriver(InlineDriver):
    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        # Its own limiter, or cells that fill the default one would stop the commits.
        self._limiter = anyio.CapacityLimiter(1)

    async def run(self, statements: Sequence[Statement]) -> list[Row]:
        return await anyio.to_thread.run_sync(self._run, statements, limiter=self._limiter)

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


async def connect(uri: str) -> Driver:
    if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
        return _ThreadDriver(uri)
    import aiosqlite

    return _AiosqliteDriver(await aiosqlite.connect(uri, **_OPTIONS))

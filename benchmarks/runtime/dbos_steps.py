"""The workflow of `steps` on DBOS, with SQLite as durable as colony's: WAL mode and synchronous=FULL."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from benchmarks.runtime.flow import scratch

_FULL = 2


def run(workflows: int, steps: int) -> float:
    """Return steps a second."""
    import sqlalchemy
    from dbos import DBOS

    connections: list[sqlite3.Connection] = []

    # DBOS sets neither pragma. Listening on the class reaches the engine that DBOS builds for itself.
    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
    def make_durable(connection: sqlite3.Connection, record: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connections.append(connection)

    # The sync API is the faster one: the async API makes the same database calls, each through a thread.
    @DBOS.step()
    def add_one(value: int) -> int:
        return value + 1

    @DBOS.workflow()
    def count(steps: int) -> int:
        value = 0
        for _ in range(steps):
            value = add_one(value)
        return value

    def run_all(steps: int) -> None:
        handles = [DBOS.start_workflow(count, steps) for _ in range(workflows)]
        assert [handle.get_result() for handle in handles] == [steps] * workflows

    with scratch() as folder:
        path = Path(folder, "dbos.db")
        DBOS(
            config={
                "name": "bench",
                "system_database_url": f"sqlite:///{path}",
                "log_level": "ERROR",
                # SQLite has one writer. With the default of 20, the others sleep in its busy handler.
                "sys_db_pool_size": 1,
                # A file cannot drop the connection, so spare DBOS a query before each transaction.
                "db_engine_kwargs": {"pool_pre_ping": False},
            }
        )
        DBOS.launch()
        try:
            run_all(1)
            began = time.perf_counter()
            run_all(steps)
            seconds = time.perf_counter() - began
            assert {_pragmas(connection) for connection in connections} == {("wal", _FULL)}
            with closing(sqlite3.connect(path)) as reader:
                [(recorded,)] = reader.execute("SELECT count(*) FROM operation_outputs")
            assert recorded == workflows * (1 + steps)
        finally:
            DBOS.destroy()
    return workflows * steps / seconds


def _pragmas(connection: sqlite3.Connection) -> tuple[str, int]:
    [(mode,)] = connection.execute("PRAGMA journal_mode")
    [(synchronous,)] = connection.execute("PRAGMA synchronous")
    return mode, synchronous

import gzip
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from colony import LedgerError, open_colony, open_ledger
from colony.ledger import drivers, schema
from colony.ledger.backup import back_up
from colony.ledger.database import own_database
from tests.ledger.processes import holding
from tests.specimens import Add, Counter

backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


async def count(path, amount=1):
    async with open_colony(path) as colony:
        return await (await colony.spawn("/n", Counter())).ask(Counter.add, Add(amount))


async def read(path):
    async with open_ledger(path) as ledger:
        return await ledger.graph()


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@backends
def test_commits_go_through_the_log_with_synchronous_full(tmp_path, backend):
    async def main():
        async with own_database(tmp_path / "c.db", drivers.connect) as database:
            await database.write(
                [("CREATE TABLE seen AS SELECT * FROM pragma_journal_mode, pragma_synchronous", ())]
            )
            return await database.read("SELECT * FROM seen")

    assert anyio.run(main, backend=backend) == [("wal", 2)]


async def test_one_colony_owns_a_file_however_it_is_reached_and_others_may_read(tmp_path):
    (tmp_path / "link.db").symlink_to("c.db")
    async with open_colony(tmp_path / "c.db") as colony:
        await colony.spawn("/n", Counter())
        with pytest.raises(LedgerError, match=r"link\.db is in use"):
            await count(tmp_path / "link.db")
        assert (await read(tmp_path / "link.db")).revision == 1
    assert await count(tmp_path / "link.db") == 1


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


SPOILED = {
    "is not a colony.db": lambda path: path.write_text("notes\n" * 100),
    "an SQLite file, but not a colony.db": lambda path: sql(path, "PRAGMA application_id = 7"),
    "newer schema 99": lambda path: sql(path, "PRAGMA user_version = 99"),
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "is damaged;": lambda path: overwrite(path, path.stat().st_size - 8192, b"\xff" * 8192),
    "is damaged; restore": lambda path: sql(path, "UPDATE nodes SET node = x'c1'"),
}


@backends
@pytest.mark.parametrize("cause", SPOILED)
def test_a_file_that_cannot_be_used_is_refused_by_name_and_left_alone(tmp_path, cause, backend):
    anyio.run(count, path := tmp_path / "c.db")
    SPOILED[cause](path)
    before = path.read_bytes()
    with pytest.raises(LedgerError, match=rf"c\.db .*{cause}"):
        anyio.run(count, path, backend=backend)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "cause"), [("nowhere/c.db", "cannot create"), (".", "is a folder")])
async def test_a_path_that_cannot_be_a_file_is_refused(tmp_path, name, cause):
    with pytest.raises(LedgerError, match=cause):
        await count(tmp_path / name)


@pytest.mark.parametrize("name", ["a b?c#d%20.db", "späť.db", "d" * 120 + "/c.db"], ids=lambda name: name[:8])
async def test_any_file_name_will_do(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    assert [await count(path), await count(path), path.is_file()] == [1, 2, True]


async def test_a_migration_gives_the_schema_of_a_new_file(tmp_path):
    old, new = tmp_path / "old.db", tmp_path / "new.db"
    old.write_bytes(gzip.decompress(Path(__file__).with_name("schema-1.db.gz").read_bytes()))
    assert (await read(old)).revision == 3
    assert sql(old, "PRAGMA user_version") == [(1,)]  # Reading leaves it to the release that wrote it.
    for path in old, new:
        async with open_colony(path):
            pass
    definitions = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert sql(old, definitions) == sql(new, definitions)
    assert sql(old, "PRAGMA user_version") == [(schema.VERSION,)]


async def test_a_backup_of_a_running_colony_is_a_colony_and_overwrites_nothing(tmp_path):
    async with open_colony(tmp_path / "c.db") as colony:
        counter = await colony.spawn("/n", Counter())
        await counter.ask(Counter.add, Add(5))
        await back_up(tmp_path / "c.db", tmp_path / "copy ?.db")
        await counter.ask(Counter.add, Add(5))
        with pytest.raises(LedgerError, match="overwrites nothing"):
            await back_up(tmp_path / "c.db", tmp_path / "copy ?.db")
        with pytest.raises(LedgerError, match="cannot write"):
            await back_up(tmp_path / "c.db", tmp_path / "nowhere/copy.db")
    assert await count(tmp_path / "copy ?.db", 0) == 5
    assert sql(tmp_path / "copy ?.db", "PRAGMA auto_vacuum") == [(2,)]


def put(key):
    return "INSERT INTO meta VALUES (?, 1)", [key]


KEYS = "SELECT count(*) FROM meta WHERE key LIKE 'k%'"
SLOW = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) SELECT count(*) FROM n"


@backends
def test_no_read_sees_half_a_transaction_and_none_is_cut_by_cancellation(tmp_path, backend):
    async def main():
        seen, written = set(), []

        async def write(database, name):
            for n in range(4):
                with anyio.move_on_after(0.002):
                    await database.write([put(f"k{name}{n}a"), (SLOW, [20_000]), put(f"k{name}{n}b")])
                    written.append(n)
                with pytest.raises(LedgerError, match="no such table"):
                    await database.write([put(f"k{name}{n}c"), ("DELETE FROM missing", ())])

        async def look(database):
            while len(written) < 12:
                with anyio.move_on_after(0.001):
                    await database.read(SLOW, 5_000)
                seen.update(await database.read(KEYS), database.read_now(KEYS))

        async with own_database(tmp_path / "c.db", drivers.connect) as database:
            with anyio.fail_after(30):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(look, database)
                    for name in "xyz":
                        tasks.start_soon(write, database, name)
            assert database.read_now(KEYS) == [(24,)]
        assert len(seen) > 1
        assert not [count for (count,) in seen if count % 2]

    anyio.run(main, backend=backend)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["c.db", "c.db.lock"]


def waits(caplog):
    return [record.getMessage().split(" is ")[1].split(",")[0] for record in caplog.records]


@backends
def test_a_write_waits_out_another_write_lock_while_the_loop_and_reads_go_on(tmp_path, backend, caplog):
    async def main():
        async with own_database(path := tmp_path / "c.db", drivers.connect) as database:
            with closing(sqlite3.connect(path, isolation_level=None)) as shell:
                shell.execute("BEGIN IMMEDIATE")
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(database.write, [put("k")])
                    rounds, end = 0, time.monotonic() + 0.6
                    while time.monotonic() < end:
                        assert database.read_now(KEYS) == await database.read(KEYS) == [(0,)]
                        rounds += 1
                    shell.execute("COMMIT")
            assert database.read_now(KEYS) == [(1,)]
            assert rounds > 30

    anyio.run(main, backend=backend)
    assert waits(caplog) == ["locked by another process; waiting for it", "no longer locked"]


@backends
def test_a_wait_for_a_lock_ends_at_a_deadline_with_nothing_written(tmp_path, backend):
    async def main():
        async with own_database(path := tmp_path / "c.db", drivers.connect) as database:
            with closing(sqlite3.connect(path, isolation_level=None)) as shell:
                shell.execute("BEGIN IMMEDIATE")
                with anyio.move_on_after(0.2, shield=True) as scope:
                    await database.write([put("k1")])
            assert scope.cancelled_caught
            await database.write([put("k2")])
            assert database.read_now(KEYS) == [(1,)]

    anyio.run(main, backend=backend)


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
async def test_a_boot_waits_out_an_exclusive_lock(tmp_path, mode, caplog):
    await count(path := tmp_path / "c.db")
    async with anyio.create_task_group() as tasks:
        with holding(path, f"PRAGMA journal_mode = {mode}; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE"):
            tasks.start_soon(count, path)
            await anyio.sleep(0.4)
    assert await count(path, 0) == 2
    assert waits(caplog) == ["locked by another process; waiting for it", "no longer locked"]

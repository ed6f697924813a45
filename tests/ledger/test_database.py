import sqlite3
from contextlib import closing

import anyio
import pytest

from colony import LedgerError, open_colony, open_ledger
from colony.colony import parts_of
from colony.ledger import schema
from colony.ledger.backup import back_up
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
        async with open_colony(tmp_path / "c.db") as colony:
            await colony.spawn("/n", Counter())
            return await parts_of(colony)[0].database.read(
                "SELECT * FROM pragma_journal_mode, pragma_synchronous"
            )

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


async def test_an_older_schema_is_migrated_in_one_transaction(tmp_path, monkeypatch):
    await count(path := tmp_path / "c.db")
    monkeypatch.setattr(schema, "VERSION", schema.VERSION + 1)
    with pytest.raises(LedgerError, match="older schema"):
        await read(path)
    monkeypatch.setitem(schema.MIGRATIONS, schema.VERSION - 1, ("CREATE TABLE later (x)", "this fails"))
    with pytest.raises(LedgerError):
        await count(path)
    monkeypatch.setitem(schema.MIGRATIONS, schema.VERSION - 1, ("CREATE TABLE later (x)",))
    assert await count(path) == 2
    assert sql(path, "SELECT user_version, (SELECT count(*) FROM later) FROM pragma_user_version") == [
        (schema.VERSION, 0)
    ]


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

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from cells.argus.receipts.chain import digest
from colony.testing import run
from tests.cells.argus.rig import WINDOW, change, rig

ROW = "name = 'receipts' AND row_key = ?"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("argus") / "colony.db"

    async def main():
        async with rig([change(why="less\x1b[2J")], db=path) as argus:
            await argus.tick()
            await argus.begin()
            await argus.tick()
            await argus.after(2 * WINDOW)

    run(main)
    return path.read_bytes()


@pytest.fixture
def db(colony, original):
    Path("colony.db").write_bytes(original)
    with closing(sqlite3.connect("colony.db", isolation_level=None)) as connection:
        yield connection


def rewrite(db, seq, *, reseal=False, **values):
    [(data,)] = db.execute(f"SELECT row FROM cell_rows WHERE {ROW}", [seq])
    row = msgspec.msgpack.decode(data) | values
    row |= {"hash": digest(row)} if reseal else {}
    db.execute(f"UPDATE cell_rows SET row = ? WHERE {ROW}", [msgspec.msgpack.encode(row), seq])


def test_receipts_are_listed_and_an_untouched_chain_verifies(colony, db):
    rows = [json.loads(line) for line in colony("receipts", "--json")[1].splitlines()]
    assert [row["outcome"] for row in rows] == ["idle", "applied", "skipped", "kept"]
    assert json.loads(colony("receipts", "--verify", "--json")[1]) == {
        "verified": 4,
        "hash": rows[-1]["hash"],
    }
    assert [json.loads(x)["seq"] for x in colony("receipts", "--json", "--last", 2)[1].splitlines()] == [3, 4]
    text = colony("receipts")[1]
    assert "/worker effort 100 -> 50: less\\x1b[2J" in text
    assert "-50.0% (99% interval -50.0% to -50.0%" in text


@pytest.mark.parametrize(
    ("tamper", "found"),
    [
        (lambda db: rewrite(db, 2, outcome="idle"), "receipt 2 was edited"),
        (lambda db: rewrite(db, 4, extra=b"1"), "receipt 4 was edited"),
        (lambda db: rewrite(db, 2, outcome="idle", reseal=True), "receipt 2 was replaced"),
        (lambda db: rewrite(db, 4, outcome="idle", reseal=True), "receipt 4 was replaced"),
        (
            lambda db: db.execute(f"UPDATE cell_rows SET row = 'text' WHERE {ROW}", [3]),
            "receipt 3 was edited",
        ),
        (lambda db: db.execute(f"UPDATE cell_rows SET row = x'c1' WHERE {ROW}", [3]), "receipt 3 was edited"),
        (lambda db: db.execute(f"DELETE FROM cell_rows WHERE {ROW}", [1]), "receipt 1 is missing"),
        (lambda db: db.execute(f"DELETE FROM cell_rows WHERE {ROW}", [3]), "receipt 3 is missing"),
        (lambda db: db.execute(f"DELETE FROM cell_rows WHERE {ROW}", [4]), "receipt 4 is missing"),
        (lambda db: db.execute("DELETE FROM cell_rows WHERE name = 'receipts'"), "receipt 1 is missing"),
        (lambda db: db.execute("DELETE FROM cell_rows WHERE name = 'head'"), "receipt 1 lies past"),
    ],
)
def test_verify_finds_an_edited_or_missing_row(colony, db, tamper, found):
    tamper(db)
    status, output, errors = colony("receipts", "--verify")
    assert (status, output) == (1, "")
    assert errors.startswith(f"colony: {found}")

import gzip
import itertools
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from colony import LedgerError, open_colony
from colony.ledger.backup import back_up, restore_from
from tests.ledger.processes import ROOT, count, crash, holding, python


@pytest.fixture
def files(tmp_path):
    """A backup that counts 5, and a crashed colony that counts 6 in its log."""
    anyio.run(count, path := tmp_path / "c.db", 5)
    anyio.run(back_up, path, backup := tmp_path / "b.db")
    crash(path, 1)
    return backup, path


def test_the_command_restores_and_names_the_file_that_it_replaced(files):
    backup, path = files
    command = [sys.executable, "-m", "colony.cli", "restore", backup, "--db", path]
    kept = Path(
        subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split()[-1]
    )
    names = {file.name for file in path.parent.iterdir()}
    assert names - {"c.db.sock"} == {"b.db", "c.db", "c.db.lock", kept.name}
    assert [anyio.run(count, path), anyio.run(count, kept)] == [5, 6]


async def test_a_log_that_a_reader_holds_is_kept_with_the_replaced_file(files):
    backup, path = files
    with holding(path, "BEGIN; SELECT * FROM meta"):
        crash(path, 1)
        kept = await restore_from(backup, path)
        assert await count(path) == 5
    assert await count(kept) == 7


async def test_a_damaged_or_missing_file_is_restored(files):
    backup, path = files
    path.write_text("notes\n" * 100)
    assert await restore_from(backup, path)
    assert await restore_from(backup, path.with_name("new.db")) is None
    assert [await count(path), await count(path.with_name("new.db"))] == [5, 5]


async def test_a_running_colony_is_not_replaced(files):
    backup, path = files
    async with open_colony(path):
        path.with_name("c.db.lock").unlink()
        with pytest.raises(LedgerError, match="is in use"):
            await restore_from(backup, path)
    assert await count(path) == 6


async def test_an_incomplete_or_invalid_backup_is_refused(files):
    backup, path = files
    whole = backup.read_bytes()
    for cause, content in [
        ("holds no colony", b""),
        (r"not a colony\.db", b"notes\n" * 100),
        ("use another backup", whole[:-4096]),
        ("use another backup", whole[:-1]),
        ("use another backup", whole[:-8192] + b"\xff" * 8192),
        ("newer schema", whole[:60] + (99).to_bytes(4) + whole[64:]),
    ]:
        backup.write_bytes(content)
        with pytest.raises(LedgerError, match=cause):
            await restore_from(backup, path)
    for cause, name in ("own file", path), ("not a file", path.with_name("nothing")):
        with pytest.raises(LedgerError, match=cause):
            await restore_from(name, path)
    assert [await count(path), list(path.parent.glob("c.db.re*"))] == [6, []]


async def test_an_older_schema_is_backed_up_and_restored_as_it_is(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((ROOT / "tests/ledger/schema-1.db.gz").read_bytes()))
    await back_up(tmp_path / "old.db", tmp_path / "b.db")
    await restore_from(tmp_path / "b.db", tmp_path / "c.db")
    with closing(sqlite3.connect(tmp_path / "c.db")) as restored:
        assert restored.execute("PRAGMA user_version").fetchall() == [(1,)]


# Each run is forked, and killed just before its nth use of the file system.
KILLER = """
import itertools, os, sys, anyio, aiosqlite
from pathlib import Path
from colony.ledger.backup import restore_from
print()
for line in sys.stdin:
    nth, backup, path = line.split()
    if not (child := os.fork()):
        uses = itertools.count()
        def hook(event, _):
            if event in ("os.link", "os.remove", "os.rename", "sqlite3.connect") and next(uses) == int(nth):
                os.kill(os.getpid(), 9)
        sys.addaudithook(hook)
        anyio.run(restore_from, Path(backup), Path(path))
        os._exit(0)
    print(os.waitpid(child, 0)[1])
"""


def test_a_restore_that_is_killed_leaves_the_old_colony_or_the_new(files, tmp_path_factory):
    backup, path = files
    path.with_name("c.db.sock").unlink()
    outcomes = []
    with python("-uc", KILLER) as killer:
        for nth in itertools.count():
            folder = shutil.copytree(path.parent, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)
            killer.stdin.write(f"{nth} {backup} {folder / 'c.db'}\n")
            status = int(killer.stdout.readline())
            outcomes.append(anyio.run(count, folder / "c.db"))
            if outcomes[-1] == 5:
                assert [anyio.run(count, kept) for kept in list(folder.glob("*.replaced-*"))] == [6]
            if status != 9:
                break
    assert status == 0
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes[:-1]) == {5, 6}

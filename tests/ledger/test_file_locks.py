import fcntl
import os
import subprocess
import sys
from contextlib import AsyncExitStack

import anyio
import pytest

from colony import open_colony, open_ledger
from colony.ledger.file_locks import InUse
from tests.ledger.processes import count, running


def delete_the_lock(path):
    path.with_name("c.db.lock").unlink()
    return path


def link(path):
    os.link(path, other := path.with_name("other.db"))
    return other


def symlink(path):
    (other := path.with_name("other.db")).symlink_to(delete_the_lock(path))
    return other


def rename(path):
    return path.rename(path.with_name("other.db"))


ways = pytest.mark.parametrize("reach", [delete_the_lock, link, symlink, rename])


def sqlite_holds_its_lock(path):
    """Ask from another process, about the bytes that SQLite locks for a reader."""
    program = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), 6, 510, 2**30 + 2)"
    return (
        b"BlockingIOError"
        in subprocess.run([sys.executable, "-c", program, path], capture_output=True).stderr
    )


@ways
async def test_another_process_cannot_own_the_file_under_any_name(tmp_path, reach):
    with running(path := tmp_path / "c.db") as order:
        assert order("add 1") == "1"
        with pytest.raises(InUse):
            await count(reach(path))
        assert order("add 1") == "2"


@ways
async def test_a_refusal_in_the_same_process_does_not_drop_sqlites_locks(tmp_path, reach):
    async with open_colony(path := tmp_path / "c.db"):
        with pytest.raises(InUse):
            await count(other := reach(path))
        assert sqlite_holds_its_lock(other)
    assert not sqlite_holds_its_lock(other)


async def test_a_reader_and_an_owner_do_not_drop_each_others_locks(tmp_path):
    async with AsyncExitStack() as owner:
        await owner.enter_async_context(open_colony(path := tmp_path / "c.db"))
        async with open_ledger(path):
            pass
        assert sqlite_holds_its_lock(path)
    async with open_ledger(path):
        assert await count(path, 1) == 1
        assert sqlite_holds_its_lock(path)
        with running(path) as order:
            assert order("add 1") == "2"


async def test_an_older_release_and_this_one_exclude_each_other(tmp_path):
    with (tmp_path / "c.db.lock").open("a") as older:
        async with open_colony(tmp_path / "c.db"):
            with pytest.raises(BlockingIOError):
                fcntl.flock(older, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(older, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(InUse):
            await count(tmp_path / "c.db")


async def test_the_lock_outside_linux_is_still_held_after_the_boot(tmp_path, monkeypatch):
    monkeypatch.setattr("colony.ledger.file_locks.sys", type("System", (), {"platform": "darwin"}))
    program = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), 6, 1, 2**30 + 1024)"
    async with open_colony(path := tmp_path / "c.db"):
        assert (await anyio.run_process([sys.executable, "-c", program, path], check=False)).returncode
    await anyio.run_process([sys.executable, "-c", program, path])

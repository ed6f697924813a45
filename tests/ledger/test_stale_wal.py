import shutil

import pytest

from colony import LedgerError, open_ledger
from colony.ledger.backup import back_up
from tests.ledger.processes import count, crash, holding, running


def set_aside(folder):
    return list(folder.glob("c.db.stale-log-*"))


async def plain_copy(source, destination):
    shutil.copyfile(source, destination)


@pytest.mark.parametrize("take", [back_up, plain_copy])
@pytest.mark.parametrize(("put_back", "writes"), [(shutil.copyfile, 1), (shutil.move, 60)])
async def test_a_copy_put_over_a_crashed_file_is_not_mixed_with_its_log(tmp_path, take, put_back, writes):
    await count(path := tmp_path / "c.db", 5)
    await take(path, tmp_path / "b.db")
    crash(path, *[1] * writes)
    log = (tmp_path / "c.db-wal").read_bytes()
    put_back(tmp_path / "b.db", path)
    assert await count(path) == 5
    assert [file.read_bytes() for file in set_aside(tmp_path)] == [log]


@pytest.mark.parametrize("take", [back_up, plain_copy])
async def test_a_reader_that_comes_first_sees_the_copy(tmp_path, take):
    await count(path := tmp_path / "c.db", 5)
    await take(path, tmp_path / "b.db")
    crash(path, 1)
    shutil.copyfile(tmp_path / "b.db", path)
    await back_up(path, tmp_path / "again.db")
    assert [await count(tmp_path / "again.db"), await count(path)] == [5, 5]


async def test_a_reader_refuses_a_file_that_was_replaced_under_a_running_colony(tmp_path):
    with running(path := tmp_path / "c.db") as order:
        order("add 1")
        await back_up(path, tmp_path / "b.db")
        (tmp_path / "b.db").replace(path)
        with pytest.raises(LedgerError, match="replaced while a colony runs"):
            async with open_ledger(path):
                pass
    assert not set_aside(tmp_path)


async def test_the_log_of_a_deleted_file_is_kept(tmp_path):
    crash(path := tmp_path / "c.db", 1)
    path.unlink()
    assert [await count(path), len(set_aside(tmp_path))] == [0, 1]


async def test_a_genuine_log_is_replayed_after_every_crash_of_a_restored_file(tmp_path):
    await count(tmp_path / "first.db", 5)
    await back_up(tmp_path / "first.db", path := tmp_path / "c.db")
    crash(path, 1)
    crash(path, *[1] * 60)
    with holding(path, "BEGIN; SELECT * FROM meta"):  # No checkpoint can end.
        crash(path, 1)
    crash(path, 1)
    (tmp_path / "c.db.lock").unlink()
    assert [await count(path), set_aside(tmp_path)] == [68, []]


async def test_a_file_that_is_brought_with_its_own_log_keeps_it(tmp_path):
    crash(tmp_path / "c.db", 1)
    crash(tmp_path / "other.db", 7)
    for suffix in "", "-wal":
        shutil.copyfile(tmp_path / f"other.db{suffix}", tmp_path / f"c.db{suffix}")
    assert [await count(tmp_path / "c.db"), set_aside(tmp_path)] == [7, []]

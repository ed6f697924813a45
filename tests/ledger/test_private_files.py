import os

import pytest

from colony import LedgerError, open_colony
from colony.ledger.backup import back_up, restore_from
from tests.ledger.processes import count, crash


def modes(folder):
    return {file.name: file.stat().st_mode & 0o777 for file in folder.iterdir()}


@pytest.fixture(params=[0, 0o022])
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


async def test_files_are_private_from_the_start(tmp_path, umask, monkeypatch):
    monkeypatch.setattr("pathlib.Path.chmod", lambda *_: None)
    async with open_colony(tmp_path / "c.db"):
        await back_up(tmp_path / "c.db", tmp_path / "b.db")
        assert {"c.db", "c.db-wal", "c.db-shm", "c.db.lock", "b.db"} <= modes(tmp_path).keys()
        assert set(modes(tmp_path).values()) == {0o600}
    (tmp_path / "b.db").unlink()
    await back_up(tmp_path / "c.db", tmp_path / "b.db")
    await restore_from(tmp_path / "b.db", tmp_path / "c.db")
    assert set(modes(tmp_path).values()) == {0o600}


async def test_the_files_of_an_older_release_are_made_private(tmp_path):
    crash(tmp_path / "c.db", 1)
    for file in tmp_path.iterdir():
        file.chmod(0o644)
    await back_up(tmp_path / "c.db", tmp_path / "b.db")
    async with open_colony(tmp_path / "c.db"):
        assert set(modes(tmp_path).values()) == {0o600}


async def test_a_file_named_by_mistake_keeps_its_mode(tmp_path):
    (notes := tmp_path / "notes").write_text("notes\n" * 100)
    notes.chmod(0o644)
    with pytest.raises(LedgerError, match=r"not a colony\.db"):
        await count(notes)
    assert modes(tmp_path)["notes"] == 0o644
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(LedgerError, match="not a regular file"):
        await count(tmp_path / "pipe")

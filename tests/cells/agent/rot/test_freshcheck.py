import json
import os
import time
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from cells.agent.commands.freshcheck import freshcheck
from cells.agent.timestamps import parse_time
from tests.cells.agent.rig import DAY, HOUR, colony_command, commit, git

NOW = time.time()
BEFORE, RELAUNCH, AFTER = NOW - 9 * DAY, NOW - DAY, NOW - HOUR


@pytest.fixture(autouse=True)
def _own_hashes(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def check(*paths: Path, since: float = RELAUNCH) -> dict[str, tuple[str, str]]:
    (app := typer.Typer()).command()(freshcheck)
    done = CliRunner().invoke(
        app, [*map(str, paths), "--since", str(since), "--json"], catch_exceptions=False
    )
    rows = map(json.loads, done.stdout.splitlines())
    return {Path(row["path"]).name: (row["status"], row["evidence"]) for row in rows}


def test_git_overrules_an_mtime_that_is_too_old_or_too_new(tmp_path: Path) -> None:
    commit(tmp_path, {"touched": "a", "kept up": "a", "edited": "a", "*": "a"}, BEFORE)
    commit(tmp_path, {"kept up": "b"}, AFTER)
    os.utime(tmp_path / "kept up", (BEFORE, BEFORE))
    (tmp_path / "edited").write_text("b")
    (tmp_path / "untracked").write_text("b")
    assert check(tmp_path) == {
        "touched": ("FOSSIL", "git"),
        "*": ("FOSSIL", "git"),
        "kept up": ("LIVE", "git"),
        "edited": ("LIVE", "mtime"),
        "untracked": ("LIVE", "mtime"),
    }


def test_a_rename_a_chmod_a_round_trip_or_a_checkout_renews_nothing(tmp_path: Path) -> None:
    commit(tmp_path, {"old name": "some notes\n", "mode": "m", "trip": "t", "restored": "r"}, BEFORE)
    git(tmp_path, "mv", "old name", "new name")
    (tmp_path / "mode").chmod(0o755)
    commit(tmp_path, {"trip": "away", "restored": "newer"}, AFTER)
    commit(tmp_path, {"trip": "t"}, AFTER + 1)
    git(tmp_path, "checkout", "HEAD~2", "--", "restored")
    assert check(tmp_path) == dict.fromkeys(("new name", "mode", "trip", "restored"), ("FOSSIL", "git"))


def test_a_merge_is_dated_by_whether_its_content_is_new(tmp_path: Path) -> None:
    commit(tmp_path, {"brought": "a", "resolved": "a"}, BEFORE)
    git(tmp_path, "checkout", "-b", "side")
    commit(tmp_path, {"brought": "b", "resolved": "b"}, BEFORE + 1)
    git(tmp_path, "checkout", "main")
    git(tmp_path, "merge", "--no-ff", "--no-commit", "side")
    commit(tmp_path, {"resolved": "c"}, AFTER)
    assert check(tmp_path) == {"brought": ("FOSSIL", "git"), "resolved": ("LIVE", "git")}


def test_without_git_an_earlier_hash_shows_that_a_touch_changed_nothing(tmp_path: Path) -> None:
    for name in "touched", "rewritten":
        (tmp_path / name).write_text("a")
        os.utime(tmp_path / name, (BEFORE, BEFORE))
    assert set(check(tmp_path).values()) == {("FOSSIL", "mtime")}
    (tmp_path / "touched").touch()
    (tmp_path / "rewritten").write_text("b")
    os.utime(tmp_path / "rewritten", (BEFORE, BEFORE))
    for _ in range(2):
        assert check(tmp_path) == {"touched": ("FOSSIL", "hash"), "rewritten": ("LIVE", "hash")}


def test_a_repository_with_no_commit_falls_back_to_mtime(tmp_path: Path) -> None:
    git(tmp_path, "init")
    (tmp_path / "notes").write_text("a")
    assert check(tmp_path) == {"notes": ("LIVE", "mtime")}


def test_a_missing_file_fails_the_command_and_the_others_are_still_labelled(tmp_path: Path) -> None:
    (tmp_path / "here").touch()
    done = colony_command("freshcheck", tmp_path / "gone", tmp_path / "here", "--since", "2h")
    assert (done.returncode, done.stdout.split()[0]) == (1, "LIVE")
    assert "gone: No such file" in done.stderr and done.stderr.count("\n") == 1
    done = colony_command("freshcheck", tmp_path, "--since", "01/02/2026")
    assert done.returncode == 2 and "is no time" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-01T00:00:00Z",
        " 2026-01-01 01:00 +0100\r\n",
        "2026-01-01 00:00:00 utc",
        "1767225600",
        "@1767225600.0",
        "Thu, 01 Jan 2026 00:00:00 GMT",
    ],
)
def test_a_time_may_be_written_in_several_ways(text: str) -> None:
    assert parse_time(text) == 1767225600


@pytest.mark.parametrize("text", ["1767225600000", "Thu, 01 Jan 2026 00:00:00 CEST", "15", ""])
def test_a_time_that_would_be_a_guess_is_refused(text: str) -> None:
    with pytest.raises(ValueError, match=r"no time|milliseconds"):
        parse_time(text)


def test_a_relaunch_in_the_future_is_refused(tmp_path: Path) -> None:
    done = colony_command("freshcheck", tmp_path, "--since", "2999-01-01")
    assert done.returncode == 2 and "in the future" in done.stderr

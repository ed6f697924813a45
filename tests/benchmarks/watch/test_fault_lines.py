import subprocess

import pytest

from benchmarks.watch.fault_lines import digest, rebuild


@pytest.fixture
def commit(tmp_path):
    (tmp_path / "test.log").write_text("10:00 the kettle is dry\n10:01 no tea left, sorry\n")
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add a log"]:
        subprocess.run([*git, *command], capture_output=True, check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def reference(commit, text):
    return f"{commit} test.log {len(text)} {digest(text)}\n"


def test_parts_of_lines_come_from_the_commit_in_the_order_of_the_list(tmp_path, commit):
    (tmp_path / "test.log").write_text("rewritten since\n")
    references = "# A comment\n" + reference(commit, b"no tea left") + reference(commit, b"kettle is dry")
    assert rebuild(tmp_path, references) == b"no tea left\nkettle is dry\n"


def test_a_line_that_does_not_match_is_named(tmp_path, commit):
    with pytest.raises(SystemExit, match=f"test.log at {commit} has no 7 bytes with the hash"):
        rebuild(tmp_path, reference(commit, b"no milk"))


def test_a_missing_commit_gives_the_command_that_fetches_it(tmp_path, commit):
    with pytest.raises(SystemExit, match=f"fetch origin {'1' * 40}$"):
        rebuild(tmp_path, reference(commit, b"no tea left") + reference("1" * 40, b"no tea left"))

from pathlib import Path

import pytest

from colony.llm.model_files import cache_entry, why_missing


@pytest.mark.parametrize("name", ["owner/repo", "owner/repo-1.5B:Q4_K_M", "owner/repo:folder/file.gguf"])
def test_a_hugging_face_name_is_not_missing(name: str) -> None:
    assert why_missing(name) is None


def test_a_file_is_not_missing_whatever_its_name(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "weights").touch()
    assert [why_missing(name) for name in ("weights", "./weights", "~/weights")] == [None] * 3


@pytest.mark.parametrize("name", ["models/gone.gguf", "/gone", "./a/b", "~/gone", "~nobody-here/x", "/"])
def test_a_path_that_is_no_file_is_missing(name: str) -> None:
    assert f"no model file {name!r}" in str(why_missing(name))


@pytest.mark.parametrize(
    "name", ["", "llama", "a/b/c", "a/b:", "a b/c", "a/b\n", "a/\0", "a/b:" + "c" * 5000]
)
def test_any_other_name_gets_one_line(name: str) -> None:
    (line,) = str(why_missing(name)).splitlines()
    assert "neither a GGUF file nor a Hugging Face name" in line


def test_a_name_cannot_leave_the_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_entry("a/b:../../x.gguf").resolve().parent == tmp_path / "colony" / "models"

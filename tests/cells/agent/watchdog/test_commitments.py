from pathlib import Path

import pytest

from cells.agent.watchdog.commitments import read_commitments


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "list.md",
            "# To do\n\n- Call Ana\n  about the roof\n  - and the gutter\n- [x] Done\n- [ ] Pay rent\n",
        ),
        ("windows.md", "\ufeff1. Call Ana \r\n   about the roof\r\n2) Pay rent"),
        ("headings.md", "# Call Ana\nabout the roof\n\nsoon\n\n# Pay rent\n"),
        ("paragraphs.txt", "\nCall Ana\nabout the roof\n\n\nPay rent\nby Friday\n"),
        ("coloured.md", "\x1b[32m- Call Ana\x1b[0m\n- Pay rent\n"),
        ("lines.txt", "Call Ana\nPay rent\n\n"),
        ("rows.jsonl", '{"id": 1, "text": "Call Ana\\nabout the roof"}\n\n"Pay rent"\n'),
        ("list.json", '\ufeff[\n{"title": "Call Ana"},\n"Pay rent\\nby Friday"]'),
    ],
)
def test_each_form_gives_the_first_lines(tmp_path: Path, name: str, text: str) -> None:
    (tmp_path / name).write_bytes(text.encode())
    lines = read_commitments(str(tmp_path / name)).lines
    assert (lines.kept, lines.count) == (["Call Ana", "Pay rent"], 2)


def test_a_folder_holds_one_commitment_per_file(tmp_path: Path) -> None:
    (tmp_path / "roof.md").write_text("\n# Call Ana\nsoon")
    (tmp_path / ".roof.md.swp").write_text("noise")
    assert read_commitments(str(tmp_path)).lines.kept == ["roof.md: Call Ana"]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.md", "- x".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b'"x"\n{', "a.jsonl:2 is not JSON"),
        ("a.json", b"{}", "a list"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path: Path, name: str, data: bytes, cause: str) -> None:
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_commitments(str(tmp_path / name))

"""Reads a repository's committed files, and splits them into excerpts. Blocking I/O."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from cells.agent.git import GitError, git, head_of

MAX_FILES = 20_000
MAX_FILE_BYTES = 256 << 10
MAX_BYTES = 64 << 20
_LINES, _BYTES, _WIDTH = 30, 1400, 160
_COMMITS = 200


class Excerpt(Struct, frozen=True):
    path: str
    first: int
    lines: tuple[str, ...]

    @property
    def last(self) -> int:
        return self.first + len(self.lines) - 1


class Tree(Struct):
    commit: str
    excerpts: list[Excerpt] = []
    skipped: dict[str, str] = {}
    """Files that were not split into excerpts, each with the reason."""
    changes: dict[str, int] = {}
    """How many of the latest commits touched each file."""


def read_tree(folder: Path) -> Tree:
    """Read the committed files in a folder and its subfolders. Raises `GitError`."""
    if (commit := head_of(folder)) is None:
        raise GitError(f"{folder} has no commit yet, and a brief reads what is committed")
    tree, wanted, total = Tree(commit), list[tuple[str, bytes, int]](), 0
    for entry in git(folder, "ls-tree", "-r", "-z", "--long", commit).split(b"\0")[:-1]:
        facts, _, name = entry.partition(b"\t")
        (mode, kind, blob, size), path = facts.split(), _text(name)
        if kind != b"blob" or mode == b"120000":
            tree.skipped[path] = "a link or a submodule"
        elif int(size) > MAX_FILE_BYTES:
            tree.skipped[path] = f"over {MAX_FILE_BYTES >> 10} KiB"
        elif len(wanted) >= MAX_FILES or (total := total + int(size)) > MAX_BYTES:
            tree.skipped[path] = f"past the limit of {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
        else:
            wanted.append((path, blob, int(size)))
    data, at = git(folder, "cat-file", "--batch", stdin=b"".join(blob + b"\n" for _, blob, _ in wanted)), 0
    for path, _, length in wanted:
        at = data.index(b"\n", at) + 1
        content, at = data[at : at + length], at + length + 1
        if b"\0" in content:
            tree.skipped[path] = "not text in UTF-8"
        else:
            tree.excerpts += _cut(path, content.decode("utf-8-sig", "replace"))
    asked = f"-{_COMMITS}", "--format=", "--name-only", "--relative", "--no-renames", "-z", commit, "--"
    for name in filter(None, git(folder, "log", *asked).split(b"\0")):
        tree.changes[_text(name)] = tree.changes.get(_text(name), 0) + 1
    return tree


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def _cut(path: str, text: str) -> Iterator[Excerpt]:
    """Lines are counted as git counts them. An excerpt ends before a new block where it can."""
    lines = [line.rstrip()[:_WIDTH] for line in text.removesuffix("\n").split("\n")]
    start, size = 0, 0
    for at, line in enumerate([*lines, ""]):
        count, opens = at - start, bool(at and line[:1].strip() and not lines[at - 1])
        if at == len(lines) or count >= _LINES or size >= _BYTES or (opens and count >= _LINES // 2):
            if any(lines[start:at]):
                yield Excerpt(path, start + 1, tuple(lines[start:at]))
            start, size = at, 0
        size += len(line.encode())

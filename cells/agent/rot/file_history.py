"""Collects the evidence of a file's age: its hash, its git history and its mtime. Blocking I/O."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from cells.agent.git import GitError, git, head_of
from cells.agent.rot.content_age import ContentCommit, ContentDate, GitHistory, HashRecord, date_content

_MAX_COMMITS = 1000


def files_under(paths: Iterable[str], limit: int) -> list[str]:
    """Expand each folder to the files in it, except `.git`."""
    found: dict[str, None] = {}
    for given in paths:
        for file in _walk(given):
            found[file] = None
            if len(found) > limit:
                raise ValueError(f"there are over {limit:,} files; name fewer than all of {given}")
    return list(found)


def _walk(given: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    path = Path(given).expanduser()
    if stat.S_ISREG(mode := path.stat().st_mode):
        yield given
    elif not stat.S_ISDIR(mode):
        raise ValueError(f"{given} is neither a regular file nor a folder")
    else:
        for folder, folders, names in os.walk(path, onerror=refuse):
            folders[:] = sorted(set(folders) - {".git"})
            files = (Path(folder, name) for name in sorted(names) if name != ".git")
            yield from (str(file) for file in files if file.is_file())


def digest_of(file: str | Path) -> str:
    with Path(file).expanduser().open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def date_file(
    file: str | Path, now: float, earlier: HashRecord | None = None, since: float | None = None
) -> tuple[ContentDate, HashRecord]:
    path, caveat, history = Path(file).expanduser().resolve(), "", None
    mtime, digest = path.stat().st_mtime, digest_of(path)
    if any((folder / ".git").exists() for folder in path.parents):
        try:
            history = _history(path)
        except GitError as error:
            caveat = f" (git was of no use: {error})"
    dating = date_content(mtime, digest, history, earlier, since)
    # The stored time must not depend on `since`.
    changed = date_content(mtime, digest, history, earlier).changed
    floor = 0.0 if earlier is None else earlier.floor if earlier.digest == digest else earlier.looked
    return replace(dating, detail=dating.detail + caveat), HashRecord(digest, changed, now, floor)


def _history(path: Path) -> GitHistory | None:
    folder, name = path.parent, path.name
    if head_of(folder) is None:
        return None
    asked = f"-{_MAX_COMMITS}", "--follow", "-c", "--raw", "--root", "--no-abbrev", "--format=@%H %at %ct %P"
    changes, commit, at, is_root = [], "", 0, False
    for line in git(folder, "log", *asked, "--", name).decode(errors="replace").splitlines():
        if line.startswith("@"):
            # A rebase or a cherry-pick updates the commit date without changing the content.
            commit, authored, committed, *parents = line[1:].split()
            at, is_root = min(int(authored), int(committed)), not parents
        elif line.startswith(":"):
            *before, blob = [word for word in line.partition("\t")[0].split() if len(word) >= 40]
            if blob not in before and blob.strip("0"):
                changes.append(ContentCommit(commit, at, blob))
    blob = git(folder, "hash-object", "--", name).decode().strip()
    from_the_root = is_root and changes and [x for x in changes if x.blob == blob] == changes[-1:]
    if from_the_root and git(folder, "rev-parse", "--is-shallow-repository").strip() == b"true":
        return GitHistory(blob, changes, shallow=True)
    return GitHistory(blob, changes)

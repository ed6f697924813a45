"""Decides when a file's content last changed, from git, an earlier hash or mtime. No I/O.

A touch, a copy or a checkout moves mtime and leaves the content alone, so mtime comes last.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Evidence = Literal["git", "hash", "mtime"]


class ContentDate(Struct, frozen=True):
    changed: float
    evidence: Evidence
    detail: str


class ContentCommit(Struct, frozen=True):
    """A commit that changed a file's content."""

    commit: str
    at: float
    blob: str


class GitHistory(Struct, frozen=True):
    blob: str
    """The git hash of the file's current content."""
    changes: Sequence[ContentCommit]
    """Newest first."""
    shallow: bool = False
    """The content is that of a shallow clone's first commit, and may be older by any amount."""


class HashRecord(Struct, frozen=True, array_like=True):
    """What an earlier check found."""

    digest: str
    changed: float
    looked: float
    floor: float = 0.0
    """When it was last seen with other content."""


def date_content(
    mtime: float,
    digest: str,
    history: GitHistory | None,
    earlier: HashRecord | None,
    since: float | None = None,
) -> ContentDate:
    if history and (dating := _by_commits(history, since)):
        if earlier and earlier.digest == digest and earlier.changed < dating.changed:
            return ContentDate(earlier.changed, "hash", "it had this hash at a check before it was committed")
        return dating
    if earlier and earlier.digest == digest:
        found = ContentDate(
            max(earlier.floor, min(earlier.changed, mtime)),
            "hash",
            "its hash is the same as at an earlier check",
        )
    elif earlier:
        found = ContentDate(max(earlier.looked, mtime), "hash", "its hash has changed since an earlier check")
    elif history and history.changes:
        found = ContentDate(mtime, "mtime", "its content is in no commit, and it was not checked before")
    else:
        found = ContentDate(mtime, "mtime", "git has no history of it, and it was not checked before")
    if history and history.changes and found.changed < (last := history.changes[0]).at and not earlier:
        return ContentDate(last.at, "git", f"it was edited after commit {last.commit[:10]}")
    return found


def _by_commits(history: GitHistory, since: float | None) -> ContentDate | None:
    same = [change for change in history.changes if change.blob == history.blob]
    if not same:
        return None
    at_relaunch = next((x for x in history.changes if since is not None and x.at < since), None)
    change = at_relaunch if at_relaunch and at_relaunch.blob == history.blob else same[0]
    doubt = "; the clone is shallow, so the content may be older" if history.shallow else ""
    return ContentDate(change.at, "git", f"its content hash is that of commit {change.commit[:10]}{doubt}")

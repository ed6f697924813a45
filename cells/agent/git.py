"""Runs read-only git commands. Blocking I/O."""

import os
import subprocess
from pathlib import Path

from cells.text import one_line

_SECONDS = 25
_PLAIN = "--literal-pathspecs", "--no-optional-locks", "-c", "log.showSignature=false", "-c", "color.ui=false"


class GitError(ValueError):
    pass


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    # Inside a git hook, these variables point to the hook's repository instead of the folder's.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    command = ["git", "-C", str(folder), *_PLAIN, *arguments]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=_SECONDS, env=environment | {"LC_ALL": "C"}
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took over {_SECONDS} seconds in {folder}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: ")
        raise GitError(f"{folder}: {one_line(said, 200) or f'git {arguments[0]} failed'}")
    return done.stdout


def head_of(folder: Path) -> str | None:
    """Return the commit that is checked out, or None before the first."""
    return git(folder, "rev-list", "--ignore-missing", "-1", "HEAD", "--").decode().strip() or None

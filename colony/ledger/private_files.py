"""The names and permissions of a colony's files."""

import itertools
import logging
import os
import stat
import time
from pathlib import Path

logger = logging.getLogger("colony")

PRIVATE = 0o600


def sidecar_path(path: Path, suffix: str) -> Path:
    """Return the real path of a colony.db, with symbolic links resolved and `suffix` appended."""
    real = path.resolve()
    return real.with_name(real.name + suffix)


def unused_name(path: Path, label: str) -> Path:
    """Return a name such as `colony.db.replaced-20260101-120000`."""
    suffix = f".{label}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    names = (sidecar_path(path, f"{suffix}-{n}" if n > 1 else suffix) for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name) and not os.path.lexists(f"{name}-wal"))


def create_private(path: Path) -> None:
    """Create an empty file. SQLite gives a database's mode to the files that it makes beside it."""
    path.touch(PRIVATE, exist_ok=False)
    make_private(path)  # The umask may have removed the owner's permissions.


def make_private(path: Path) -> None:
    try:
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) and stat.S_IMODE(mode) != PRIVATE:
            path.chmod(PRIVATE)
    except FileNotFoundError:
        pass
    except OSError as error:  # It is another user's, or the file system has no modes.
        logger.warning("other users may be able to read %s: cannot set its mode (%s)", path, error.strerror)


def sync(path: Path) -> None:
    """Flush a folder, or a file that SQLite does not have open."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

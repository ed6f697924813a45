"""Detecting a write-ahead log that belongs to a database file that has since been replaced.

SQLite replays whatever log lies beside a database. Two signs show a stale one:

- The file is empty or not in WAL mode, as every backup is. SQLite puts the mode in the file before it starts
  a log, so a genuine log is never beside such a file.
- The file lacks the stamp of the run that wrote the log. Each run checkpoints a random stamp into the file,
  and only then notes in `colony.db.lock` that this log goes with that stamp.

If unsure, the log is kept. The header fields are described at https://www.sqlite.org/fileformat2.html.
"""

import logging
import os
import secrets
import sqlite3
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

from colony.errors import LedgerError
from colony.ledger.drivers import Row, Statement
from colony.ledger.file_locks import OpenFile
from colony.ledger.private_files import make_private, sidecar_path, sync, unused_name

logger = logging.getLogger("colony")

_MAGIC = b"SQLite format 3\0"
_FORMAT_VERSIONS = slice(18, 20)
_NOT_WAL = b"\1\1"
_LOG_HEADER = struct.Struct(">12xII12x")  # The number of checkpoints, and the first salt.


def is_stale(path: Path, file: OpenFile) -> bool:
    """The result is reliable only while the file is locked."""
    if (log := _log_id(path)) is None:
        return False
    header = file.header()
    if not header or (header.startswith(_MAGIC) and header[_FORMAT_VERSIONS] == _NOT_WAL):
        return True
    try:
        noted_log, stamp = map(int, sidecar_path(path, ".lock").read_bytes().split())
        return noted_log == log and _stamp_in_file(path) != stamp
    except (OSError, ValueError, sqlite3.Error):  # No note, or a checkpoint was cut short.
        return False


def set_aside_if_stale(path: Path, file: OpenFile) -> None:
    """Call with the file locked."""
    if not is_stale(path, file):
        return
    log, kept = sidecar_path(path, "-wal"), unused_name(path, "stale-log")
    try:
        make_private(log)
        sidecar_path(path, "-shm").unlink(missing_ok=True)
        log.rename(kept)
        sync(kept.parent)
    except OSError as error:
        raise LedgerError(f"cannot move the stale log {log} aside: {error.strerror}") from error
    logger.warning("%s was replaced, so the log of the earlier file is not used; it is now %s", path, kept)


async def stamp_file(path: Path, lock: int, run: Callable[[Statement], Awaitable[list[Row]]]) -> bool:
    """Tie the log to the file. Return False if a reader held up the checkpoint."""
    if os.fstat(lock).st_size:  # With the old note, the log would look stale once the stamp changes.
        try:
            os.ftruncate(lock, 0)
            os.fsync(lock)
        except OSError:
            return False
    stamp = secrets.randbits(63)
    put = "INSERT OR REPLACE INTO meta VALUES ('stamp', ?)", [stamp]
    await run(put)
    [(busy, frames, copied)] = await run(("PRAGMA wal_checkpoint(PASSIVE)", ()))
    if busy or frames != copied:
        return False
    await run(put)  # This restarts the log, which may change its id if another process began it.
    with suppress(OSError):
        os.pwrite(lock, f"{_log_id(path)} {stamp}\n".encode(), 0)
    return True


def _log_id(path: Path) -> int | None:
    """Both fields go up by one when the writer restarts its log, so their difference names the log."""
    try:
        with sidecar_path(path, "-wal").open("rb", buffering=0) as log:
            checkpoints, salt = _LOG_HEADER.unpack(log.read(_LOG_HEADER.size))
    except (OSError, struct.error):
        return None
    return int(salt - checkpoints) % (1 << 32)


def _stamp_in_file(path: Path) -> object:
    # An immutable file is read without its log.
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection:
        row = connection.execute("SELECT value FROM meta WHERE key = 'stamp'").fetchone()
    return row[0] if row else None

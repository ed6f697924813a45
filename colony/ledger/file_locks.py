"""File locks that give a colony.db a single owner.

The owner holds two locks. The one on `colony.db.lock` protects the name. Older releases use only this one.
The one on the database protects the file under any name, and cannot be deleted.

Closing any descriptor of a database drops all of SQLite's locks on it in this process. So owners and readers
share one descriptor, which is closed after the last of their connections.
"""

import fcntl
import os
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from colony.errors import LedgerError
from colony.forks import closed_in_forks
from colony.ledger.private_files import PRIVATE, create_private, make_private, sidecar_path

_OWNER_BYTE = (1 << 30) + 1024  # Just past the 512 bytes that SQLite locks.

_Inode = tuple[int, int]


class InUse(LedgerError):
    """Another colony owns the file."""

    @classmethod
    def at(cls, path: Path) -> "InUse":
        return cls(f"{path} is in use: another colony is running on it; stop that first")


@dataclass
class OpenFile:
    """This process's own descriptor of a database file, separate from SQLite's."""

    inode: _Inode
    descriptor: int
    users: int = 0
    owned: bool = False
    closing: ExitStack = field(default_factory=ExitStack)

    def header(self) -> bytes:
        return os.pread(self.descriptor, 100, 0)


_open_files: dict[_Inode, OpenFile] = {}
_inherited: set[_Inode] = set()
_open_files_lock = threading.Lock()


def _after_fork() -> None:
    global _open_files, _open_files_lock
    _inherited.update(_open_files)
    _open_files, _open_files_lock = {}, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def opened(path: Path) -> Iterator[OpenFile]:
    """Hold this around every connection to the file."""
    with _open_files_lock:
        file = _open_files.get(_inode(path.stat())) or _open(path)
        file.users += 1
    try:
        yield file
    finally:
        with _open_files_lock:
            file.users -= 1
            if not file.users and _open_files.get(file.inode) is file:
                del _open_files[file.inode]
                file.closing.close()


def _inode(status: os.stat_result) -> _Inode:
    return status.st_dev, status.st_ino


def _open(path: Path) -> OpenFile:
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError:  # A reader needs no more.
        descriptor = os.open(path, os.O_RDONLY)
    inode = _inode(os.fstat(descriptor))
    file = _open_files.setdefault(inode, OpenFile(inode, descriptor))
    file.closing.callback(os.close, descriptor)
    file.closing.enter_context(closed_in_forks(descriptor))
    return file


@contextmanager
def name_locked(path: Path) -> Iterator[int]:
    """Lock `colony.db.lock`, and yield its descriptor."""
    if path.is_dir():
        raise LedgerError(f"{path} is a folder; name a file, such as {path / 'colony.db'}")
    if path.exists() and not path.is_file():
        raise LedgerError(f"{path} is not a regular file")
    name = sidecar_path(path, ".lock")
    try:
        lock = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, PRIVATE)
    except OSError as error:
        raise LedgerError(f"cannot create {path}.lock: {error.strerror}") from error
    with ExitStack() as stack:
        stack.callback(os.close, lock)
        stack.enter_context(closed_in_forks(lock))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse.at(path) from None
        stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # A child just forked may still have its copy.
        make_private(name)
        yield lock


@contextmanager
def file_locked(path: Path) -> Iterator[OpenFile]:
    """Lock the database itself, creating it if need be."""
    with ExitStack() as stack:
        try:
            with suppress(FileExistsError):
                create_private(path.resolve())
            file = stack.enter_context(opened(path))
        except OSError as error:
            raise LedgerError(f"cannot open {path}: {error.strerror}") from error
        if file.inode in _inherited:  # SQLite would take the parent's locks for this process's own.
            raise InUse(
                f"{path} is in use: it was open when this process was forked; start a new process instead"
            )
        with _open_files_lock:
            if file.owned:
                raise InUse.at(path)
            renew_lock(path, file)
            file.owned = True
        try:
            yield file
        finally:
            _set_lock(file.descriptor, held=False)
            file.owned = False


def renew_lock(path: Path, file: OpenFile) -> None:
    """Outside Linux, SQLite drops this lock with its own. Call again in WAL mode, where it keeps its own."""
    if fcntl.fcntl(file.descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise LedgerError(f"cannot write {path}: it is read-only")
    try:
        _set_lock(file.descriptor, held=True)
    except (BlockingIOError, PermissionError):
        raise InUse.at(path) from None
    except OSError as error:
        raise LedgerError(f"cannot lock {path}: {error.strerror}") from error


def _set_lock(descriptor: int, *, held: bool) -> None:
    # One byte, because on BSD and NFS an flock of the whole file would lock SQLite out.
    if sys.platform == "linux":  # This kind belongs to the descriptor, so closing another does not drop it.
        kind = fcntl.F_WRLCK if held else fcntl.F_UNLCK
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, _OWNER_BYTE, 1, 0)
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
    else:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN, 1, _OWNER_BYTE)

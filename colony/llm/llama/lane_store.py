"""Save lanes to disk and restore them. Named lanes share one quota across all models and processes.

The store is only a cache: if it fails, the prompt is recomputed, and the call still succeeds.
"""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from colony.llm.llama import lane_file
from colony.llm.llama.lane_assignment import LaneStore, PreemptedLane
from colony.llm.llama.lanes import Lane, LaneSnapshot
from colony.llm.model_files import cache_folder
from colony.llm.sizes import GIB, size_from_environment

T = TypeVar("T")

DEFAULT_QUOTA = 8 * GIB
# The colony's ledger may be on the same disk, and matters more than a warm lane.
MIN_FREE_DISK_BYTES = 2 * GIB

_ABANDONED_AFTER_SECONDS = 3600
_NO_KEY = bytes(32)

logger = logging.getLogger("colony.llm")


def lane_folder() -> Path:
    return Path(os.environ.get("COLONY_LANE_DIR") or cache_folder() / "lanes")


def lane_quota() -> int:
    quota = size_from_environment("COLONY_LANE_QUOTA")
    return DEFAULT_QUOTA if quota is None else quota


@contextmanager
def open_lane_store(fingerprint: str, longest: int) -> Iterator[LaneStore]:
    """Keep lanes of up to `longest` tokens for the model that `fingerprint` stands for."""
    with ThreadPoolExecutor(1, "colony lanes") as writer:
        yield _DiskStore(fingerprint, longest, writer)


class _DiskStore:
    def __init__(self, fingerprint: str, longest: int, writer: Executor) -> None:
        self._fingerprint = fingerprint
        self._longest = longest
        self._writer = writer
        self._folder = lane_folder()
        self._quota = lane_quota()
        self._writing: dict[str | None, Future[Any]] = {}
        self._warned = False

    def put(self, name: str, lane: Lane) -> None:
        self._start_writing(name, lane, lambda snapshot: self._write_named(self._key(name), snapshot))

    def save_preempted(self, lane: Lane) -> PreemptedLane | None:
        written = self._start_writing(None, lane, self._write_unnamed)
        return _UnnamedFile(written, self._longest) if written else None

    def peek(self, name: str) -> list[int]:
        with suppress(OSError, ValueError), self._open(name) as file:
            return lane_file.read_tokens(file, self._key(name), self._longest)
        return []

    def take(self, name: str) -> LaneSnapshot | None:
        with suppress(OSError), self._open(name) as file:
            try:
                snapshot = lane_file.read(file, self._key(name), self._longest)
            except ValueError:
                logger.warning("the saved lane %s is damaged; its prompt is computed again", file.name)
                Path(file.name).unlink()
            else:
                with suppress(OSError):
                    os.utime(file.fileno())
                return snapshot
        return None

    def _open(self, name: str) -> IO[bytes]:
        if not self._quota:
            raise FileNotFoundError("lanes are not saved")
        if name in self._writing:
            wait([self._writing[name]])
        return self._path(self._key(name)).open("rb", buffering=0)

    def _key(self, name: str) -> bytes:
        return hashlib.sha256(ascii((self._fingerprint, name)).encode()).digest()

    def _path(self, key: bytes) -> Path:
        return self._folder / f"{key.hex()}.lane"

    def _start_writing(
        self, name: str | None, lane: Lane, write: Callable[[LaneSnapshot], T]
    ) -> Future[T | None] | None:
        # Decoding goes on while a lane is written. One at a time, so that only one copy waits in memory.
        wait(self._writing.values())
        if not self._quota or not (snapshot := lane.snapshot()):
            return None
        written = self._writer.submit(self._write, write, snapshot)
        self._writing = {name: written}
        return written

    def _write(self, write: Callable[[LaneSnapshot], T], snapshot: LaneSnapshot) -> T | None:
        try:
            if (size := lane_file.size_of(snapshot)) > self._quota:
                raise OSError(f"a lane of {size:,} bytes is over COLONY_LANE_QUOTA")
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            written = write(snapshot)
        except OSError as error:
            if not self._warned:
                logger.warning(
                    "cannot save a lane in %s, so its prompt will be computed again: %s", self._folder, error
                )
            self._warned = True
            return None
        self._warned = False
        return written

    def _write_named(self, key: bytes, snapshot: LaneSnapshot) -> None:
        self._path(key).unlink(missing_ok=True)
        _shrink(self._folder, self._quota - lane_file.size_of(snapshot))
        self._check_free_space(snapshot)
        # The tokens are the conversation itself, and mkstemp lets only the owner read them.
        descriptor, partial = tempfile.mkstemp(".lane-partial", dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o600)  # The umask may have removed the owner's permissions.
                lane_file.write(file, key, snapshot)
            Path(partial).replace(self._path(key))
        finally:
            Path(partial).unlink(missing_ok=True)

    def _write_unnamed(self, snapshot: LaneSnapshot) -> IO[bytes]:
        self._check_free_space(snapshot)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=self._folder))
            lane_file.write(file, _NO_KEY, snapshot)
            on_failure.pop_all()
        return file

    def _check_free_space(self, snapshot: LaneSnapshot) -> None:
        if shutil.disk_usage(self._folder).free < lane_file.size_of(snapshot) + MIN_FREE_DISK_BYTES:
            raise OSError("the disk is nearly full")


class _UnnamedFile:
    """A lane in an unlinked temporary file, which is deleted at the latest when the process exits."""

    def __init__(self, written: Future[IO[bytes] | None], longest: int) -> None:
        self._written = written
        self._longest = longest

    def take(self) -> LaneSnapshot | None:
        if file := self._written.result():
            with suppress(OSError, ValueError):
                file.seek(0)
                return lane_file.read(file, _NO_KEY, self._longest)
        return None

    def close(self) -> None:
        if file := self._written.result():
            file.close()


def _shrink(folder: Path, room: int) -> None:
    """Delete what a killed writer left, and the least recently used lanes until the rest fit `room`."""
    lanes = []
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # Another process may be doing the same.
            if file.suffix == ".lane":
                status = file.stat()
                lanes.append((status.st_mtime_ns, status.st_size, file))
            elif (
                file.suffix == ".lane-partial"
                and time.time() - file.stat().st_mtime > _ABANDONED_AFTER_SECONDS
            ):
                file.unlink()
    for _, size, file in sorted(lanes, reverse=True):
        room -= size
        if room < 0:
            file.unlink(missing_ok=True)

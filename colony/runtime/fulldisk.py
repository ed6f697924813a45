"""What a colony does when its disk is full.

It keeps some space in reserve. When a commit fails it frees that, refuses outside senders, and lets only its
guarded cells run, so that a gate can still record and send the alert. All else waits until there is room.
"""

from __future__ import annotations

import logging
import os
import tempfile
from typing import IO, TYPE_CHECKING

import anyio

from colony.codec import encode
from colony.errors import LedgerError
from colony.messages import DiskAlarm

if TYPE_CHECKING:
    from colony.runtime.engine import Runtime

logger = logging.getLogger("colony")

RESERVE_BYTES = 16 << 20
_SECONDS_BETWEEN_LOOKS = 1.0


class Disk:
    def __init__(self, runtime: Runtime) -> None:
        self.full = False
        self._runtime = runtime
        self._path = runtime.database.path
        self._reserve: IO[bytes] | None = None

    def reserve(self) -> bool:
        """Set the reserve aside, if as much again stays free."""
        if self._path is None or self._reserve:
            return True
        try:
            folder = self._path.resolve().parent
            space = os.statvfs(folder)
            if space.f_bavail * space.f_frsize < 2 * RESERVE_BYTES:
                return False
            # It has no name, so it is gone however the process ends.
            self._reserve = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._reserve.fileno(), 0, RESERVE_BYTES)
        except OSError:
            self.release()
        return self._reserve is not None

    def release(self) -> None:
        if self._reserve:
            self._reserve.close()
            self._reserve = None

    def refuse_if_full(self) -> None:
        if self.full:
            raise LedgerError(f"the disk that holds {self._path} is full; {_WAY_OUT}")

    def note_full(self) -> None:
        self.release()
        if not self.full:
            logger.error("the disk that holds %s is full; %s", self._path, _WAY_OUT)
            self._become(full=True)
            self._runtime.tasks.start_soon(self._wait_for_room, name="colony full disk")

    async def _wait_for_room(self) -> None:
        while True:
            await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
            if self.reserve():
                break
        logger.warning("there is room for %s again, and the colony goes on", self._path)
        self._become(full=False)

    def _become(self, *, full: bool) -> None:
        runtime, alarm = self._runtime, encode(DiskAlarm(full, str(self._path)))
        self.full = full
        runtime.restrict()
        for actor in runtime.actors.values():
            if DiskAlarm.__name__ in actor.kind.handlers:
                runtime.post.send_self(actor, DiskAlarm.__name__, alarm)
            runtime.workers.wake(actor)
        runtime.intake.note_room()


_WAY_OUT = f"the colony is paused, and goes on by itself once {2 * RESERVE_BYTES >> 20} MiB are free"

"""What a colony does when its disk is full.

It keeps some space in reserve. When a commit fails it frees that, refuses outside senders, and lets only its
guarded cells run, so that a gate can still record and send the alert. All else waits until there is room.
"""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from colony.errors import LedgerError
from colony.runtime.loop_clock import Callbacks

logger = logging.getLogger("colony")

RESERVE_BYTES = 16 << 20
_POLL_SECONDS = 1.0


class DiskGuard:
    def __init__(self, path: Path | None, callbacks: Callbacks, on_change: Callable[[], None]) -> None:
        self.full = False
        self._path = path
        self._callbacks = callbacks
        self._on_change = on_change
        self._reserve: IO[bytes] | None = None

    def reserve(self) -> bool:
        """Allocate the reserve, if the same amount of space would still be free."""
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
            raise LedgerError(f"the disk that holds {self._path} is full; {_HINT}")

    def note_full(self) -> None:
        self.release()
        if not self.full:
            logger.error("the disk that holds %s is full; %s", self._path, _HINT)
            self.full = True
            self._on_change()
            self._callbacks.call_later(_POLL_SECONDS, self._check_free_space)

    def _check_free_space(self) -> None:
        if self.reserve():
            logger.warning("there is room for %s again, and the colony goes on", self._path)
            self.full = False
            self._on_change()
        else:
            self._callbacks.call_later(_POLL_SECONDS, self._check_free_space)


_HINT = f"the colony is paused, and goes on by itself once {2 * RESERVE_BYTES >> 20} MiB are free"

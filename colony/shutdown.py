"""Shutting down within a deadline, even if a handler hangs.

A thread cannot be cancelled, so a handler that is stuck in one needs a process exit.
"""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn, Self

import anyio

from colony.errors import LedgerError
from colony.runtime.deadlines import CANCEL_GRACE
from colony.runtime.runtime import Runtime
from colony.runtime.scheduler import GRACE

logger = logging.getLogger("colony")

_SECONDS_TO_END = 10.0
_SECONDS_FOR_THREADS = 1.0


class Shutdown:
    """Runs beside a colony's task group, which cannot end before each of its tasks has."""

    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        self.began: float | None = None
        self.tasks_ended = anyio.Event()
        self._deadline = ExitDeadline()

    def begin(self) -> None:
        self.began = anyio.current_time()
        if self.runtime:
            self.runtime.refuse_new_work()
            if self.runtime.was_signalled:
                self._deadline.start()

    async def close(self, *, commit: bool) -> None:
        """Close the runtime.

        The program may continue without its colony, so this cancels the exit deadline.
        """
        if self.runtime is None:
            return
        try:
            with anyio.CancelScope(shield=True):
                await self.runtime.close(commit=commit)
        finally:
            self._deadline.cancel()
        if commit and self.runtime.was_signalled:
            with suppress(RuntimeError):  # It is not asyncio.
                loop = asyncio.get_running_loop()
                threading.Thread(target=_exit_if_only_threads_remain, args=(loop,), daemon=True).start()

    async def watch(self) -> None:
        """Cancel this together with the colony's tasks."""
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                began = anyio.current_time() if self.began is None else self.began
                with anyio.CancelScope(deadline=began + GRACE + CANCEL_GRACE):
                    await self.tasks_ended.wait()
                if self.runtime and not self.tasks_ended.is_set():
                    await _commit_despite_stuck_tasks(self.runtime)


def _exit_if_only_threads_remain(loop: asyncio.AbstractEventLoop) -> None:
    """Once its main task has ended, `asyncio.run` waits for each `to_thread`, though that was cancelled."""
    while not loop.is_closed():
        was_waiting = getattr(loop, "_executor_shutdown_called", False)  # No public API for this.
        time.sleep(_SECONDS_FOR_THREADS)
        if was_waiting and not loop.is_closed():
            _exit_now(0)


async def _commit_despite_stuck_tasks(runtime: Runtime) -> None:
    who = (
        ", ".join(x.instance.name for x in runtime.turns.running()[:10]) or "a background task or a resource"
    )
    then = "exiting without it" if runtime.was_signalled else "waiting for it"
    logger.warning("%s did not stop when cancelled, and may be in a thread; %s", who, then)
    if not runtime.was_signalled:
        with anyio.move_on_after(CANCEL_GRACE), suppress(LedgerError):
            await runtime.committer.write_pending()
        return
    with anyio.move_on_after(CANCEL_GRACE), suppress(LedgerError):
        await runtime.close(commit=True)
        _exit_now(0)
    logger.error("the last changes could not be written; the next run goes on from the commit before")
    _exit_now(1)


class ExitDeadline:
    """Forces a process exit from a timer thread. If the process runs only a colony, wrap the loop in this."""

    def __init__(self) -> None:
        self._timers: list[threading.Timer] = []

    def __enter__(self) -> Self:
        self._earlier_threads = set(threading.enumerate())
        return self

    def start(self) -> None:
        self._exit_after(_SECONDS_TO_END, 1)

    def start_at_a_signal(self) -> None:
        """Call after the loop has installed its signal handlers. A blocked loop would not see the signal."""
        loop_handlers: dict[int, Any] = {x: signal.getsignal(x) for x in (signal.SIGTERM, signal.SIGINT)}

        def on_signal(number: int, frame: FrameType | None) -> None:
            self.start()
            loop_handlers[number](number, frame)

        for number in loop_handlers:
            signal.signal(number, on_signal)

    def note_committed(self) -> None:
        """Exit soon. Otherwise asyncio, and then Python, would wait for every thread that a handler left."""
        self._exit_after(_SECONDS_FOR_THREADS, 0)

    def __exit__(self, *_: object) -> None:
        for thread in set(threading.enumerate()) - self._earlier_threads if self._timers else ():
            if not thread.daemon:
                thread.join()
        self.cancel()

    def cancel(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def _exit_after(self, seconds: float, status: int) -> None:
        def end() -> None:
            if status:
                os.write(2, b"colony: it did not stop in time; the next run goes on from its last commit\n")
            _exit_now(status)

        self._timers.append(timer := threading.Timer(seconds, end))
        timer.daemon = True
        timer.start()


def _exit_now(status: int) -> NoReturn:
    """Unlike `sys.exit`, wait for no thread."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError, ValueError, RuntimeError):
            stream.flush()
    os._exit(status)

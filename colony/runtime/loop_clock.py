"""The event loop's monotonic clock, used for waits and deadlines, and delayed callbacks that run on it."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio


def _is_asyncio() -> bool:
    return anyio.get_cancelled_exc_class() is asyncio.CancelledError


def loop_clock() -> Callable[[], float]:
    """Return the fastest function that reads the loop's clock. Every turn calls it."""
    if _is_asyncio():
        loop = asyncio.get_running_loop()
        return time.monotonic if type(loop).time is asyncio.BaseEventLoop.time else loop.time
    import trio.lowlevel

    return trio.lowlevel.current_clock().current_time


async def sleep_without_jumping(seconds: float) -> None:
    """Sleep, but never make a virtual clock jump while a task waits for a thread, a socket or a child.

    trio's autojump clock does not wait for those, so a handler that used one would time out at once.
    """
    if _is_asyncio():
        return await anyio.sleep(seconds)
    import trio.abc
    import trio.lowlevel
    import trio.to_thread

    if getattr(trio.lowlevel.current_clock(), "autojump_threshold", math.inf) == math.inf:
        return await anyio.sleep(seconds)

    class Hold(trio.abc.Instrument):
        def before_io_wait(self, timeout: float) -> None:
            io = trio.lowlevel.current_statistics().io_statistics
            # One of trio's own tasks always waits to read.
            sockets = getattr(io, "tasks_waiting_read", 0) + getattr(io, "tasks_waiting_write", 0) > 1
            held = (sockets or threads.borrowed_tokens) and trio.current_time() < due
            if (deadline := math.inf if held else due) != scope.deadline:
                scope.deadline = deadline

    due, threads = trio.current_time() + seconds, trio.to_thread.current_default_thread_limiter()
    with trio.CancelScope(deadline=due) as scope:
        trio.lowlevel.add_instrument(hold := Hold())
        try:
            await trio.sleep_forever()
        finally:
            trio.lowlevel.remove_instrument(hold)


@dataclass(order=True, slots=True)
class Callback:
    due: float
    serial: int
    function: Callable[[], None] | None = field(compare=False)

    def cancel(self) -> None:
        self.function = None


class Callbacks:
    """Calls plain functions later, all from one task."""

    def __init__(self) -> None:
        self.now = loop_clock()
        self._heap: list[Callback] = []
        self._serials = itertools.count()
        self._sleep = anyio.CancelScope()

    def call_later(self, seconds: float, function: Callable[[], None]) -> Callback:
        heapq.heappush(self._heap, callback := Callback(self.now() + seconds, next(self._serials), function))
        if self._heap[0] is callback:
            self._sleep.cancel()
        return callback

    async def run(self) -> None:
        heap = self._heap
        while True:
            now = self.now()
            while heap and (heap[0].due <= now or heap[0].function is None):
                if function := heapq.heappop(heap).function:
                    function()
            with anyio.CancelScope() as self._sleep:
                # A virtual clock can land a rounding error short of the time that it was asked for.
                await anyio.sleep(max(heap[0].due - self.now(), 1e-6) if heap else math.inf)

"""The one thread that calls llama.cpp, and how a task waits for it.

All models share the thread: once a second thread has decoded, their OpenMP pools compete, and
decoding runs at a fraction of its speed.
"""

import asyncio
import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")

# Some of llama.cpp's tokenizers recurse once for each character of a word, and overflow the usual 8 MiB
# on a long one. This is address space: only what gets used takes memory.
_STACK_BYTES = 256 * 2**20

_lock = threading.Lock()
_executor: Executor | None = None
_users = 0


@contextmanager
def llama_thread() -> Iterator[Executor]:
    """Use the shared thread, which ends when its last user leaves."""
    global _executor, _users
    with _lock:
        executor = _executor = _executor or _start()
        _users += 1
    try:
        yield executor
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _executor = None
                executor.shutdown(wait=False)


def _start() -> Executor:
    executor = ThreadPoolExecutor(1, "llama.cpp")
    usual = threading.stack_size(_STACK_BYTES)
    try:
        executor.submit(lambda: None)  # The first call starts the thread.
    finally:
        threading.stack_size(usual)
    return executor


def threadsafe_caller() -> Callable[[Callable[[], object]], None]:
    """Return a thread-safe function that schedules calls on this event loop, in order."""
    # anyio.from_thread blocks until the loop has run the call, which would stall decoding.
    loop: Any = anyio.lowlevel.current_token().native_token
    call_soon = (
        loop.call_soon_threadsafe if isinstance(loop, asyncio.AbstractEventLoop) else loop.run_sync_soon
    )

    def call(function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has ended, so nobody waits.
            call_soon(function)

    return call


async def wait_for(future: Future[T], *, cancel: bool = True) -> T:
    """Return the future's result. With `cancel`, a cancelled wait also cancels a future not yet running."""
    done, call = anyio.Event(), threadsafe_caller()
    future.add_done_callback(lambda _: call(done.set))
    try:
        await done.wait()
    finally:
        if cancel:
            future.cancel()
    return future.result()


class StopFlag:
    """A flag that any thread can set and that C can read."""

    def __init__(self) -> None:
        self._string = ctypes.create_string_buffer(2)
        self.pointer = ctypes.c_void_p(ctypes.addressof(self._string))

    def set(self) -> None:
        self._string.value = b"1"

    def is_set(self) -> bool:
        return bool(self._string.value)

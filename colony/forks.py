"""Fork safety: a child that a handler forks must not inherit the colony's locks, sockets or connections."""

import ctypes
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_descriptors: dict[object, tuple[int, os.stat_result]] = {}
_kept: dict[object, object] = {}


@contextmanager
def closed_in_forks(descriptor: int) -> Iterator[None]:
    """A child that is forked during the block does not hold `descriptor`. The block may close it."""
    _descriptors[key := object()] = descriptor, os.fstat(descriptor)
    try:
        yield
    finally:
        del _descriptors[key]


@contextmanager
def never_freed_in_forks(value: object) -> Iterator[None]:
    """A child that is forked during the block never finalizes `value`, not even when it exits."""
    _kept[key := object()] = value
    try:
        yield
    finally:
        del _kept[key]


def exit_if_forked(process: int, error: BaseException) -> None:
    """Call when a handler raises, with the id of the colony's process. In a forked child this never returns.

    A child that went back into the event loop would share its parent's poller, and take its wake-ups.
    """
    if os.getpid() == process:
        return
    status = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _after_fork() -> None:
    for value in list(_kept.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))  # A global would be freed at exit.
    if not _descriptors:
        return
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor, registered in list(_descriptors.values()):
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), registered):
                # Keep the descriptor number in use: the child's copy of the owning object may still close it.
                os.dup2(null, descriptor, inheritable=False)
    os.close(null)


os.register_at_fork(after_in_child=_after_fork)

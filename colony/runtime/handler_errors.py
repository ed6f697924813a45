"""Telling an exception that fails a turn from an interruption that must propagate. No I/O."""

import asyncio
import math
import traceback

import anyio

from colony.errors import Crash

SHUTDOWN_TASK = "colony shutdown"
"""The name of a task that outlives all of a colony's others."""


def is_failure(error: BaseException) -> bool:
    """Whether an exception is a cell's failure. Anything its code raises is, even `SystemExit` or a panic.

    If it propagated, it would stop the colony, and the same message would do so again at every boot.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_failure, error.exceptions))
    if isinstance(error, GeneratorExit):  # Closing a coroutine raises a new one in each of its frames.
        return bool(error.__traceback__ and error.__traceback__.tb_next)
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return not isinstance(error, KeyboardInterrupt | Crash)
    if not isinstance(error, asyncio.CancelledError) or anyio.current_effective_deadline() == -math.inf:
        return False
    # No scope is cancelled. Either the program cancels every task, as `asyncio.run` does at its end, or the
    # handler has cancelled its own, or awaited a future that someone else cancelled.
    return not any(task.cancelling() for task in asyncio.all_tasks() if task.get_name() == SHUTDOWN_TASK)


def describe(error: BaseException, *, with_traceback: bool = False) -> str:
    """Format an exception. This never raises, even if the exception's own formatting code does."""
    format_lines = traceback.format_exception if with_traceback else traceback.format_exception_only
    try:
        return "".join(format_lines(error)).strip()
    except Exception:
        frames = traceback.format_tb(error.__traceback__) if with_traceback else ()
        return f"{''.join(frames)}{type(error).__name__}, which cannot be printed"

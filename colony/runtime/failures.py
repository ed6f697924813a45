"""Telling a cell's own failure from an interruption that must pass through. No I/O."""

import asyncio

import anyio

from colony.errors import Crash


def is_failure(error: BaseException) -> bool:
    """Whatever a cell's code raises is its failure, `SystemExit` and a Rust library's panic too.

    Let through, it would end the colony, and the same message would do so again at every boot.
    """
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_failure, error.exceptions))
    if not isinstance(error, anyio.get_cancelled_exc_class()):
        return not isinstance(error, KeyboardInterrupt | GeneratorExit | Crash)
    # Awaiting an asyncio future that someone else cancelled raises this too.
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is not None and not task.cancelling()

"""Run a background task during an `async with` block, without wrapping errors in an ExceptionGroup."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager

import anyio


@asynccontextmanager
async def background_task(task: Callable[[], Coroutine[object, object, None]]) -> AsyncIterator[None]:
    """Run `task` until the block ends, then cancel it. A single error is raised unwrapped."""
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(task)
            yield
            group.cancel_scope.cancel()
        return
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        error = errors.exceptions[0]
    # Outside the handler, or the group would become the error's context.
    raise error

"""`ctx.resource`: things that a cell keeps open between turns, such as a child process or a connection."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from colony.runtime.handler_errors import describe, is_failure

logger = logging.getLogger("colony")

MAX_RESOURCES = 256

Opener = Callable[..., AbstractAsyncContextManager[Any]]


@dataclass(eq=False)
class _OpenResource:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ready: anyio.Event = field(default_factory=anyio.Event)
    value: Any = None
    error: BaseException | None = field(
        default_factory=lambda: RuntimeError("it was closed before it had opened")
    )


class Resources:
    def __init__(self, tasks: TaskGroup, path: str) -> None:
        self._tasks = tasks
        self._path = path
        self._open: dict[object, _OpenResource] = {}
        self._turns = 0
        self._is_retired = False

    def enter(self) -> None:
        """A turn begins to use them."""
        self._turns += 1

    def leave(self) -> None:
        self._turns -= 1
        self._close_if_unused()

    def retire(self) -> None:
        self._is_retired = True
        self._close_if_unused()

    async def borrow(self, opener: Opener, arguments: tuple[object, ...]) -> Any:
        async def keep(resource: _OpenResource) -> None:
            # In a task of its own, since a context manager must be left by the task that entered it.
            try:
                with resource.scope:
                    async with opener(*arguments) as resource.value:
                        resource.error = None
                        resource.ready.set()
                        await anyio.sleep_forever()
            except BaseException as error:
                if not is_failure(error):
                    raise
                if resource.ready.is_set():
                    report = describe(error, with_traceback=True)
                    logger.error(
                        "%s: a resource failed, and is opened again when next used: %s", self._path, report
                    )
                resource.error = error
            finally:
                resource.ready.set()
                self._open.pop(key, None)

        # A bound method hashes its cell, whose params need not be hashable.
        key = getattr(opener, "__func__", opener), arguments
        if (resource := self._open.get(key)) is None:
            if len(self._open) >= MAX_RESOURCES:
                raise ValueError(
                    f"a cell may keep {MAX_RESOURCES} resources; pass a method, not a new lambda each time"
                )
            resource = self._open[key] = _OpenResource()
            self._tasks.start_soon(keep, resource, name=f"colony resource of {self._path}")
        await resource.ready.wait()
        if resource.error is not None:
            raise resource.error
        return resource.value

    def _close_if_unused(self) -> None:
        for resource in self._open.values() if self._is_retired and not self._turns else ():
            resource.scope.cancel()

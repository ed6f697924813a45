"""What a cell keeps open between its turns: a child process, a connection."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup

from colony.runtime.actor import Actor

logger = logging.getLogger("colony")

MAX_RESOURCES = 256

Opener = Callable[..., AbstractAsyncContextManager[Any]]


@dataclass(eq=False)
class Held:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ready: anyio.Event = field(default_factory=anyio.Event)
    value: Any = None
    error: Exception | None = field(
        default_factory=lambda: RuntimeError("it was closed before it had opened")
    )


async def borrow(tasks: TaskGroup, actor: Actor, opener: Opener, arguments: tuple[object, ...]) -> Any:
    async def keep(held: Held) -> None:
        # In a task of its own, since a context manager must be left by the task that entered it.
        try:
            with held.scope:
                async with opener(*arguments) as held.value:
                    held.error = None
                    held.ready.set()
                    await anyio.sleep_forever()
        except Exception as error:
            if held.ready.is_set():
                logger.exception("%s: a resource failed, and is opened again when next used", actor.path)
            held.error = error
        finally:
            held.ready.set()
            resources.pop(key, None)

    # A bound method hashes its cell, whose params need not be hashable.
    key = getattr(opener, "__func__", opener), arguments
    resources = actor.resources = actor.resources or {}
    if (held := resources.get(key)) is None:
        if len(resources) >= MAX_RESOURCES:
            raise ValueError(
                f"a cell may keep {MAX_RESOURCES} resources; pass a method, not a new lambda each time"
            )
        held = resources[key] = Held()
        tasks.start_soon(keep, held, name=f"colony resource of {actor.path}")
    await held.ready.wait()
    if held.error:
        raise held.error
    return held.value


def release(actor: Actor) -> None:
    for held in (actor.resources or {}).values():
        held.scope.cancel()
    actor.resources = None

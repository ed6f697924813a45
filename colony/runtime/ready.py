"""The cells that have a turn to take, and the parked workers that wait for one.

Starting a task costs several turns, so cells have none of their own. A worker takes one ready cell after
another, and one rule keeps a slow handler from holding up the rest: *while any cell is ready, a spare worker
has been woken and has not yet run*. It gets the event loop as soon as the worker before it waits.
"""

from collections import deque
from collections.abc import Callable

import anyio

from colony.runtime.directory import Instance


class ReadyQueue:
    def __init__(self) -> None:
        self.instances: deque[Instance] = deque()
        self.parked: list[anyio.Event] = []
        """The scheduler sees to it that there is one here whenever `summoned` is false."""
        self.summoned = False
        self.active_workers = 0
        self.admits: Callable[[Instance], bool] | None = None
        """When set, the only cells that may start a turn."""
        self._progress: anyio.Event | None = None

    def wake(self, instance: Instance) -> None:
        """Queue the cell if it has a turn to take."""
        mailbox = instance.mailbox
        if not instance.busy and not instance.held and (mailbox.queue or mailbox.can_load):
            instance.busy = True
            self.instances.append(instance)
            if not self.summoned:
                self.summon()

    def release(self, instance: Instance) -> None:
        """A worker is done with the cell for now."""
        instance.busy = False
        self.wake(instance)

    def summon(self) -> None:
        self.summoned = True
        self.active_workers += 1
        self.parked.pop().set()

    def note_progress(self) -> None:
        if self._progress:
            self._progress.set()
            self._progress = None

    async def wait_for(self, done: Callable[[], bool]) -> None:
        """Test `done` whenever a worker parks, a paused cell ends its turn, or a cell starts."""
        while not done():
            self._progress = self._progress or anyio.Event()
            await self._progress.wait()

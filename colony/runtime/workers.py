"""The tasks that take turns.

Starting a task costs several turns, so cells have none of their own. A worker takes one ready cell after
another, and one rule keeps a slow handler from holding up the rest: *while any cell is ready, a fresh worker
has been started and has not yet run*. It gets the event loop as soon as the worker before it waits for
anything, or ends its slice.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from colony.ledger.journal import Journal
from colony.runtime.actor import Actor
from colony.runtime.asks import waits_for

# A slice ends after this many turns or seconds, so that the rest of the program gets the event loop.
_SLICE_TURNS = 512
_SLICE_SECONDS = 0.001

GRACE = 5.0
"""The seconds that the door and shutdown give a turn to end before they cancel it."""
_CANCEL_GRACE = 2.0


class Workers:
    take_turn: Callable[[Actor, float], Awaitable[float]]
    """Given the time, takes one turn and returns the time."""

    def __init__(self, tasks: TaskGroup, journal: Journal, clock: Callable[[], float]) -> None:
        self._tasks = tasks
        self._journal = journal
        self._clock = clock
        self._ready: deque[Actor] = deque()
        self._summoned = False
        self._running = 0
        self._has_cancelled = False
        """Spares most colonies a look at the cancel scope after every turn."""
        self._finishing: list[Actor] = []
        self._progress: anyio.Event | None = None
        self.admits: Callable[[Actor], bool] | None = None
        """When set, the only cells that may start a turn."""

    @property
    def idle(self) -> bool:
        return not self._running

    def wake(self, actor: Actor) -> None:
        if not actor.busy and not actor.holds and (actor.mailbox or actor.overflow):
            actor.busy = True
            self._ready.append(actor)
            if not self._summoned:
                self._summon()

    def _summon(self) -> None:
        self._summoned = True
        self._running += 1
        self._tasks.start_soon(self._work, name="colony worker")

    async def _work(self) -> None:
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()  # A handler need never reach a checkpoint.
            await self._journal.wait_for_room()
            self._summoned = False
            with anyio.CancelScope() as scope:
                await self._slice(scope)
            if self._ready:
                self._journal.let_writer_run()
                if not self._summoned:
                    self._summon()
        finally:
            self._running -= 1
            if self._progress:
                self._progress.set()
                self._progress = None

    async def _slice(self, scope: anyio.CancelScope) -> None:
        ready, journal, take_turn = self._ready, self._journal, self.take_turn
        now = self._clock()
        deadline = now + _SLICE_SECONDS
        for _ in range(_SLICE_TURNS):
            if not ready or now > deadline or journal.batch.weight >= journal.cap:
                return
            actor = ready.popleft()
            if ready and not self._summoned:
                self._summon()
            if (
                ((actor.paused or self.admits) and not self._may_start(actor))
                or actor.holds
                or not (actor.mailbox or actor.overflow)
            ):
                actor.busy = False
                continue
            actor.turn = scope
            try:
                now = await take_turn(actor, now)
            finally:
                actor.turn = None
                actor.busy = False
                if actor.mailbox or actor.overflow:
                    self.wake(actor)
            # The door waits for this worker's end, and may have cancelled a turn that ended all the same.
            if actor.paused or (self._has_cancelled and scope.cancel_called):
                return

    def _may_start(self, actor: Actor) -> bool:
        # A paused cell takes the turns without which another paused cell could not finish its own.
        if actor.paused and not any(x.turn and waits_for(x, actor) for x in self._finishing):
            return False
        return not self.admits or self.admits(actor)

    @contextmanager
    def pausing(self, actors: Collection[Actor]) -> Iterator[None]:
        self._finishing = [actor for actor in actors if actor.turn]
        for actor in actors:
            actor.paused = True
        try:
            yield
        finally:
            self._finishing = []
            for actor in actors:
                actor.paused = False
                self.wake(actor)

    async def wait_for(self, done: Callable[[], bool]) -> None:
        """Test `done` whenever a worker ends."""
        while not done():
            self._progress = self._progress or anyio.Event()
            await self._progress.wait()

    async def end_turns(self, actors: Collection[Actor]) -> list[Actor]:
        """Let paused cells finish their turns, then cancel those. Return the cells still in one."""
        for seconds in (GRACE, _CANCEL_GRACE):
            with anyio.move_on_after(seconds):
                await self.wait_for(lambda: not any(actor.turn for actor in actors))
            for actor in actors:
                if actor.turn:
                    actor.turn.cancel()
                    self._has_cancelled = True
        return [actor for actor in actors if actor.turn]

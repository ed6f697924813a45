"""The workers: tasks that take turns for one ready cell after another, and park when there is none."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import repeat

import anyio
import anyio.lowlevel

from colony.runtime.deadlines import CANCEL_GRACE, Deadlines
from colony.runtime.directory import Instance
from colony.runtime.ready import ReadyQueue
from colony.runtime.turn import Services, Worker
from colony.runtime.turns import Turns

GRACE = 5.0
"""The seconds that the door and shutdown give a turn to end before they cancel it."""

# A slice ends after this many turns or seconds, so that the rest of the program gets the event loop.
_SLICE_TURNS = 512
_SLICE_SECONDS = 0.001
_MAX_PARKED = 128


class Scheduler:
    def __init__(self, services: Services, ready: ReadyQueue, turns: Turns, deadlines: Deadlines) -> None:
        self.admits: Callable[[Instance], bool] | None = None
        """When set, the only cells that may start a turn."""
        self._services = services
        self._ready = ready
        self._turns = turns
        self._deadlines = deadlines
        self._finishing: list[Instance] = []
        self._last_worker: Worker | None = None
        self._next_pause = 0.0
        self._add_worker()

    def _add_worker(self) -> None:
        self._ready.parked.append(wakeup := anyio.Event())
        self._services.tasks.start_soon(self._work, wakeup, name="colony worker")

    async def _work(self, wakeup: anyio.Event) -> None:
        ready, services = self._ready, self._services
        with anyio.CancelScope() as scope:
            worker = Worker(scope)
            while True:
                await wakeup.wait()
                try:
                    await anyio.lowlevel.checkpoint_if_cancelled()  # A handler need never reach a checkpoint.
                    await services.committer.wait_for_room()
                    if not ready.parked:
                        self._add_worker()
                    ready.summoned = False
                    if ready.instances:
                        await self._slice(worker)
                finally:
                    ready.active_workers -= not worker.abandoned
                    if ready.instances and not ready.summoned:
                        ready.summon()
                    if not ready.active_workers and services.crash_guard.one_at_a_time:
                        services.crash_guard.note_idle()
                    ready.note_progress()
                if worker.cancelled or len(ready.parked) >= _MAX_PARKED:
                    return
                ready.parked.append(wakeup := anyio.Event())

    async def _slice(self, worker: Worker) -> None:
        ready, committer, guard = self._ready, self._services.committer, self._services.crash_guard
        instances, take = ready.instances, self._turns.take
        now = self._services.loop_time()
        self._deadlines.note_work(now)
        slice_ends = now + _SLICE_SECONDS
        cap = committer.cap
        for _ in repeat(None, _SLICE_TURNS):
            if not instances or committer.batch.bytes >= cap:
                break
            instance = instances.popleft()
            if not ready.summoned and instances:
                ready.summon()
            if (instance.held or instance.paused or self.admits or guard.is_wary) and not self._may_start(
                instance
            ):
                instance.busy = False
                continue
            self._last_worker = worker
            try:
                if instance.mailbox.queue:
                    now = await take(worker, instance, now)
                elif instance.mailbox.can_load:
                    await self._turns.load_mail(instance)
                    now = self._services.loop_time()
            finally:
                mailbox = instance.mailbox
                if worker.abandoned:
                    pass  # The cell has gone on without it.
                elif mailbox.queue or (mailbox.overflow > 0 and mailbox.can_load):
                    instances.append(instance)
                else:
                    instance.busy = False
            if worker.cancelled or instance.paused:  # The door waits for this worker to park.
                break
            if now > slice_ends:
                if now > self._next_pause:
                    self._next_pause = now + _SLICE_SECONDS / 2
                    committer.let_writer_run()
                if self._last_worker is worker:
                    break
                slice_ends = now + _SLICE_SECONDS  # Its turn awaited, so the others have had the loop.

    def _may_start(self, instance: Instance) -> bool:
        # A paused cell takes the turns without which another paused cell could not finish its own.
        running, asks, guard = self._turns.running, self._services.asks, self._services.crash_guard
        if instance.paused and not any(x in running and asks.waits_for(x, instance) for x in self._finishing):
            return False
        if instance.held or (self.admits and not self.admits(instance)):
            return False
        return not guard.one_at_a_time or guard.admits(instance)

    @contextmanager
    def pausing(self, instances: Collection[Instance]) -> Iterator[None]:
        self._finishing = self._in_a_turn(instances)
        for instance in instances:
            instance.paused = True
        try:
            yield
        finally:
            self._finishing = []
            for instance in instances:
                instance.paused = False
                self._ready.wake(instance)

    async def end_turns(self, instances: Collection[Instance]) -> list[Instance]:
        """Let paused cells finish their turns, then cancel those. Return the cells still in one."""
        for seconds in (GRACE, CANCEL_GRACE):
            with anyio.move_on_after(seconds):
                await self._ready.wait_for(lambda: not self._in_a_turn(instances))
            for instance in self._in_a_turn(instances):
                self._turns.running[instance].cancel()
        return self._in_a_turn(instances)

    def _in_a_turn(self, instances: Collection[Instance]) -> list[Instance]:
        return [instance for instance in instances if instance in self._turns.running]

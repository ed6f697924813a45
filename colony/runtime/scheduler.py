"""The workers: tasks that take turns for one ready cell after another, and park when there is none."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel

from colony.runtime.deadlines import CANCEL_GRACE, Deadlines
from colony.runtime.directory import Instance
from colony.runtime.ready import ReadyQueue
from colony.runtime.turn import Services, Turn, Worker
from colony.runtime.turn_loop import TurnLoop
from colony.runtime.turns import Turns

GRACE = 5.0
"""The seconds that the door and shutdown give a turn to end before they cancel it."""

_MAX_PARKED = 128


class Scheduler:
    def __init__(self, services: Services, ready: ReadyQueue, turns: Turns, deadlines: Deadlines) -> None:
        self._services = services
        self._ready = ready
        self._turns = turns
        self._deadlines = deadlines
        self._finishing: list[Turn] = []
        self._loop = TurnLoop(services, ready, turns)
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
                        self._deadlines.note_work(services.loop_time())
                        self._turns.workers.add(worker)
                        await self._loop.run_slice(worker, self._may_start)
                finally:
                    self._turns.workers.discard(worker)
                    ready.active_workers -= not worker.abandoned
                    if ready.instances and not ready.summoned:
                        ready.summon()
                    if not ready.active_workers and services.crash_guard.one_at_a_time:
                        services.crash_guard.note_idle()
                    ready.note_progress()
                if worker.cancelled or len(ready.parked) >= _MAX_PARKED:
                    return
                ready.parked.append(wakeup := anyio.Event())

    def _may_start(self, instance: Instance) -> bool:
        # A paused cell takes the turns without which another paused cell could not finish its own.
        asks, guard, admits = self._services.asks, self._services.crash_guard, self._ready.admits
        if instance.paused and not any(
            x.emitted is not None and asks.waits_for(x.instance, instance) for x in self._finishing
        ):
            return False
        if instance.held or (admits and not admits(instance)):
            return False
        return not guard.one_at_a_time or guard.admits(instance)

    @contextmanager
    def pausing(self, instances: Collection[Instance]) -> Iterator[None]:
        self._finishing = self._turns_of(instances)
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
                await self._ready.wait_for(lambda: not self._turns_of(instances))
            for turn in self._turns_of(instances):
                turn.cancel()
        return [turn.instance for turn in self._turns_of(instances)]

    def _turns_of(self, instances: Collection[Instance]) -> list[Turn]:
        running = self._turns.running()
        return [running[instance] for instance in instances if instance in running]

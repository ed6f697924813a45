"""The worker pool: tasks that run turns for one ready cell after another, and park when there is none."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import anyio
import anyio.lowlevel

from colony.runtime.deadlines import CANCEL_GRACE, Deadlines
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.turn import Services, Turn, Worker
from colony.runtime.turn_loop import TurnLoop
from colony.runtime.turn_slow_paths import Turns

GRACE = 5.0
"""The seconds that the door and shutdown give a turn to end before they cancel it."""

_MAX_PARKED = 128


class TurnScheduler:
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
            worker = Worker(scope, anyio.current_effective_deadline(), anyio.get_current_task().id)
            while True:
                await wakeup.wait()
                try:
                    await anyio.lowlevel.checkpoint_if_cancelled()  # A handler need never reach a checkpoint.
                    await services.committer.wait_for_room()
                    if not ready.parked:
                        self._add_worker()
                    ready.has_spare_worker = False
                    if ready.instances:
                        self._deadlines.note_work(services.loop_time())
                        self._turns.workers.add(worker)
                        await self._loop.run_slice(worker, self._may_start)
                finally:
                    self._turns.workers.discard(worker)
                    ready.active_workers -= not worker.abandoned
                    if ready.instances and not ready.has_spare_worker:
                        ready.wake_spare_worker()
                    if not ready.active_workers and services.crash_guard.one_at_a_time:
                        services.crash_guard.note_idle()
                    ready.note_progress()
                if worker.cancelled or len(ready.parked) >= _MAX_PARKED:
                    return
                ready.parked.append(wakeup := anyio.Event())

    def _may_start(self, instance: Instance) -> bool:
        # A paused cell takes the turns without which another paused cell could not finish its own.
        asks, guard, admits = self._services.asks, self._services.crash_guard, self._ready.admits
        if instance.owner.paused and not any(
            x.emitted is not None and asks.needs(x.vertex, instance) for x in self._finishing
        ):
            return False
        if instance.held or (admits and not admits(instance)):
            return False
        return not guard.one_at_a_time or guard.admits(instance)

    @contextmanager
    def pausing(self, cells: Collection[LiveCell]) -> Iterator[None]:
        self._finishing = self._turns_of(cells)
        for cell in cells:
            cell.paused = True
        try:
            yield
        finally:
            self._finishing = []
            for cell in cells:
                cell.paused = False
                self._ready.wake_all(cell)

    async def end_turns(self, cells: Collection[LiveCell]) -> list[LiveCell]:
        """Let paused cells finish their turns, then cancel those. Return the cells still in one."""
        for seconds in (GRACE, CANCEL_GRACE):
            with anyio.move_on_after(seconds):
                await self._ready.wait_for(lambda: not self._turns_of(cells))
            for turn in self._turns_of(cells):
                turn.cancel()
        return list(dict.fromkeys(turn.instance.owner for turn in self._turns_of(cells)))

    def _turns_of(self, cells: Collection[LiveCell]) -> list[Turn]:
        wanted = set(cells)
        return [turn for turn in self._turns.running() if turn.instance.owner in wanted]

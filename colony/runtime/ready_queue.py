"""The ready queue: the cells that have a message to handle, and the idle (parked) workers.

Starting a task costs as much as several turns, so cells have none of their own. A worker takes one ready cell
after another, and one rule keeps a slow handler from holding up the rest: *while any cell is ready, a spare
worker has been woken and has not yet run*. It gets the event loop as soon as the worker before it waits.
"""

from collections import deque
from collections.abc import Callable

import anyio

from colony.ledger.records import StoredMessage
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.loop_clock import Callbacks
from colony.runtime.turn_limits import Limits


class ReadyQueue:
    def __init__(self, callbacks: Callbacks) -> None:
        self.instances: deque[Instance] = deque()
        self.parked: list[anyio.Event] = []
        """The idle workers. The scheduler ensures there is one whenever `has_spare_worker` is false."""
        self.has_spare_worker = False
        self.active_workers = 0
        self.admits: Callable[[Instance], bool] | None = None
        """When set, the only cells that may start a turn."""
        self.pending_work = 0
        """How many cells will soon be ready: those delayed by a rate limit, and those loading their keys."""
        self._callbacks = callbacks
        self._progress: anyio.Event | None = None

    def wake(self, instance: Instance) -> None:
        """Queue the cell if it has a turn to take."""
        mailbox = instance.mailbox
        if not instance.busy and not instance.held and (mailbox.queue or mailbox.can_load):
            instance.busy = True
            self.instances.append(instance)
            if not self.has_spare_worker:
                self.wake_spare_worker()

    def release(self, instance: Instance) -> None:
        """A worker is done with the cell for now."""
        instance.busy = False
        self.wake(instance)

    def wake_all(self, cell: LiveCell) -> None:
        for instance in cell.instances():
            self.wake(instance)

    def begin_turn(self, limits: Limits[Instance], instance: Instance, now: float) -> StoredMessage | None:
        """Take the next message of a cell that has limits. If they do not allow it, queue it when they do."""
        cell, mailbox = instance.owner, instance.mailbox
        is_tune = mailbox.may_have_tune and _tunes_bypass_limits(cell) and mailbox.put_new_tune_first()
        if not is_tune and (limits.starts is not None or len(limits.running) >= limits.concurrency):
            wait = limits.seconds_to_wait(now)
            # A message for a whole keyed cell bypasses the limits, since a `Tune` may fix what blocks the
            # cell.
            if (wait > 0 or _is_full_for(limits, instance)) and (instance.key or not cell.keyed_by):
                limits.blocked[instance] = None
                self._schedule_unblock(cell, limits, wait)
                return None
            if limits.starts is not None and wait <= 0:
                limits.starts.append(now)
        message = mailbox.queue.popleft()
        limits.running[message.id] = instance
        instance.last_turn = now
        if limits.overlaps:
            self.release(instance)
        if limits.blocked:
            self.unblock(instance.owner)
        return message

    def end_turn(self, instance: Instance, message: int) -> None:
        if limits := instance.owner.limits:
            del limits.running[message]
            if limits.blocked:
                self.unblock(instance.owner)
        if not (limits and limits.overlaps):  # Otherwise it was released when the turn began.
            instance.busy = False
        self.wake(instance)

    def skip_turn(self, instance: Instance, message: int) -> None:
        """As `end_turn`, for a message that was only looked at. That does not count against the rate."""
        if (limits := instance.owner.limits) and limits.starts and limits.starts[-1] == instance.last_turn:
            limits.starts.pop()
        self.end_turn(instance, message)

    def unblock(self, cell: LiveCell) -> None:
        """Queue the next instance that a limit has held back, if it may start now."""
        if not (limits := cell.limits) or not limits.blocked:
            return
        exempt = (x for x in map(cell.loaded, limits.exempt.values()) if x and x in limits.blocked)
        first = next(exempt, None) or next(iter(limits.blocked))
        if (wait := limits.seconds_to_wait(self._callbacks.now())) > 0:
            self._schedule_unblock(cell, limits, wait)
        elif not _is_full_for(limits, first):
            del limits.blocked[first]
            self.instances.appendleft(first)  # So that no later one takes its place.
            if not self.has_spare_worker:
                self.wake_spare_worker()

    def note_tune(self, instance: Instance) -> None:
        """A `Tune` has arrived. Queue the cell if it is blocked by a limit that the `Tune` bypasses."""
        if _tunes_bypass_limits(cell := instance.owner) and cell.limits and instance in cell.limits.blocked:
            del cell.limits.blocked[instance]
            self.release(instance)

    def _schedule_unblock(self, cell: LiveCell, limits: Limits[Instance], wait: float) -> None:
        def on_due() -> None:
            limits.is_timed = False
            self.pending_work -= 1
            self.unblock(cell)
            self.note_progress()

        if wait > 0 and not limits.is_timed:
            limits.is_timed = True
            self.pending_work += 1
            self._callbacks.call_later(wait, on_due)

    def wake_spare_worker(self) -> None:
        self.has_spare_worker = True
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


def _tunes_bypass_limits(cell: LiveCell) -> bool:
    """In a concurrent cell, a `Tune` bypasses the other mail and the limits, since it may unblock them."""
    return cell.spec.overlaps and bool(cell.cell and cell.cell.tunable)


def _is_full_for(limits: Limits[Instance], instance: Instance) -> bool:
    if len(limits.running) < limits.concurrency:
        return False
    if limits.overlaps and instance.mailbox.queue:
        return instance.mailbox.queue[0].id not in limits.exempt and not _is_on_disk(limits, instance)
    return instance.key not in limits.exempt.values()


def _is_on_disk(limits: Limits[Instance], instance: Instance) -> bool:
    """Whether an exempt ask is behind more mail than memory holds.

    All that mail must then bypass the limit.
    """
    mailbox = instance.mailbox
    return bool(mailbox.overflow) and any(
        x not in limits.running and x not in mailbox.postponed for x in limits.exempt
    )

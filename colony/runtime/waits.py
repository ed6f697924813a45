"""Suspended turns, which wait for a message or a time, and the messages that are kept for them.

A waiting turn has been cancelled, and its message is postponed for as long as it has a wait timer. Whatever
may end the wait deletes that timer. The next attempt then replays up to the wait, and checks whether it is
over.
"""

import math
from collections.abc import Callable, Sequence

import anyio

from colony.ledger.committer import Committer
from colony.ledger.records import (
    EXPIRY_TIMER,
    LATE_TIMER,
    WAIT_TIMER,
    Address,
    Attempts,
    DeadLetterCode,
    StepRecord,
    StoredMessage,
    TimerRecord,
)
from colony.ledger.runtime_reader import RuntimeReader
from colony.runtime.asks import Asks
from colony.runtime.delivery import MessageDelivery
from colony.runtime.directory import Directory, Instance, LiveCell
from colony.runtime.key_loader import KeyLoader
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.timers import Timers

A_REPLY = "a reply of "
"""In what a turn is said to wait for, this comes before a cell's path."""
KEPT_DAYS = 7
MAX_KEPT = 1000
"""The messages that are kept for one instance's waits."""


class TurnWaits:
    def __init__(
        self,
        committer: Committer,
        reader: RuntimeReader,
        directory: Directory,
        ready: ReadyQueue,
        keys: KeyLoader,
        delivery: MessageDelivery,
        asks: Asks,
        timers: Timers,
        clock: Callable[[], float],
    ) -> None:
        self.listeners: dict[Address, set[anyio.Event]] = {}
        """For the turns that are still running while they wait."""
        self._committer = committer
        self._reader = reader
        self._directory = directory
        self._ready = ready
        self._keys = keys
        self._delivery = delivery
        self._asks = asks
        self._timers = timers
        self._clock = clock

    def keep(self, message: StoredMessage, cell: LiveCell) -> None:
        """Store a message of a type that its cell awaits, instead of putting it in a mailbox."""
        timers = self._timers.of(address := (cell.id, message.key))
        if sum(name[0] == EXPIRY_TIMER for name in timers) >= MAX_KEPT:
            why = f"{cell.path} keeps {MAX_KEPT:,} messages already that no wait has taken"
            self._delivery.dead_letter(message, DeadLetterCode.NOT_AWAITED, why)
            return
        waiting, seconds = [name for name in timers if name[0] == WAIT_TIMER], KEPT_DAYS * 86400.0
        self._committer.edit().set_awaited(address, message.id, message)
        expiry = TimerRecord(self._clock() + seconds, message.route, 0, b"", seconds)
        self._timers.set(address, f"{EXPIRY_TIMER}{message.id}", expiry)
        self._wake(cell, message.key, waiting)

    def take(self, address: Address, message: StoredMessage) -> None:
        self._committer.edit().set_awaited(address, message.id, None)
        self._timers.set(address, f"{EXPIRY_TIMER}{message.id}", None)

    def note_timeout(self, address: Address, route: str, waiter: int) -> None:
        """Remember it long enough for a message to come `KEPT_DAYS` late, and to be kept as long again."""
        seconds = 2 * KEPT_DAYS * 86400.0
        timer = TimerRecord(self._clock() + seconds, route, 0, b"", seconds, last_sent=waiter)
        self._timers.set(address, f"{LATE_TIMER}{route}", timer)

    def dead_letter_late(self, instance: Instance, routes: Sequence[str], waiter: int) -> None:
        """What came after another turn's wait timed out, and before `waiter` was sent, was for that turn."""
        address, timers = instance.address, self._timers.of(instance.address)
        for name in [name for route in routes if (name := f"{LATE_TIMER}{route}") in timers]:
            if (timed_out := timers[name].last_sent) != waiter:
                for message in [x for x in self._reader.awaited(address, routes) if x.id < waiter]:
                    self.take(address, message)
                    why = f"this {message.route} came after the wait of message {timed_out} had timed out"
                    self._delivery.dead_letter(message, DeadLetterCode.NOT_AWAITED, f"{instance.name}: {why}")
            self._timers.set(address, name, None)

    def on_due(self, cell: LiveCell, key: str, name: str) -> None:
        if name[0] == LATE_TIMER:
            return
        if name[0] != EXPIRY_TIMER:
            self._wake(cell, key, [name] * (name[0] == WAIT_TIMER))
            self._ready.wake(self._keys.load(cell, key))
            return
        if message := self._reader.awaited_message((cell.id, key), int(name[1:])):
            self.take((cell.id, key), message)
            why = f"no turn of {cell.path} waited for this {message.route} within {KEPT_DAYS} days"
            self._delivery.dead_letter(message, DeadLetterCode.NOT_AWAITED, why)

    def wake_caller(self, ask: StepRecord) -> None:
        cell = self._directory.cells.get(ask.node)
        if cell and (key := self._reader.key_of(ask.message)) is not None:
            wait = self.of((cell.id, key), ask.message)
            self._wake(cell, key, [f"{WAIT_TIMER}{ask.message}"] if wait and A_REPLY in wait.route else [])

    def _wake(self, cell: LiveCell, key: str, timers: list[str]) -> None:
        if (instance := self._keys.load(cell, key) if timers else cell.loaded(key)) is None:
            return
        instance.wakeups += 1
        for listener in self.listeners.get(instance.address, ()):
            listener.set()
        for number in sorted((int(name[1:]) for name in timers), reverse=True):
            if message := self.end(instance, number):
                instance.mailbox.queue.appendleft(message)
        self._ready.wake(instance)

    def end(self, instance: Instance, message: int) -> StoredMessage | None:
        """End a message's wait. Return it if it was postponed in memory."""
        self._timers.set(instance.address, f"{WAIT_TIMER}{message}", None)
        postponed = instance.mailbox.postponed.pop(message, None)
        instance.update_held()
        return postponed

    def begin(self, instance: Instance, message: StoredMessage, until: float, waits_for: str) -> None:
        """Suspend a message that was taken from its mailbox's queue. This resets its failure counts."""
        seconds = max(until - self._clock(), 0.001)
        timer = TimerRecord(until, waits_for, 0, b"", None if until == math.inf else seconds)
        self._timers.set(instance.address, f"{WAIT_TIMER}{message.id}", timer)
        # An attempts record makes the message take the slow path, which checks for the wait.
        instance.mailbox.attempts[message.id] = attempts = Attempts(wait=seconds)
        self._committer.edit().set_attempts(message.id, attempts)
        for ask in self._asks.of_instance(instance):
            ask.note_change()

    def holding(self, address: Address) -> list[int]:
        """Return the waiting messages that an instance's other mail is behind."""
        cell = self._directory.cells.get(address[0])
        if not cell or cell.spec.overlaps or not cell.spec.supervision.ordered:
            return []
        if (instance := cell.loaded(address[1])) and not (
            instance.mailbox.attempts or instance.mailbox.overflow
        ):
            return []
        return [int(name[1:]) for name in self._timers.of(address) if name[0] == WAIT_TIMER]

    def of(self, address: Address, message: int) -> TimerRecord | None:
        """Return the timer of a message whose turn waits."""
        return self._timers.of(address).get(f"{WAIT_TIMER}{message}")

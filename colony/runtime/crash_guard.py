"""Detecting a poison message that kills the process, without blaming others that ran at the same time.

After an unclean boot, the first messages are written to disk before their turns start. So a poison message
that came from a timer or another turn is in a mailbox at the next boot. From the third unclean boot with the
same mail, turns run one at a time, and the ledger records which message runs before it starts. A message that
is running alone in two process deaths becomes a dead letter. After the first death it runs before all others;
otherwise external kills at regular intervals would hit the same message each time.

If a suspected message later succeeds, something external is killing the process. Each such unexplained death
raises the number of deaths needed for a dead letter, until the process has stayed up for a while.
"""

import logging
from collections import deque

from colony.ledger.committer import Committer
from colony.ledger.crash_detection import CrashSuspect, record_running_alone, record_unexplained_deaths
from colony.ledger.records import Address, Attempts
from colony.retry import backoff
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.key_loader import KeyLoader
from colony.runtime.loop_clock import Callback, Callbacks
from colony.runtime.ready_queue import ReadyQueue

logger = logging.getLogger("colony")

BOOTS_BEFORE_ONE_AT_A_TIME = 3
DEATHS_FOR_DEAD_LETTER = 2
MAX_DEATHS_FOR_DEAD_LETTER = 12
_STABLE_AFTER_SECONDS = 600

_TURNS_ON_DISK_FIRST = 1000
_TURNS_ONE_AT_A_TIME = 10_000
"""More than one commit can hold, so each such boot gets further than a crash can roll back."""
_FIRST_SOLO_TIMEOUT = 60.0
_LONGEST_SOLO_TIMEOUT = 64 * _FIRST_SOLO_TIMEOUT


class CrashGuard:
    def __init__(
        self, committer: Committer, ready: ReadyQueue, keys: KeyLoader, callbacks: Callbacks
    ) -> None:
        self.is_active = False
        """Whether `on_disk_first` or `one_at_a_time` may be above zero."""
        self.on_disk_first = 0
        """How many more turns wait until their message is on disk."""
        self.one_at_a_time = 0
        """How many more turns run alone."""
        self._committer = committer
        self._ready = ready
        self._keys = keys
        self._callbacks = callbacks
        self._suspects: set[int] = set()
        self._died_once: set[Address] = set()
        self._go_first: set[Instance] = set()
        self._got_further: set[int] = set()
        self._unexplained = 0
        self._solo_timeout = _FIRST_SOLO_TIMEOUT
        self._running: dict[int, Callback | None] = {}
        """The running messages, each with its timeout callback. After the timeout the value is None."""
        self._deferred: deque[Instance] = deque()

    def note_unclean_boot(self, mail: list[CrashSuspect], unexplained: int) -> None:
        self._unexplained = unexplained
        self._callbacks.call_later(_STABLE_AFTER_SECONDS, lambda: self._set_unexplained(0))
        self.is_active, self.on_disk_first = True, _TURNS_ON_DISK_FIRST
        self._suspects = {
            node for node, _, boots, deaths in mail if deaths or boots >= BOOTS_BEFORE_ONE_AT_A_TIME
        }
        self._died_once = {(node, key) for node, key, _, deaths in mail if deaths}
        # A slow turn blocks the others only until a timeout, which doubles with each unclean boot.
        most = max((boots for *_, boots, _ in mail), default=0)
        self._solo_timeout = backoff(
            most - BOOTS_BEFORE_ONE_AT_A_TIME + 1, _FIRST_SOLO_TIMEOUT, _LONGEST_SOLO_TIMEOUT
        )

    def note_start(self, cell: LiveCell) -> None:
        if cell.id in self._suspects:
            self._suspects.remove(cell.id)
            self._go_first |= {self._keys.load(cell, key) for node, key in self._died_once if node == cell.id}
            if not self.one_at_a_time:
                logger.warning("the process keeps dying on the same mail; turns run one at a time for now")
            self.is_active, self.one_at_a_time = True, _TURNS_ONE_AT_A_TIME

    def is_poison(self, attempts: Attempts) -> bool:
        return attempts.deaths >= min(
            DEATHS_FOR_DEAD_LETTER + 2 * self._unexplained, MAX_DEATHS_FOR_DEAD_LETTER
        )

    def clear_suspicion(self, instance: Instance, message: int) -> None:
        """Reset a message's death count: its turn ended or got further, so it did not cause the deaths."""
        if (attempts := instance.mailbox.attempts.get(message)) and attempts.deaths:
            self._set_unexplained(self._unexplained + attempts.deaths)
            attempts.deaths = 0
            self._committer.edit().set_attempts(message, attempts)

    def _set_unexplained(self, deaths: int) -> None:
        if deaths != self._unexplained:
            self._unexplained = deaths
            record_unexplained_deaths(self._committer.edit(), deaths)

    def note_turn(self, message: int) -> None:
        self.on_disk_first = max(self.on_disk_first - 1, 0)
        self.is_active = bool(self.on_disk_first or self.one_at_a_time)
        self.enter(message)

    def admits(self, instance: Instance) -> bool:
        must_yield = instance not in self._go_first and any(x.busy for x in self._go_first)
        if must_yield or any(self._running.values()):
            self._deferred.append(instance)
            return False
        if instance.mailbox.queue:  # Otherwise it only reads its mail now.
            self._go_first.discard(instance)
        return True

    def enter(self, message: int) -> None:
        """A handler is about to start, or to go on after an ask. Flush before it does."""
        if self.one_at_a_time:
            self._running[message] = self._callbacks.call_later(
                self._solo_timeout, lambda: self._on_solo_timeout(message)
            )
            self._record()

    def leave(self, message: int) -> None:
        if message in self._running:
            if timeout := self._running.pop(message):
                timeout.cancel()
            self._record()
            self.one_at_a_time -= 1
            if self.one_at_a_time:
                self._wake_next()
            else:
                self.stop()

    def note_progress(self, instance: Instance, message: int) -> None:
        """The turn got further than any earlier attempt, so a death in this run does not count against it."""
        self.clear_suspicion(instance, message)
        if self.one_at_a_time:
            self._got_further.add(message)
            self._record()

    def note_idle(self) -> None:
        """No worker is active. With nothing left to wake, the colony has got through its mail."""
        if not self._wake_next():
            self.stop()

    def stop(self) -> None:
        self.one_at_a_time = 0
        for timeout in filter(None, self._running.values()):
            timeout.cancel()
        self._running.clear()
        self._record()
        while self._deferred:
            self._ready.wake(self._deferred.popleft())

    def _on_solo_timeout(self, message: int) -> None:
        self._running[message] = None
        self._wake_next()

    def _wake_next(self) -> bool:
        while self._deferred:
            self._ready.wake(instance := self._deferred.popleft())
            if instance.busy:
                return True
        return False

    def _record(self) -> None:
        alone = next(iter(self._running)) if len(self._running) == 1 else None
        if alone in self._got_further:  # A death now would be no evidence for or against it.
            alone = None
        elif self.one_at_a_time:
            alone = alone or 0
        record_running_alone(self._committer.edit(), alone)

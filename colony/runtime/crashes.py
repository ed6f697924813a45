"""Finding the message that kills the process, without blaming those that were only under way.

After an unclean boot, the first messages are put on disk before their turns, so that a killer which came from
a timer or another turn is waiting mail at the next boot. From the third unclean boot on the same mail, turns
run one at a time, and the ledger says whose it is before it starts. Two deaths in such a turn convict it.
After the first it goes before all others, or kills from outside at a steady pace would find it each time.

A death for which no message turns out to be to blame shows that something outside is killing the process.
Each of those raises the number of deaths that it takes, until the process has lived for a while.
"""

import logging
from collections import deque

from colony.ledger.boots import Suspect, record_running_alone, record_unexplained_deaths
from colony.ledger.committer import Committer
from colony.ledger.records import Address, Attempts
from colony.retry import backoff
from colony.runtime.clocks import Callback, Callbacks
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.keys import Keys
from colony.runtime.ready import ReadyQueue

logger = logging.getLogger("colony")

BOOTS_BEFORE_ONE_AT_A_TIME = 3
DEATHS_TO_CONVICT = 2
MOST_DEATHS_TO_CONVICT = 12
_SECONDS_OF_CALM = 600

_TURNS_ON_DISK_FIRST = 1000
_TURNS_ONE_AT_A_TIME = 10_000
"""More than one commit can hold, so each such boot gets further than a crash can roll back."""
_FIRST_PATIENCE = 60.0
_LONGEST_PATIENCE = 64 * _FIRST_PATIENCE


class CrashGuard:
    def __init__(self, committer: Committer, ready: ReadyQueue, keys: Keys, callbacks: Callbacks) -> None:
        self.is_wary = False
        """Whether either of the next two may be above zero."""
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
        self._patience = _FIRST_PATIENCE
        self._running: dict[int, Callback | None] = {}
        """The messages whose handlers are at work. The value ends the wait for one, and is then None."""
        self._passed_over: deque[Instance] = deque()

    def note_unclean_boot(self, mail: list[Suspect], unexplained: int) -> None:
        self._unexplained = unexplained
        self._callbacks.call_later(_SECONDS_OF_CALM, lambda: self._set_unexplained(0))
        self.is_wary, self.on_disk_first = True, _TURNS_ON_DISK_FIRST
        self._suspects = {
            node for node, _, boots, deaths in mail if deaths or boots >= BOOTS_BEFORE_ONE_AT_A_TIME
        }
        self._died_once = {(node, key) for node, key, _, deaths in mail if deaths}
        # A slow turn holds up the others for only so long, and for longer each time that this was too short.
        most = max((boots for *_, boots, _ in mail), default=0)
        self._patience = backoff(most - BOOTS_BEFORE_ONE_AT_A_TIME + 1, _FIRST_PATIENCE, _LONGEST_PATIENCE)

    def note_start(self, cell: LiveCell) -> None:
        if cell.id in self._suspects:
            self._suspects.remove(cell.id)
            self._go_first |= {self._keys.load(cell, key) for node, key in self._died_once if node == cell.id}
            if not self.one_at_a_time:
                logger.warning("the process keeps dying on the same mail; turns run one at a time for now")
            self.is_wary, self.one_at_a_time = True, _TURNS_ONE_AT_A_TIME

    def is_guilty(self, attempts: Attempts) -> bool:
        return attempts.deaths >= min(DEATHS_TO_CONVICT + 2 * self._unexplained, MOST_DEATHS_TO_CONVICT)

    def acquit(self, instance: Instance, message: int) -> None:
        """Its turn has ended, or got further than before, so it did not cause the deaths."""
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
        self.is_wary = bool(self.on_disk_first or self.one_at_a_time)
        self.enter(message)

    def admits(self, instance: Instance) -> bool:
        must_yield = instance not in self._go_first and any(x.busy for x in self._go_first)
        if must_yield or any(self._running.values()):
            self._passed_over.append(instance)
            return False
        if instance.mailbox.queue:  # Otherwise it only reads its mail now.
            self._go_first.discard(instance)
        return True

    def enter(self, message: int) -> None:
        """A handler is about to start, or to go on after an ask. Flush before it does."""
        if self.one_at_a_time:
            self._running[message] = self._callbacks.call_later(
                self._patience, lambda: self._lose_patience(message)
            )
            self._record()

    def leave(self, message: int) -> None:
        if message in self._running:
            if patience := self._running.pop(message):
                patience.cancel()
            self._record()
            self.one_at_a_time -= 1
            if self.one_at_a_time:
                self._wake_next()
            else:
                self.stop()

    def note_progress(self, instance: Instance, message: int) -> None:
        """Its turn got further than any before, so a death in this run is not held against it."""
        self.acquit(instance, message)
        if self.one_at_a_time:
            self._got_further.add(message)
            self._record()

    def note_idle(self) -> None:
        """No worker is active. With nothing left to wake, the colony has got through its mail."""
        if not self._wake_next():
            self.stop()

    def stop(self) -> None:
        self.one_at_a_time = 0
        for patience in filter(None, self._running.values()):
            patience.cancel()
        self._running.clear()
        self._record()
        while self._passed_over:
            self._ready.wake(self._passed_over.popleft())

    def _lose_patience(self, message: int) -> None:
        self._running[message] = None
        self._wake_next()

    def _wake_next(self) -> bool:
        while self._passed_over:
            self._ready.wake(instance := self._passed_over.popleft())
            if instance.busy:
                return True
        return False

    def _record(self) -> None:
        alone = next(iter(self._running)) if len(self._running) == 1 else None
        if alone in self._got_further:  # That death will say nothing either way.
            alone = None
        elif self.one_at_a_time:
            alone = alone or 0
        record_running_alone(self._committer.edit(), alone)

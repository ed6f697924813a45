"""Logging and sending alarms when a cell is stuck on a message, and when it moves on."""

import logging
from collections.abc import Callable, Iterable

from colony.ledger.committer import Committer
from colony.ledger.records import Attempts, StoredMessage
from colony.messages import StuckAlarm
from colony.runtime.delivery import MessageDelivery
from colony.runtime.directory import Instance, LiveCell

logger = logging.getLogger("colony")


class StuckCells:
    def __init__(
        self,
        committer: Committer,
        delivery: MessageDelivery,
        clock: Callable[[], float],
        stored: Iterable[tuple[int, int]],
    ) -> None:
        self.messages: dict[int, set[int]] = {}
        """By node, the messages that it is stuck on."""
        self._committer = committer
        self._delivery = delivery
        self._clock = clock
        for node, message in stored:
            self.messages.setdefault(node, set()).add(message)
        self._from_before = set(self.messages)

    def note_start(self, cell: LiveCell) -> None:
        """Log a stuck cell again after a restart. The alarm was already sent in the earlier run."""
        if cell.id in self._from_before and (messages := self.messages.get(cell.id)):
            logger.error("%s is still stuck on message %d. See `colony stuck`", cell.path, min(messages))
        self._from_before.discard(cell.id)

    def report(
        self, instance: Instance, message: StoredMessage, seconds: float, cause: str | None = None
    ) -> None:
        """Report a message as stuck for `seconds`. The default `cause` is its last failure."""
        cell, attempts = instance.owner, instance.mailbox.attempts.setdefault(message.id, Attempts())
        if attempts.stuck_since:
            return
        attempts.stuck_since, attempts.cause = self._clock() - seconds or 1.0, cause or attempts.cause
        self._committer.edit().set_attempts(message.id, attempts)
        if cell.id not in self.messages:
            whose = f" for {instance.key!r:.80}" * bool(instance.key)
            said = f"its {message.route}{whose} has been held for {seconds:,.0f} s: {attempts.cause}"
            logger.error("%s is stuck on message %d; %s. See `colony stuck`", cell.path, message.id, said)
            self._delivery.broadcast(StuckAlarm(True, cell.path, message.id, said))
        self.messages.setdefault(cell.id, set()).add(message.id)

    def clear(self, cell: LiveCell, message: int, outcome: str, *, dead_letter: bool = False) -> None:
        if message in (messages := self.messages.get(cell.id, set())):
            messages.remove(message)
            if not messages:
                del self.messages[cell.id]
                logger.warning("%s is no longer stuck: %s", cell.path, outcome)
                self._delivery.broadcast(StuckAlarm(False, cell.path, message, outcome, dead_letter))

    def clear_all(self, cell: LiveCell, outcome: str) -> None:
        for message in list(self.messages.get(cell.id, ())):
            self.clear(cell, message, outcome, dead_letter=True)

    def move_to_successor(self, cell: LiveCell, successor: LiveCell) -> None:
        if cell.id in self.messages:
            self.messages[successor.id] = self.messages.pop(cell.id)

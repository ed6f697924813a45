"""Saying that a cell is stuck on a message, and later that it has moved on."""

import logging
from collections.abc import Callable, Iterable

from colony.ledger.committer import Committer
from colony.ledger.records import Attempts, StoredMessage
from colony.messages import StuckAlarm
from colony.runtime.delivery import Delivery
from colony.runtime.directory import Instance

logger = logging.getLogger("colony")


class StuckCells:
    def __init__(
        self,
        committer: Committer,
        delivery: Delivery,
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

    def note_start(self, instance: Instance) -> None:
        """The log of this run must say it too, though the alarm was sent in an earlier one."""
        if instance.id in self._from_before and (messages := self.messages.get(instance.id)):
            logger.error("%s is still stuck on message %d. See `colony stuck`", instance.path, min(messages))
        self._from_before.discard(instance.id)

    def report(
        self, instance: Instance, message: StoredMessage, seconds: float, cause: str | None = None
    ) -> None:
        """Note that a message has been held for so long. With no cause, that is its last failure."""
        attempts = instance.mailbox.attempts.setdefault(message.id, Attempts())
        if attempts.stuck_since:
            return
        attempts.stuck_since, attempts.cause = self._clock() - seconds or 1.0, cause or attempts.cause
        self._committer.edit().set_attempts(message.id, attempts)
        if instance.id not in self.messages:
            said = f"its {message.route} has been held for {seconds:,.0f} s: {attempts.cause}"
            logger.error("%s is stuck on message %d; %s. See `colony stuck`", instance.path, message.id, said)
            self._delivery.broadcast(StuckAlarm(True, instance.path, message.id, said))
        self.messages.setdefault(instance.id, set()).add(message.id)

    def clear(self, instance: Instance, message: int, outcome: str, *, dead_letter: bool = False) -> None:
        if message in (messages := self.messages.get(instance.id, set())):
            messages.remove(message)
            if not messages:
                del self.messages[instance.id]
                logger.warning("%s is no longer stuck: %s", instance.path, outcome)
                self._delivery.broadcast(StuckAlarm(False, instance.path, message, outcome, dead_letter))

    def clear_all(self, instance: Instance, outcome: str) -> None:
        for message in list(self.messages.get(instance.id, ())):
            self.clear(instance, message, outcome, dead_letter=True)

    def hand_over(self, instance: Instance, successor: Instance) -> None:
        if instance.id in self.messages:
            self.messages[successor.id] = self.messages.pop(instance.id)

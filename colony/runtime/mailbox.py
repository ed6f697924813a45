"""One instance's mail: what is in memory, how much more is on disk, and what waits for a retry. No I/O."""

from collections import deque
from collections.abc import Callable, Iterable

from colony.ledger.records import OVERHEAD, Attempts, StoredMessage
from colony.message_types import UNTYPED, message_type
from colony.messages import Tune
from colony.runtime.tuning import TUNE

MAILBOX_BYTES = 1 << 20
"""The mail that one cell keeps in memory. The rest waits in the ledger."""

_MAX_BYTES = 32 << 20
"""The hard limit, including messages that wait for a retry and the `Tune`s that overtake them."""

_TUNE_TYPES = UNTYPED, message_type(Tune).id


class Mailbox:
    """A message leaves `queue` for its turn, and counts in `bytes` until it is handled or a dead letter."""

    __slots__ = "attempts", "bytes", "may_have_tune", "overflow", "postponed", "queue"

    def __init__(self) -> None:
        self.queue: deque[StoredMessage] = deque()
        self.postponed: dict[int, StoredMessage] = {}
        """The messages that wait for a retry, or whose turns wait, by id."""
        self.attempts: dict[int, Attempts] = {}
        """The attempt records of the messages in memory that have failed, are stuck or have waited."""
        self.bytes = 0
        self.overflow = 0
        """The bytes of the mail that is in the ledger alone. While there is any, new mail goes behind it."""
        self.may_have_tune = False
        """While it is false, `queue` need not be searched for a `Tune`."""

    def add(self, message: StoredMessage) -> bool:
        """Return whether it is kept in memory."""
        is_full = self.overflow or self.bytes >= MAILBOX_BYTES
        if message.route == TUNE and _is_tune(message) and self.bytes < _MAX_BYTES:
            self.may_have_tune = True
        elif is_full:
            self.overflow += OVERHEAD + len(message.body)
            return False
        self.queue.append(message)
        self.bytes += OVERHEAD + len(message.body)
        return True

    def put_tune_first(self) -> bool:
        """Move a `Tune` to the front, since it may fix a failing message. Return whether there is one."""
        return self.put_first(lambda message: message.route == TUNE)

    def put_new_tune_first(self) -> bool:
        """As `put_tune_first`, but cheap enough for every turn. One that has had a turn may be missed."""
        self.may_have_tune = self.may_have_tune and self.put_first(_is_tune)
        return self.may_have_tune

    def put_first(self, is_wanted: Callable[[StoredMessage], bool]) -> bool:
        index = next((index for index, x in enumerate(self.queue) if is_wanted(x)), None)
        if index:
            message = self.queue[index]
            del self.queue[index]
            self.queue.appendleft(message)
        return index is not None

    @property
    def has_next(self) -> bool:
        return bool(self.queue) or self.can_load

    @property
    def can_load(self) -> bool:
        """For an empty `queue`: whether there is mail on disk, and room beside the postponed messages."""
        return self.overflow > 0 and self.bytes < _MAX_BYTES

    def load(self, mail: Iterable[tuple[StoredMessage, Attempts | None]]) -> None:
        known = {message.id for message in self.queue} | self.postponed.keys()
        for message, attempts in (each for each in mail if each[0].id not in known):
            self.queue.append(message)
            self.bytes += message.size
            self.overflow -= message.size
            self.may_have_tune |= _is_tune(message)
            if attempts:
                self.attempts[message.id] = attempts


def _is_tune(message: StoredMessage) -> bool:
    return message.route == TUNE and message.type_id in _TUNE_TYPES

"""Loading a key of a keyed cell into memory. `key_cache` evicts keys."""

from collections.abc import Callable

from colony.ledger.committer import Committer
from colony.ledger.records import StoredMessage
from colony.ledger.runtime_reader import RuntimeReader
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.mailbox import Mailbox

CACHE_BYTES = 32 << 20
"""For the keys of all cells together: their encoded state, their mail, and `KEY_BYTES` each."""
KEY_BYTES = 1536
_MAIL_READ_AT_ONCE = 16 << 10


class KeyLoader:
    def __init__(
        self,
        committer: Committer,
        reader: RuntimeReader,
        trim: Callable[[], None],
        on_backlog: Callable[[LiveCell], None],
    ) -> None:
        self.room = CACHE_BYTES
        """The free bytes in the cache. Additions are subtracted here, and only `trim` recomputes it."""
        self._committer = committer
        self._reader = reader
        self._trim = trim
        self._on_backlog = on_backlog

    def load(self, cell: LiveCell, key: str) -> Instance:
        """Return the instance, which is not woken. This may evict any other key with no running turn."""
        if not key:
            return cell.own
        if self.room < 0:
            self._trim()
        if (instance := cell.keys.get(key)) is None:
            instance = cell.keys[key] = Instance(cell, (cell.id, key), mailbox := Mailbox(), None)
            mailbox.overflow, page = self._reader.mail_of_key(instance.address, _MAIL_READ_AT_ONCE)
            if page:
                mailbox.load(self._reader.decode_mail(page))
            instance.held = cell.cell is None
            self.room -= KEY_BYTES + mailbox.bytes
        return instance

    def leave_on_disk(self, cell: LiveCell, message: StoredMessage) -> None:
        """Put new mail for a key that is not in memory behind the cell's backlog."""
        size, _ = self._reader.mail_of_key(address := (cell.id, message.key), 0)
        self._committer.batch.note_unloaded(address, size + message.size)
        self.add_backlog(cell, message.size, message.id)

    def add_backlog(self, cell: LiveCell, size: int, oldest: int) -> None:
        cell.backlog += size
        cell.backlog_after = min(cell.backlog_after, oldest - 1)
        self._on_backlog(cell)

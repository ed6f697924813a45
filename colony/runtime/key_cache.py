"""Evicting keys from memory to stay within the cache size, and reading the mail of evicted keys.

An evicted key is entirely in the ledger. If its mail waits for a retry or a time, a timer loads it again.
Otherwise its mail is part of the cell's backlog, which one task reads in the order it was sent.
"""

import math
from functools import partial

from anyio.abc import TaskGroup

from colony.ledger.committer import Committer
from colony.ledger.records import RETRY_TIMER, TimerRecord
from colony.ledger.runtime_reader import RuntimeReader
from colony.runtime import key_loader as cache
from colony.runtime.directory import Directory, Instance, LiveCell
from colony.runtime.key_loader import KEY_BYTES, KeyLoader
from colony.runtime.mailbox import Mailbox
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.send import ExternalSender
from colony.runtime.supervisor import Supervisor
from colony.runtime.timers import Timers

_MAIL_A_PAGE = 1024


class KeyCache:
    def __init__(
        self,
        tasks: TaskGroup,
        committer: Committer,
        reader: RuntimeReader,
        directory: Directory,
        ready: ReadyQueue,
        keys: KeyLoader,
        timers: Timers,
        supervisor: Supervisor,
        sender: ExternalSender,
    ) -> None:
        self._tasks = tasks
        self._committer = committer
        self._reader = reader
        self._directory = directory
        self._ready = ready
        self._keys = keys
        self._timers = timers
        self._supervisor = supervisor
        self._sender = sender
        self._reading: set[LiveCell] = set()

    def trim(self) -> None:
        """Free half of the cache. Keys with nothing to do go first, and then those with the newest mail."""
        cells = [cell for cell in self._directory.cells.values() if cell.keys]
        running = {x for cell in cells if cell.limits for x in cell.limits.running.values()}
        loaded = [x for cell in cells for x in cell.keys.values() if x not in running]
        used = sum(map(_bytes, loaded))
        if used > cache.CACHE_BYTES * 3 // 4:
            for instance in sorted(loaded, key=_eviction_order):
                used -= _bytes(instance)
                self.unload(instance)
                if used <= cache.CACHE_BYTES // 2:
                    break
        self._keys.room = cache.CACHE_BYTES - used

    def unload(self, instance: Instance) -> None:
        """Evict a key that has no running turn."""
        cell, mailbox = instance.owner, instance.mailbox
        self._committer.edit().note_unloaded(instance.address, size := mailbox.bytes + mailbox.overflow)
        del cell.keys[instance.key]
        if cell.limits:
            cell.limits.blocked.pop(instance, None)
        has_work = mailbox.has_next and (not instance.held or cell.cell is None)
        if (retry := self._supervisor.cancel_waits(instance)) and size and not cell.removed:
            self._timers.set(instance.address, RETRY_TIMER, TimerRecord(retry[0], "", 0, b"", retry[1]))
        if has_work:
            self._keys.add_backlog(cell, size, mailbox.queue[0].id if mailbox.queue else 1)
        instance.mailbox, instance.state, instance.held, instance.busy = Mailbox(), None, True, False

    def read_backlog(self, cell: LiveCell) -> None:
        """Call when a cell gets a backlog, and when it may go on with one."""
        if cell.backlog_after < math.inf and cell not in self._reading and self._may_read(cell):
            self._reading.add(cell)
            self._ready.pending_work += 1
            self._tasks.start_soon(self._read_backlog, cell, name=f"colony backlog of {cell.path}")

    def _may_read(self, cell: LiveCell) -> bool:
        return cell.cell is not None and self._ready.admits is None

    async def _read_backlog(self, cell: LiveCell) -> None:
        # The keys that it has loaded and that have had no turn since: their `last_turn`, and their bytes.
        ahead: dict[Instance, tuple[float, int]] = {}

        def has_room(*, wait_for_all: bool) -> bool:
            for x, (was, _) in list(ahead.items()):
                if x.last_turn != was or x.held or not x.mailbox.has_next:
                    del ahead[x]
            return len(ahead) < (1 if wait_for_all else _MAIL_A_PAGE // 2) or not self._may_read(cell)

        try:
            while cell.backlog_after < math.inf and self._may_read(cell):
                after, cell.backlog_after = int(cell.backlog_after), math.inf
                ordered = cell.spec.supervision.ordered
                page = await self._reader.mail_of_keys(cell.id, after, _MAIL_A_PAGE, ordered=ordered)
                if cell.removed:
                    return
                is_full, room = False, cache.CACHE_BYTES // 4 - sum(size for _, size in ahead.values())
                for number, key, size in page:
                    # Stop before a trim is needed, which would evict these same keys.
                    if is_full := bool(ahead) and min(room, self._keys.room) < 0:
                        cell.backlog_after = min(cell.backlog_after, number - 1)
                        break
                    cell.backlog -= size
                    if key not in cell.keys:
                        self._ready.wake(instance := self._keys.load(cell, key))
                        ahead[instance], room = (instance.last_turn, size), room - size
                else:
                    if len(page) == _MAIL_A_PAGE:
                        cell.backlog_after = min(cell.backlog_after, page[-1][0])
                cell.backlog = 0 if cell.backlog_after == math.inf else max(cell.backlog, 1)
                self._sender.note_room()
                if cell.backlog_after < math.inf:
                    await self._ready.wait_for(partial(has_room, wait_for_all=is_full))
        finally:
            self._reading.remove(cell)
            self._ready.pending_work -= 1
            self._ready.note_progress()


def _bytes(instance: Instance) -> int:
    state = instance.state and instance.state.stored
    return KEY_BYTES + instance.mailbox.bytes + (len(state) if state else 0)


def _eviction_order(instance: Instance) -> tuple[bool, float]:
    """A sort key that puts the least needed instances first."""
    mailbox = instance.mailbox
    if instance.held or not mailbox.has_next:
        return False, instance.last_turn
    return True, -mailbox.queue[0].id if mailbox.queue else 0

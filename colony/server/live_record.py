"""Cached reads of the running colony, for the page and /metrics."""

import math
from datetime import tzinfo

import anyio

from colony.admin import Admin, MailCounts
from colony.ledger.batch import CommitBatch
from colony.ledger.views import GraphView
from colony.page.record import Record

_MESSAGES_PER_CACHE_SECOND = 20_000


class LiveRecord:
    def __init__(self, admin: Admin) -> None:
        self._admin = admin
        self._graph: GraphView | None = None
        self._mail: dict[int, MailCounts] = {}
        self._mail_expires = -math.inf
        self._counting = anyio.Lock()
        self._changes = self._changes_read = 0
        admin.observe(self._note_changes)

    def _note_changes(self, batch: CommitBatch) -> None:
        self._changes += batch.changes_graph

    async def record(self, zone: tzinfo | None = None) -> Record:
        """The graph of a large colony takes long to read, so it is read only when it has changed."""
        admin, changes = self._admin, self._changes
        if self._graph is None or changes != self._changes_read:
            self._graph, self._changes_read = await admin.ledger.graph(), changes
        return Record(admin.ledger, self._graph, admin.clock(), admin.health(), zone)

    async def mail(self) -> dict[int, MailCounts]:
        """Counting delays the colony's own reads, so a large count is cached for a while."""
        async with self._counting:
            if anyio.current_time() >= self._mail_expires:
                self._mail = await self._admin.count_mail()
                total = sum(x.backlog + x.waits + x.behind_waits for x in self._mail.values())
                self._mail_expires = anyio.current_time() + total // _MESSAGES_PER_CACHE_SECOND
            return self._mail

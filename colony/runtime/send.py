"""Messages from outside any turn. Their senders wait while the colony is behind."""

from typing import Any

import anyio
import anyio.lowlevel

from colony.errors import ColonyClosed, Undeliverable
from colony.ledger.committer import Committer
from colony.ledger.records import DeadLetterCode
from colony.runtime.asks import Ask, Asks, dormant, reply_within
from colony.runtime.delivery import Delivery
from colony.runtime.directory import Directory, Instance
from colony.runtime.disk import Disk
from colony.runtime.outgoing import Outgoing

MAX_BACKLOG = 64 << 20
"""The bytes of overflowed mail, at a cell or at one that it feeds, past which outside senders wait."""


class Sender:
    def __init__(
        self, committer: Committer, directory: Directory, delivery: Delivery, asks: Asks, disk: Disk
    ) -> None:
        self.closed = False
        self.directory = directory
        self._committer = committer
        self._delivery = delivery
        self._asks = asks
        self._disk = disk
        self._room: anyio.Event | None = None

    def note_room(self) -> None:
        if self._room:
            self._room.set()
            self._room = None

    def close(self) -> None:
        self.closed = True
        self.note_room()

    def refuse_if_closed(self) -> None:
        if self.closed:
            raise ColonyClosed("the colony is stopping, or has stopped")

    async def _admit(self, to: Instance | str, sender: str | None) -> None:
        await anyio.lowlevel.checkpoint()
        while not self.closed:
            if sender is None:
                self._disk.refuse_if_full()
            await self._committer.wait_for_room()
            if not self.is_congested(to if isinstance(to, str) else to.path):
                break
            self._room = self._room or anyio.Event()
            await self._room.wait()
        self.refuse_if_closed()

    def is_congested(self, path: str) -> bool:
        graph = self.directory.graph
        if self._disk.full and not ((node := graph.node(path)) and node.guarded):
            return True
        near = map(self.directory.at, (path, *(edge.target for edge in graph.edges_from(path))))
        return any(instance and instance.mailbox.overflow >= MAX_BACKLOG for instance in near)

    async def tell(self, to: Instance, what: Outgoing, sender: str | None) -> int:
        await self._admit(to, sender)
        return self._tell(to, what, sender)

    def _tell(self, to: Instance, what: Outgoing, sender: str | None) -> int:
        message = self._delivery.create(None, sender, to, what)
        self._delivery.deliver(message, to)
        if why_not := self._delivery.why_undeliverable(message, to):
            raise Undeliverable(why_not[0].value, why_not[1])
        return message.id

    async def tell_path(self, path: str, what: Outgoing) -> int:
        await self._admit(path, None)
        delivery, node = self._delivery, self.directory.graph.node(path)
        if node is None or not node.is_hive:
            try:
                to = delivery.find(None, path, what[0], what[1])
            except Undeliverable as error:
                delivery.dead_letter(
                    delivery.create(None, None, path, what), DeadLetterCode(error.code), error.detail
                )
                raise
            return self._tell(to, what, None)
        # The rim has no turn of its own, but one message must begin the trace however many cells it reaches.
        message = delivery.create(None, None, path, what)
        self._committer.batch.turns.append((message.id, message.trace, node.id, message.at, 0.0, False))
        delivery.route(message, None, what, message.at, hive=path)
        return message.id

    async def ask(self, to: Instance, what: Outgoing, sender: str | None, seconds: float | None) -> Any:
        """Return the reply once its turn is on disk."""
        try:
            with reply_within(seconds, to.path):
                await self._admit(to, sender)
                reply = await self._asks.reply_to(self._begin(to, what, sender))
        except Undeliverable:
            await self._committer.flush()
            raise
        await self._committer.flush()
        return reply

    def _begin(self, to: Instance, what: Outgoing, sender: str | None) -> Ask:
        if to.cell is None and not to.removed:
            raise dormant(to)
        message = self._delivery.create(None, sender, to, what)
        if refusal := self._asks.why_refused(message, to, None):
            self._delivery.dead_letter(message, DeadLetterCode(refusal.code), refusal.detail)
            raise refusal
        self._delivery.deliver(message, to)
        return self._asks.begin(Ask(message.id, to))

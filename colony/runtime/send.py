"""Sending messages from outside any turn, with backpressure: senders wait while the colony is behind."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.lowlevel

from colony.errors import ColonyClosed, Undeliverable
from colony.ledger.committer import Committer
from colony.ledger.records import DeadLetterCode, IdempotencyRecord
from colony.ledger.runtime_reader import RuntimeReader
from colony.runtime.asks import FINAL_FAILURE_CODES, Ask, Asks, dormant, reply_within
from colony.runtime.dead_letters import DeadLetters
from colony.runtime.delivery import MessageDelivery, key_for
from colony.runtime.directory import Directory, LiveCell
from colony.runtime.disk_guard import DiskGuard
from colony.runtime.idempotency import Idempotency, checked_name, digest_of
from colony.runtime.outgoing import HeaderDict, Outgoing
from colony.runtime.reply_stream import Stream
from colony.runtime.streams import Streams

MAX_BACKLOG = 64 << 20
"""The bytes of overflowed mail, at a cell or at one that it feeds, past which outside senders wait."""


class ExternalSender:
    def __init__(
        self,
        committer: Committer,
        reader: RuntimeReader,
        directory: Directory,
        delivery: MessageDelivery,
        asks: Asks,
        dead_letters: DeadLetters,
        idempotency: Idempotency,
        streams: Streams,
        disk: DiskGuard,
        with_span: Callable[[HeaderDict], HeaderDict] | None,
    ) -> None:
        self._with_span = with_span
        self.closed = False
        self.directory = directory
        self._committer = committer
        self._delivery = delivery
        self._asks = asks
        self._reader = reader
        self._dead_letters = dead_letters
        self._idempotency = idempotency
        self._streams = streams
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

    async def _admit(self, to: LiveCell | str, sender: str | None, route: str, key: str) -> None:
        await anyio.lowlevel.checkpoint()
        while not self.closed:
            if sender is None:
                self._disk.refuse_if_full()
            await self._committer.wait_for_room()
            if not self.is_congested(to if isinstance(to, str) else to.path, key, route):
                break
            self._room = self._room or anyio.Event()
            await self._room.wait()
        self.refuse_if_closed()

    def is_congested(self, path: str, key: str = "", route: str = "") -> bool:
        graph = self.directory.graph
        if self._disk.full and not ((node := graph.node(path)) and node.guarded):
            return True
        near = list(filter(None, map(self.directory.at, (path, *(x.target for x in graph.edges_from(path))))))
        if any(route in cell.awaits for cell in near):  # It may be what the mail in front waits for.
            return False
        return any(max(x.backlog, (x.loaded(key) or x.own).mailbox.overflow) >= MAX_BACKLOG for x in near)

    async def tell(
        self, to: LiveCell | str, payload: Outgoing, sender: str | None, idempotency_key: str | None
    ) -> int:
        """`to` may be the path of a cell or a hive."""
        idempotency_key = None if idempotency_key is None else checked_name(idempotency_key)
        cell = self.directory.at(to) if isinstance(to, str) else to
        await self._admit(to, sender, payload[0], key_for(cell, payload[0], payload[2]) if cell else "")
        number = self._tell(
            self._find(to, payload) if isinstance(to, str) else to, payload, sender, idempotency_key
        )
        if idempotency_key is not None:  # Its sender will now stop repeating it.
            await self._committer.flush()
        return number

    def _traced(self, payload: Outgoing, sender: str | None) -> Outgoing:
        """Add the current span as parent. Not for a background task, whose span is the colony opener's."""
        route, type_id, body, context, hop = payload
        if self._with_span and sender is None and "traceparent" not in (context or ()):
            return route, type_id, body, self._with_span(context), hop
        return payload

    def _find(self, path: str, payload: Outgoing) -> LiveCell | str:
        delivery, node = self._delivery, self.directory.graph.node(path)
        try:
            return path if node and node.is_hive else delivery.find(None, path, payload[0], payload[1])
        except Undeliverable as error:
            message = delivery.create(None, None, path, payload)
            delivery.dead_letter(message, DeadLetterCode(error.code), error.detail)
            raise

    def _tell(
        self, to: LiveCell | str, payload: Outgoing, sender: str | None, idempotency_key: str | None
    ) -> int:
        delivery, digest = self._delivery, b""
        if idempotency_key is not None:
            first, digest = self._first(to, payload, idempotency_key)
            if first:
                return first.message
        message = delivery.create(None, sender, to, payload := self._traced(payload, sender))
        if not isinstance(to, str) and (why_not := delivery.why_undeliverable(message, to)):
            delivery.dead_letter(message, *why_not)
            raise Undeliverable(why_not[0].value, why_not[1])
        if idempotency_key is not None:
            self._idempotency.record(message, self._node_of(to), idempotency_key, digest, told=True)
        if isinstance(to, str):
            # The rim has no turn of its own, but one message must begin the trace however many it reaches.
            hive = self._node_of(to)
            self._committer.batch.turns.append((message.id, message.trace, hive, message.at, 0.0, False))
            delivery.route(message, None, payload, message.at, hive=to)
        else:
            delivery.deliver(message, to)
        return message.id

    def _first(
        self, to: LiveCell | str, payload: Outgoing, idempotency_key: str
    ) -> tuple[IdempotencyRecord | None, bytes]:
        if isinstance(to, str):
            path, key, digest = to, "", digest_of(payload, None)
        else:
            path, key = to.path, key_for(to, payload[0], payload[2])
            digest = digest_of(payload, to.spec.class_for(payload[0]))
        return self._idempotency.first(self._node_of(to), path, key, idempotency_key, digest), digest

    def _node_of(self, to: LiveCell | str) -> int:
        return self.directory.graph.nodes[to].id if isinstance(to, str) else to.id

    @asynccontextmanager
    async def asking(
        self,
        to: LiveCell,
        payload: Outgoing,
        sender: str | None,
        reply: Any,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        key: str | None = None,
    ) -> AsyncIterator[Stream[Any]]:
        """`reply` is the type that a recorded reply is read as. `key` is for a message that has none."""
        idempotency_key = None if idempotency_key is None else checked_name(idempotency_key)
        key = key_for(to, payload[0], payload[2]) if key is None else key
        try:
            with reply_within(timeout, to.path):
                deadline = math.inf if timeout is None else anyio.current_time() + timeout
                await self._admit(to, sender, payload[0], key)
            ask = self._begin(to, key, payload, sender, idempotency_key)
        except Undeliverable:
            await self._committer.flush()
            raise
        with self._asks.waiting(ask), self._streams.using(ask.message) as pieces:
            yield Stream(self._committer, ask, pieces, reply, deadline, timeout)

    def _begin(
        self, to: LiveCell, key: str, payload: Outgoing, sender: str | None, idempotency_key: str | None
    ) -> Ask:
        first, digest = (None, b"") if idempotency_key is None else self._first(to, payload, idempotency_key)
        if first and first.reply is not None:
            return Ask(first.message, to, key, keeps_reply=True, reply=first.reply, done=True)
        if to.cell is None and not to.removed:
            raise dormant(to)
        if first:
            return self._asks.open.get(first.message) or self._ask_again(to, first)
        message = self._delivery.create(None, sender, to, self._traced(payload, sender), key=key)
        if refusal := self._asks.why_refused(message, to, None):
            self._delivery.dead_letter(message, DeadLetterCode(refusal.code), refusal.detail)
            raise refusal
        if idempotency_key is not None:
            self._idempotency.record(message, to.id, idempotency_key, digest, told=False)
        self._delivery.deliver(message, to)
        return self._asks.begin(Ask(message.id, to, key, keeps_reply=idempotency_key is not None))

    def _ask_again(self, to: LiveCell, first: IdempotencyRecord) -> Ask:
        """A failure is never replayed: a dead letter is run again, and finds its own steps."""
        if dead := self._reader.dead_letter(first.message):
            if first.told or dead.code in FINAL_FAILURE_CODES:
                raise Undeliverable(dead.code, dead.detail)
            self._dead_letters.retry(dead, forget=None)
        elif not self._reader.is_waiting(first.message):
            why = f"message {first.message} had this idempotency key, and is gone without a reply"
            raise Undeliverable("no_reply", why)
        return self._asks.begin(Ask(first.message, to, first.key, keeps_reply=True, was_told=first.told))

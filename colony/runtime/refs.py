"""`Ref`: a typed address of a cell, for telling and asking it from outside a turn."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic

from colony.cellspec import handler_of
from colony.errors import ColonyError
from colony.messages import ForgetKey, Headers, Message
from colony.runtime.context import CellT, HandlerOf, MessageT, ReplyT
from colony.runtime.directory import LiveCell
from colony.runtime.outgoing import Outgoing, checked_headers, outgoing
from colony.runtime.reply_stream import Stream
from colony.runtime.send import ExternalSender
from colony.tables import checked_key


class Ref(Generic[CellT]):
    """The address of one cell, for code outside any turn. It follows the cell when that moves.

    Each message begins a trace. The calls wait while the colony is behind with its commits, or the cell with
    its mail. In a handler use `ctx.emit` and `ctx.ask`, which are part of the turn.
    """

    def __init__(self, sender: ExternalSender, cell: LiveCell, *, own: bool = False) -> None:
        self._sender = sender
        self._last_seen = cell
        self._own = own

    def __repr__(self) -> str:
        return f"<Ref {self.path}>"

    @property
    def _cell(self) -> LiveCell:
        if self._last_seen.removed:  # It may have been resumed since.
            self._last_seen = self._sender.directory.cells.get(self._last_seen.id, self._last_seen)
        return self._last_seen

    @property
    def path(self) -> str:
        return self._cell.path

    async def tell(
        self,
        handler: HandlerOf[CellT, MessageT, object],
        message: MessageT,
        *,
        context: Headers | None = None,
        idempotency_key: str | None = None,
    ) -> int:
        """Queue a message, and return its trace's id. It is safe from a crash after `colony.flush()`.

        If cancelled, nothing was sent. With an `idempotency_key` this returns once the message is on disk,
        and may be repeated, also after it was cancelled: a repeat sends nothing, and returns the same id.
        """
        payload = self._outgoing(handler, message, context)
        return await self._sender.tell(self._cell, payload, self._from, idempotency_key)

    async def ask(
        self,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        context: Headers | None = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
    ) -> ReplyT:
        """Send a message, and return a copy of the handler's reply once its turn is on disk.

        Raises `Undeliverable` if the message becomes a dead letter or the cell is dormant, and `TimeoutError`
        after `timeout` seconds. Neither that nor cancelling withdraws the message. A repeat with the same
        `idempotency_key` gets the first one's reply.
        """
        asking = self.stream(
            handler, message, context=context, timeout=timeout, idempotency_key=idempotency_key
        )
        async with asking as stream:
            return await stream.reply()

    def stream(
        self,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        context: Headers | None = None,
        timeout: float | None = None,
        idempotency_key: str | None = None,
    ) -> AbstractAsyncContextManager[Stream[ReplyT]]:
        """As `ask`, and read what the turn gives to `ctx.stream`. Leaving the block stops no turn."""
        payload, reply = self._outgoing(handler, message, context), handler_of(handler).reply
        return self._sender.asking(
            self._cell, payload, self._from, reply, timeout=timeout, idempotency_key=idempotency_key
        )

    async def forget(self, key: str | int, *, timeout: float | None = None) -> None:
        """Delete a key's state, rows and timers, once it has handled its earlier mail. Otherwise as `ask`."""
        await forget_key(self._sender, self._cell, key, timeout)

    @property
    def _from(self) -> str | None:
        return self.path if self._own else None

    def _outgoing(self, handler: Callable[..., Any], message: Message, context: Headers | None) -> Outgoing:
        wanted, live = handler_of(handler), self._cell
        if live.cell is not None and wanted.route not in live.spec.handlers:
            raise TypeError(f"{self.path} is a {type(live.cell).__name__}, and has no {handler.__qualname__}")
        kind = wanted.type_for(message)
        self._sender.directory.note_sent(kind.id)
        return outgoing(message, checked_headers(context), kind)


async def forget_key(sender: ExternalSender, cell: LiveCell, key: str | int, timeout: float | None) -> None:
    if not cell.keyed_by:
        raise ColonyError(f"{cell.path} has no `keyed_by`, and so no keys")
    payload, key = outgoing(ForgetKey()), str(checked_key(key))
    async with sender.asking(cell, payload, None, None, timeout=timeout, key=key) as stream:
        await stream.reply()

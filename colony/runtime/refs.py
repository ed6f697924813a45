"""Typed addresses."""

from collections.abc import Callable
from typing import Any, Generic, cast

from colony.cellspec import handler_of
from colony.messages import Headers, Message
from colony.runtime.context import CellT, HandlerOf, MessageT, ReplyT
from colony.runtime.directory import Instance
from colony.runtime.outgoing import Outgoing, checked_headers, outgoing
from colony.runtime.send import Sender


class Ref(Generic[CellT]):
    """The address of one cell, for code outside any turn. It follows the cell when that moves.

    Each message begins a trace. Both calls wait while the colony is behind with its commits, or the cell with
    its mail. In a handler use `ctx.emit` and `ctx.ask`, which are part of the turn.
    """

    def __init__(self, sender: Sender, instance: Instance, *, own: bool = False) -> None:
        self._sender = sender
        self._last_seen = instance
        self._own = own

    def __repr__(self) -> str:
        return f"<Ref {self.path}>"

    @property
    def _instance(self) -> Instance:
        if self._last_seen.removed:  # It may have been resumed since.
            self._last_seen = self._sender.directory.instances.get(self._last_seen.id, self._last_seen)
        return self._last_seen

    @property
    def path(self) -> str:
        return self._instance.path

    async def tell(
        self,
        handler: HandlerOf[CellT, MessageT, object],
        message: MessageT,
        *,
        context: Headers | None = None,
    ) -> int:
        """Queue a message, and return its trace's id. It is safe from a crash after `colony.flush()`.

        If cancelled, nothing was sent.
        """
        return await self._sender.tell(self._instance, self._outgoing(handler, message, context), self._from)

    async def ask(
        self,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        context: Headers | None = None,
        timeout: float | None = None,
    ) -> ReplyT:
        """Send a message, and return a copy of the handler's reply once its turn is on disk.

        Raises `Undeliverable` if the message becomes a dead letter or the cell is dormant, and `TimeoutError`
        after `timeout` seconds. Neither that nor cancelling takes the message back.
        """
        what = self._outgoing(handler, message, context)
        return cast("ReplyT", await self._sender.ask(self._instance, what, self._from, timeout))

    @property
    def _from(self) -> str | None:
        return self.path if self._own else None

    def _outgoing(self, handler: Callable[..., Any], message: Message, context: Headers | None) -> Outgoing:
        wanted, instance = handler_of(handler), self._instance
        if instance.cell is not None and wanted.route not in instance.spec.handlers:
            raise TypeError(
                f"{self.path} is a {type(instance.cell).__name__}, and has no {handler.__qualname__}"
            )
        kind = wanted.type_for(message)
        self._sender.directory.note_sent(kind.id)
        return outgoing(message, checked_headers(context), kind)

"""Typed addresses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, cast

from colony.kinds import handler_of
from colony.messages import Headers, Message
from colony.runtime.actor import Actor
from colony.runtime.context import CellT, HandlerOf, MessageT, ReplyT
from colony.runtime.post import Emission, body_of, checked_headers

if TYPE_CHECKING:
    from colony.kinds import Method
    from colony.runtime.intake import Intake


class Ref(Generic[CellT]):
    """The address of one cell, for code outside any turn. It follows the cell when that moves.

    Each message begins a trace. Both calls wait while the colony is behind with its commits, or the cell with
    its mail. In a handler use `ctx.emit` and `ctx.ask`, which are part of the turn.
    """

    def __init__(self, intake: Intake, actor: Actor, *, own: bool = False) -> None:
        self._intake = intake
        self._actor = actor
        self._own = own

    def __repr__(self) -> str:
        return f"<Ref {self.path}>"

    @property
    def path(self) -> str:
        return self._actor.path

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
        return await self._intake.tell(self._actor, self._emission(handler, message, context), self._sender)

    async def ask(
        self,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        context: Headers | None = None,
    ) -> ReplyT:
        """Send a message, and return the handler's reply once its turn is on disk.

        Raises `Undeliverable` if the message becomes a dead letter. Cancelling gives up on the reply, but
        does not take the message back.
        """
        emission = self._emission(handler, message, context)
        return cast("ReplyT", await self._intake.ask(self._actor, emission, self._sender))

    @property
    def _sender(self) -> str | None:
        return self.path if self._own else None

    def _emission(self, handler: Method, message: Message, context: Headers | None) -> Emission:
        wanted, actor = handler_of(handler), self._actor
        if actor.cell is not None and wanted.route not in actor.kind.handlers:
            raise TypeError(
                f"{self.path} is a {type(actor.cell).__name__}, and has no {handler.__qualname__}"
            )
        return wanted.route_for(message), body_of(message), checked_headers(context), None

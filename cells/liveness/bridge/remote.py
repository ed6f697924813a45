"""The `remote` cell: a local proxy for a cell on another machine."""

import math
import posixpath
from typing import Any

import msgspec

from cells.liveness.bridge.filters import why_cannot_cross
from cells.liveness.bridge.messages import LateReply, _Back, _Overdue, _Stage
from cells.liveness.bridge.wire import NONE, EmittedPayload, MessageTicket, Name, ReplyPayload, SendPayload
from colony import Cell, Context, Message, Table, Undeliverable, backoff, handler, seconds
from colony.proxy import Proxy

_LONGEST_WAIT = 86400.0


class _Asked(msgspec.Struct, frozen=True):
    envelope: int
    ticket: MessageTicket


_ASKED = Table("asked", _Asked, key="envelope")
"""The asks that have had no reply. A colony that is restored from a backup uses their ids again."""


class RemoteCell(Cell):
    """Stands for a cell that a peer exports.

    What it is told or asked goes to that cell, and what that cell emits to its bridge comes out here.
    """

    peer: Name
    export: Name
    bridge: str = "bridge"
    timeout: str = "10s"
    """How long an ask waits. The message is handled all the same, and its reply comes as a `LateReply`."""

    emits = (Message,)
    touches_host = True

    def __post_init__(self) -> None:
        if not 0 < seconds(self.timeout) <= _LONGEST_WAIT:
            raise ValueError(f"timeout is {self.timeout}; it must be above 0 and at most 1d")

    def addressees(self) -> list[str]:
        return [self.bridge]

    @handler
    async def carry(self, _: Message, ctx: Context[None]) -> Any:
        """An asker gets the far handler's reply, from a later turn."""
        proxy, envelope = Proxy(ctx), ctx.envelope
        deadline = ctx.now() + seconds(self.timeout) if proxy.defer() else None
        ticket = MessageTicket(ctx.path, envelope.id, envelope.trace, str(envelope.hop["route"]), deadline)
        context = dict(envelope.context)
        try:
            if why := why_cannot_cross(ticket.route, proxy.body, context):
                raise Undeliverable("not_carried", why)
            ctx.tell(self.bridge, _Stage(self.peer, SendPayload(self.export, ticket, proxy.body, context)))
        except Undeliverable as error:
            proxy.refuse(error.detail)
            proxy.reply(envelope.id, Undeliverable("not_carried", error.detail))
            return
        if deadline is not None:
            ctx.table(_ASKED).put(_Asked(envelope.id, ticket))
            ctx.schedule(_Overdue(ticket), after=seconds(self.timeout), key=str(envelope.id))

    @handler
    async def _overdue(self, overdue: _Overdue, ctx: Context[None]) -> None:
        why = f"{self.peer}/{self.export} gave no reply within {self.timeout}; it may still come"
        ticket, count = overdue.ticket, overdue.count + 1
        Proxy(ctx).time_out(ticket.envelope, Undeliverable("no_reply", why, transient=True))
        # The asker's next attempt waits for the same message, and that wait must end too.
        wait, asked = backoff(count, seconds(self.timeout), math.inf), ctx.table(_ASKED)
        if wait > 2 * _LONGEST_WAIT:
            asked.delete(ticket.envelope)
        elif await asked.get(ticket.envelope):
            ctx.schedule(_Overdue(ticket, count), after=wait, key=str(ticket.envelope))

    @handler
    async def back(self, back: _Back, ctx: Context[None]) -> None:
        proxy, payload = Proxy(ctx), back.payload
        if ctx.sender != posixpath.normpath(posixpath.join(posixpath.dirname(ctx.path), self.bridge)):
            proxy.refuse(f"only {self.bridge} may deliver messages from {self.peer} to {ctx.path}")
        elif isinstance(payload, EmittedPayload):
            try:
                proxy.emit(payload.route, payload.body, payload.context)
            except ValueError as error:
                proxy.refuse(str(error))
        else:
            await self._handle_reply(payload, proxy, ctx)

    async def _handle_reply(self, reply: ReplyPayload, proxy: Proxy, ctx: Context[None]) -> None:
        ticket, outcome = reply.ticket, msgspec.msgpack.decode(reply.value or NONE)
        failure = reply.failure and Undeliverable(
            reply.failure[0], f"{self.peer}/{self.export}: {reply.failure[1]}"
        )
        asked = await ctx.table(_ASKED).get(ticket.envelope)
        if ticket.deadline is not None and (asked is None or asked.ticket == ticket):
            if failure and failure.code == "no_reply":
                # The export is a `remote` cell too. Failing the ask would send it a second time.
                proxy.time_out(ticket.envelope, failure)
                return
            ctx.table(_ASKED).delete(ticket.envelope)
            ctx.unschedule(str(ticket.envelope))
            if proxy.reply(ticket.envelope, failure or outcome) and ctx.now() <= ticket.deadline:
                return
        if failure:
            proxy.refuse(f"the {ticket.route} of trace {ticket.trace} was not handled: {failure}")
        else:
            ctx.emit(LateReply(ticket.route, ticket.trace, outcome))

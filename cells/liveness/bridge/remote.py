"""The local address of a cell on another machine."""

import posixpath

import msgspec

from cells.liveness.bridge.customs import why_stopped
from cells.liveness.bridge.messages import LateReply, _Back, _Overdue, _Stage
from cells.liveness.bridge.wire import NONE, Emitted, Name, Reply, Send, Ticket
from colony import Cell, Context, Message, Undeliverable, handler, seconds
from colony.proxy import Proxy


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
        if not 0 < seconds(self.timeout) <= 86400:
            raise ValueError(f"timeout is {self.timeout}; it must be above 0 and at most 1d")

    def addressees(self) -> list[str]:
        return [self.bridge]

    @handler
    async def carry(self, _: Message, ctx: Context[None]) -> None:
        proxy, envelope = Proxy(ctx), ctx.envelope
        deadline = ctx.now() + seconds(self.timeout) if proxy.defer() else None
        ticket = Ticket(ctx.path, envelope.id, envelope.trace, str(envelope.hop["route"]), deadline)
        context = dict(envelope.context)
        try:
            if why := why_stopped(ticket.route, proxy.body, context):
                raise Undeliverable("not_carried", why)
            ctx.tell(self.bridge, _Stage(self.peer, Send(self.export, ticket, proxy.body, context)))
        except Undeliverable as error:
            proxy.refuse(error.detail)
            proxy.reply(envelope.id, Undeliverable("not_carried", error.detail))
            return
        if deadline is not None:
            ctx.schedule(_Overdue(ticket), at=deadline, key=str(envelope.id))

    @handler
    async def _overdue(self, overdue: _Overdue, ctx: Context[None]) -> None:
        why = f"{self.peer}/{self.export} gave no reply within {self.timeout}; it may still come"
        Proxy(ctx).reply(overdue.ticket.envelope, Undeliverable("no_reply", why))

    @handler
    async def back(self, back: _Back, ctx: Context[None]) -> None:
        proxy, cargo = Proxy(ctx), back.cargo
        if ctx.sender != posixpath.normpath(posixpath.join(posixpath.dirname(ctx.path), self.bridge)):
            proxy.refuse(f"only {self.bridge} brings {ctx.path} word from {self.peer}")
        elif isinstance(cargo, Emitted):
            try:
                proxy.emit(cargo.route, cargo.body, cargo.context)
            except ValueError as error:
                proxy.refuse(str(error))
        else:
            self._settle(cargo, proxy, ctx)

    def _settle(self, reply: Reply, proxy: Proxy, ctx: Context[None]) -> None:
        ticket, outcome = reply.ticket, msgspec.msgpack.decode(reply.value or NONE)
        failure = reply.failure and Undeliverable(
            reply.failure[0], f"{self.peer}/{self.export}: {reply.failure[1]}"
        )
        if (ticket.deadline or 0) >= ctx.now() and proxy.reply(ticket.envelope, failure or outcome):
            ctx.unschedule(str(ticket.envelope))
        elif failure:
            proxy.refuse(f"the {ticket.route} of trace {ticket.trace} was not handled: {failure}")
        else:
            ctx.emit(LateReply(ticket.route, ticket.trace, outcome))

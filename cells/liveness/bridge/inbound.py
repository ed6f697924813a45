"""Deliver the items of an incoming frame. Each begins a trace, with the bridge as its sender."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from cells.liveness.bridge import filters, wire
from cells.liveness.bridge.link import BridgeState
from cells.liveness.bridge.messages import _Back
from cells.liveness.bridge.wire import EmittedPayload, FrameItem, MessageTicket, ReplyPayload, SendPayload
from colony import Context, Undeliverable
from colony.proxy import Proxy

read_ask = msgspec.json.Decoder(tuple[str, str, int, MessageTicket]).decode
"""An ask's name holds all that its reply needs: the peer, its epoch, the item's id and the ticket."""


class Inbound:
    def __init__(
        self, ctx: Context[BridgeState], peer: str, epoch: str, exported: Callable[[str, str], str | None]
    ) -> None:
        self.refusals: list[ReplyPayload] = []
        """Failure replies to send to the peer."""
        self._state, self._proxy = ctx.state, Proxy(ctx)
        self._peer, self._epoch, self._exported = peer, epoch, exported

    def accept(self, item: FrameItem) -> bool:
        """Deliver the item or make it a dead letter. Return False if the peer must send it again later."""
        try:
            payload = wire.read_payload(item.payload)
        except ValueError as error:
            why = f"{self._peer} sent an item that this bridge cannot read: {error}"
            self._proxy.refuse(why, "Item", wire.encode({"payload": item.payload}))
            return True
        if not isinstance(payload, SendPayload):
            self._deliver_to_origin(payload)
        elif (path := self._exported(payload.export, self._peer)) and self._proxy.is_behind(path):
            return False
        else:
            self._deliver(item.id, payload, path)
        return True

    def _deliver(self, number: int, send: SendPayload, path: str | None) -> None:
        peer, ticket = self._peer, send.ticket
        name = peer, self._epoch, number, ticket
        ask = None if ticket.deadline is None else msgspec.json.encode(name).decode()
        try:
            if path is None:
                raise Undeliverable("not_exported", f"nothing is exported to {peer} as {send.export}")
            if why := filters.why_cannot_cross(ticket.route, send.body, send.context):
                raise ValueError(why)
            context = filters.with_peer_headers(send.context, peer, ticket.origin)
            self._proxy.tell(path, ticket.route, send.body, context, ask=ask)
        except (Undeliverable, ValueError) as error:
            code, detail = (
                (error.code, error.detail)
                if isinstance(error, Undeliverable)
                else ("not_carried", str(error))
            )
            self._proxy.refuse(f"from {peer}: {detail}", ticket.route, send.body)
            self.refusals.append(ReplyPayload(ticket, self._epoch, None, (code, detail)))

    def _deliver_to_origin(self, payload: ReplyPayload | EmittedPayload) -> None:
        if isinstance(payload, EmittedPayload):
            origin, why = (
                payload.origin,
                filters.why_cannot_cross(payload.route, payload.body, payload.context),
            )
            payload = replace(payload, context=filters.with_peer_headers(payload.context, self._peer))
        else:
            origin, why = payload.ticket.origin, None
            if payload.epoch != self._state.epoch:  # An earlier colony.db asked, so its ids are invalid.
                payload = replace(payload, ticket=replace(payload.ticket, deadline=None))
        body = wire.encode(_Back(payload))
        try:
            if why or self._state.origins.get(origin) != self._peer:
                raise ValueError(why or f"it is for {origin}, which has sent that peer nothing")
            self._proxy.tell(origin, _Back.__name__, body)
        except (Undeliverable, ValueError) as error:
            self._proxy.refuse(f"from {self._peer}: {error}", _Back.__name__, body)

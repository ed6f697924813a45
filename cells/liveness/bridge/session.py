"""Per-turn access to peer outboxes and incoming frames."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from cells.liveness.bridge import filters, wire
from cells.liveness.bridge.inbound import Inbound, read_ask
from cells.liveness.bridge.link import RECEIPT_WAIT, BridgeState, PeerLink
from cells.liveness.bridge.messages import PeerStatus, _Back, _ReceiptDue, _Retry
from cells.liveness.bridge.wire import (
    EmittedPayload,
    Frame,
    FrameHeader,
    FrameItem,
    Payload,
    ReplyPayload,
    SendPayload,
)
from colony import Context, Table, Undeliverable
from colony.proxy import Answered, Proxy
from colony.views import Rows

STATUSES = Table("peers", PeerStatus, key="peer")


class Session:
    def __init__(
        self, ctx: Context[BridgeState], peers: Sequence[str], exported: Callable[[str, str], str | None]
    ) -> None:
        self._ctx, self._state, self._proxy = ctx, ctx.state, Proxy(ctx)
        self._peers, self._exported = peers, exported

    def _link(self, peer: str) -> PeerLink:
        return self._state.links.get(peer) or self._state.links.setdefault(peer, PeerLink())

    def _outbox(self, peer: str) -> Rows[FrameItem]:
        return self._ctx.table(Table(f"to {peer}", FrameItem, key="id"))

    def status(self, peer: str) -> PeerStatus:
        state, link = self._state, self._link(peer)
        trouble = (state.trouble or link.trouble) if peer in self._peers else "it is no longer among peers"
        return PeerStatus(peer, state.connected_since, link.heard_at, link.staged, link.retries, trouble)

    def save_statuses(self) -> None:
        statuses = self._ctx.table(STATUSES)
        for peer in {*self._peers, *self._state.links}:
            if peer in self._peers or self._link(peer).staged:
                statuses.put(self.status(peer))
            else:
                statuses.delete(peer)

    def connection_changed(self, trouble: str | None) -> None:
        self._state.connected_since, self._state.trouble = None if trouble else self._ctx.now(), trouble
        if self._state.collector is not None:  # The ask is from the previous connection.
            self._proxy.reply(self._state.collector, {})
            self._state.collector = None
        for link in map(self._link, () if trouble else self._peers):
            link.rewind(retry=False)
            link.owes_frame = link.missed = True
        self.save_statuses()

    # Outward.

    async def send(self, peer: str, send: SendPayload) -> None:
        ticket = send.ticket
        if ticket.origin != self._ctx.sender:
            self._proxy.refuse(f"{self._ctx.sender} cannot send as {ticket.origin}")
        elif why := self._stage(peer, send):
            if ticket.deadline is not None:
                with suppress(Undeliverable):  # It has been removed since.
                    self._ctx.tell(ticket.origin, _Back(ReplyPayload(ticket, "", None, ("not_carried", why))))
        else:
            self._state.origins[ticket.origin] = peer
            await self._flush_frames()

    async def send_back(self) -> None:
        envelope, body = self._ctx.envelope, self._proxy.body
        route, (peer, origin, context) = (
            str(envelope.hop["route"]),
            filters.return_route(dict(envelope.context)),
        )
        if not peer:
            self._proxy.refuse("its trace came from no peer; to reach one, draw an edge to a `remote` cell")
        elif why := filters.why_cannot_cross(route, body, context):
            self._proxy.refuse(why)
        else:
            self._stage(peer, EmittedPayload(origin, route, body, context))
            await self._flush_frames()

    async def answered(self, answered: Answered) -> None:
        peer, epoch, _, ticket = read_ask(answered.ask)
        value, failure = answered.reply, answered.failure
        if failure:  # The traceback stays on this machine.
            failure = failure[0], failure[1].rpartition("\n")[2][:1000]
        elif value and len(value) > wire.MAX_BODY_BYTES:
            failure = "not_carried", filters.too_large("reply", value)
            value = None
            self._proxy.refuse(failure[1])
        self._stage(peer, ReplyPayload(ticket, epoch, value, failure))
        await self._flush_frames()

    def _stage(self, peer: str, payload: Payload) -> str | None:
        """If it cannot be staged, make a dead letter, and say why."""
        data = wire.encode(payload)
        if peer not in self._peers:
            why = f"{peer} is not among the peers of {self._ctx.path}"
        elif not (link := self._link(peer)).has_room(data):
            why = (
                f"{link.staged:,} messages of {link.staged_bytes:,} bytes wait for {peer}, which is the limit"
            )
        else:
            self._outbox(peer).put(link.stage(data, self._ctx.now()))
            return None
        if isinstance(payload, SendPayload):
            self._proxy.refuse(why, payload.ticket.route, payload.body)
        else:
            self._proxy.refuse(why)
        return why

    async def send_frames_to(self, peers: Sequence[str]) -> None:
        for peer in peers:
            self._link(peer).owes_frame = True
        await self._flush_frames()

    async def retry(self, retry: _Retry) -> None:
        if (link := self._link(retry.peer)).in_flight and link.confirmed == retry.confirmed:
            link.rewind(retry=True)
            await self._flush_frames()

    async def collect(self, troubles: dict[str, str | None]) -> None:
        for peer, trouble in troubles.items():
            self._link(peer).trouble = trouble
            self._ctx.table(STATUSES).put(self.status(peer))
        self._proxy.defer()
        self._state.collector = self._ctx.envelope.id
        await self._flush_frames()

    async def _flush_frames(self) -> None:
        state = self._state
        if state.collector is None or state.connected_since is None:
            return
        links = {peer: self._link(peer) for peer in self._peers}
        frames = {peer: await self._frame(peer, x) for peer, x in links.items() if x.owes_frame or x.may_send}
        if frames:
            self._proxy.reply(state.collector, frames)
            state.collector = None

    async def _frame(self, peer: str, link: PeerLink) -> bytes:
        items = (
            await self._outbox(peer).scan(after=link.sent, limit=link.items_per_frame)
            if link.may_send
            else []
        )
        if items and not link.in_flight:
            self._await_receipt(peer, link)
        if link.owes_receipt:
            self._ctx.unschedule(f"receipt {peer}")
        return wire.encode(Frame(link.mark_sent(self._state.epoch, items), items))

    def _await_receipt(self, peer: str, link: PeerLink) -> None:
        self._ctx.schedule(_Retry(peer, link.confirmed), after=link.retry_wait, key=f"retry {peer}")

    # Inward.

    async def arrived(self, peer: str, frame: Frame) -> None:
        link, head = self._link(peer), frame.head
        link.heard_at = self._ctx.now()
        await self._take_receipt(peer, link, head)
        inbound = Inbound(self._ctx, peer, head.epoch, self._exported)
        for item in frame.items:
            if link.is_next(head.epoch, head.confirmed, item) and inbound.accept(item):
                link.take(head.epoch, item)
        for refusal in inbound.refusals:
            self._stage(peer, refusal)
        if frame.items and not link.owes_receipt:  # Also for duplicates, whose receipt may have been lost.
            link.owes_receipt = True
            self._ctx.schedule(_ReceiptDue(peer), after=RECEIPT_WAIT, key=f"receipt {peer}")
        self._ctx.table(STATUSES).put(self.status(peer))
        await self._flush_frames()

    async def _take_receipt(self, peer: str, link: PeerLink, head: FrameHeader) -> None:
        outbox, before = self._outbox(peer), link.confirmed
        through = head.receipts.get(self._state.epoch, 0)
        while link.confirmed < min(through, link.last):
            oldest = await outbox.scan(after=link.confirmed, limit=link.items_per_frame)
            if not (done := [item for item in oldest if item.id <= through]):
                break
            for item in done:
                link.confirm(item)
                outbox.delete(item.id)
        if head.again:
            link.rewind(retry=False)
            link.owes_frame = True
        if not link.in_flight:
            self._ctx.unschedule(f"retry {peer}")
        elif link.confirmed > before:
            self._await_receipt(peer, link)

"""The bridge's books for the length of one turn: what is staged for each peer, and what comes in."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from cells.liveness.bridge import customs, wire
from cells.liveness.bridge.link import Link
from cells.liveness.bridge.messages import PeerStatus, _Arrived, _Back, _Retry
from cells.liveness.bridge.wire import Cargo, Emitted, Frame, Head, Item, Reply, Send, Ticket
from colony import Context, State, Table, Undeliverable
from colony.proxy import Answered, Proxy
from colony.views import Rows

STATUSES = Table("peers", PeerStatus, key="peer")

_decode_ask = msgspec.json.Decoder(tuple[str, str, int, Ticket]).decode


class Lines(State):
    epoch: str = ""
    links: dict[str, Link] = {}
    """A peer that is taken off the list keeps its link, and its items wait for its return."""
    origins: dict[str, str] = {}
    """The `remote` cells that have sent, each with its peer. That peer alone may write back to it."""
    collector: int | None = None
    """The open ask of the connection for frames."""
    connected_since: float | None = None
    trouble: str | None = None


class Harbour:
    def __init__(
        self, ctx: Context[Lines], peers: Sequence[str], exported: Callable[[str, str], str | None]
    ) -> None:
        self._ctx, self._state, self._proxy = ctx, ctx.state, Proxy(ctx)
        self._peers, self._exported = peers, exported

    def _link(self, peer: str) -> Link:
        return self._state.links.get(peer) or self._state.links.setdefault(peer, Link())

    def _outbox(self, peer: str) -> Rows[Item]:
        return self._ctx.table(Table(f"to {peer}", Item, key="id"))

    def status(self, peer: str) -> PeerStatus:
        state, link = self._state, self._link(peer)
        trouble = (state.trouble or link.trouble) if peer in self._peers else "it is no longer among peers"
        return PeerStatus(peer, state.connected_since, link.heard_at, link.staged, link.retries, trouble)

    def post_statuses(self) -> None:
        statuses = self._ctx.table(STATUSES)
        for peer in {*self._peers, *self._state.links}:
            if peer in self._peers or self._link(peer).staged:
                statuses.put(self.status(peer))
            else:
                statuses.delete(peer)

    def connection(self, trouble: str | None) -> None:
        self._state.connected_since, self._state.trouble = None if trouble else self._ctx.now(), trouble
        if self._state.collector is not None:  # It was the last connection's.
            self._proxy.reply(self._state.collector, {})
            self._state.collector = None
        for link in map(self._link, () if trouble else self._peers):
            link.rewind(retry=False)
            link.owes_frame = link.missed = True
        self.post_statuses()

    # Outward.

    async def send(self, peer: str, send: Send) -> None:
        ticket = send.ticket
        if ticket.origin != self._ctx.sender:
            self._proxy.refuse(f"{self._ctx.sender} cannot send as {ticket.origin}")
        elif why := self._stage(peer, send):
            if ticket.deadline is not None:
                self._bring_back(ticket.origin, Reply(ticket, "", None, ("not_carried", why)))
        else:
            self._state.origins[ticket.origin] = peer
            await self._hand_over()

    async def send_back(self) -> None:
        envelope, body = self._ctx.envelope, self._proxy.body
        route, (peer, origin, context) = str(envelope.hop["route"]), customs.way_back(dict(envelope.context))
        if not peer:
            self._proxy.refuse("its trace came from no peer; to reach one, draw an edge to a `remote` cell")
        elif why := customs.why_stopped(route, body, context):
            self._proxy.refuse(why)
        else:
            self._stage(peer, Emitted(origin, route, body, context))
            await self._hand_over()

    async def answered(self, answered: Answered) -> None:
        peer, epoch, _, ticket = _decode_ask(answered.ask)
        value, failure = answered.reply, answered.failure
        if failure:  # The traceback stays on this machine.
            failure = failure[0], failure[1].rpartition("\n")[2][:1000]
        elif value and len(value) > wire.MAX_BODY_BYTES:
            failure = "not_carried", customs.too_large("reply", value)
            value = None
            self._proxy.refuse(failure[1])
        self._stage(peer, Reply(ticket, epoch, value, failure))
        await self._hand_over()

    def _stage(self, peer: str, cargo: Cargo) -> str | None:
        """If it cannot be staged, make a dead letter of the message being handled, and say why."""
        data = wire.encode(cargo)
        if peer not in self._peers:
            why = f"{peer} is not among the peers of {self._ctx.path}"
        elif not (link := self._link(peer)).has_room(data):
            why = (
                f"{link.staged:,} messages of {link.staged_bytes:,} bytes wait for {peer}, which is the limit"
            )
        else:
            self._outbox(peer).put(link.stage(data, self._ctx.now()))
            return None
        self._proxy.refuse(why)
        return why

    async def beat(self) -> None:
        for peer in self._peers:
            self._link(peer).owes_frame = True
        await self._hand_over()
        self.post_statuses()

    async def retry(self, retry: _Retry) -> None:
        if (link := self._link(retry.peer)).flying and link.confirmed == retry.confirmed:
            link.rewind(retry=True)
            await self._hand_over()

    async def collect(self, troubles: dict[str, str | None]) -> None:
        for peer, trouble in troubles.items():
            self._link(peer).trouble = trouble
            self._ctx.table(STATUSES).put(self.status(peer))
        self._proxy.defer()
        self._state.collector = self._ctx.envelope.id
        await self._hand_over()

    async def _hand_over(self) -> None:
        state = self._state
        if state.collector is None or state.connected_since is None:
            return
        links = {peer: self._link(peer) for peer in self._peers}
        frames = {peer: await self._frame(peer, x) for peer, x in links.items() if x.owes_frame or x.may_send}
        if frames:
            self._proxy.reply(state.collector, frames)
            state.collector = None

    async def _frame(self, peer: str, link: Link) -> bytes:
        items = (
            await self._outbox(peer).scan(after=link.sent, limit=link.items_a_frame) if link.may_send else []
        )
        if items and not link.flying:
            self._await_receipt(peer, link)
        return wire.encode(Frame(link.launch(self._state.epoch, items), items))

    def _await_receipt(self, peer: str, link: Link) -> None:
        self._ctx.schedule(_Retry(peer, link.confirmed), after=link.patience, key=f"retry {peer}")

    # Inward.

    async def heard(self, peer: str, head: Head) -> None:
        link, outbox = self._link(peer), self._outbox(peer)
        link.heard_at, before = self._ctx.now(), link.confirmed
        through = head.receipts.get(self._state.epoch, 0)
        while link.confirmed < min(through, link.last):
            oldest = await outbox.scan(after=link.confirmed, limit=link.items_a_frame)
            if not (done := [item for item in oldest if item.id <= through]):
                break
            for item in done:
                link.confirm(item)
                outbox.delete(item.id)
        if head.again:
            link.rewind(retry=False)
            link.owes_frame = True
        if not link.flying:
            self._ctx.unschedule(f"retry {peer}")
        elif link.confirmed > before:
            self._await_receipt(peer, link)
        self._ctx.table(STATUSES).put(self.status(peer))
        await self._hand_over()

    def arrived(self, arrival: _Arrived) -> None:
        """The frame's head follows its items, and with that the receipt goes out."""
        peer, link = arrival.peer, self._link(arrival.peer)
        if not link.is_next(arrival.epoch, arrival.confirmed, arrival.item):
            return
        try:
            cargo = wire.read_cargo(arrival.item.cargo)
        except ValueError as error:
            self._proxy.refuse(f"{peer} sent what this bridge cannot read: {error}")
        else:
            if not isinstance(cargo, Send):
                self._returned(peer, cargo)
            elif (path := self._exported(cargo.export, peer)) and self._proxy.is_behind(path):
                return  # It stays on the peer's disk, and comes again.
            else:
                self._deliver(arrival, cargo, path)
        link.take(arrival.epoch, arrival.item)

    def _deliver(self, arrival: _Arrived, send: Send, path: str | None) -> None:
        peer, ticket = arrival.peer, send.ticket
        name = peer, arrival.epoch, arrival.item.id, ticket
        ask = None if ticket.deadline is None else msgspec.json.encode(name).decode()
        try:
            if path is None:
                raise Undeliverable("not_exported", f"nothing is exported to {peer} as {send.export}")
            if why := customs.why_stopped(ticket.route, send.body, send.context):
                raise ValueError(why)
            context = customs.stamped(send.context, peer, ticket.origin)
            self._proxy.tell(path, ticket.route, send.body, context, ask=ask)
        except (Undeliverable, ValueError) as error:
            failure = (
                (error.code, error.detail)
                if isinstance(error, Undeliverable)
                else ("not_carried", str(error))
            )
            self._proxy.refuse(f"a {ticket.route} from {peer}: {failure[1]}")
            self._stage(peer, Reply(ticket, arrival.epoch, None, failure))

    def _returned(self, peer: str, cargo: Reply | Emitted) -> None:
        origin = cargo.origin if isinstance(cargo, Emitted) else cargo.ticket.origin
        if self._state.origins.get(origin) != peer:
            self._proxy.refuse(f"{peer} writes to {origin}, which has sent it nothing")
        elif isinstance(cargo, Reply):
            if (
                cargo.epoch != self._state.epoch
            ):  # An earlier colony.db asked, whose numbers mean nothing here.
                cargo = replace(cargo, ticket=replace(cargo.ticket, deadline=None))
            self._bring_back(origin, cargo)
        elif why := customs.why_stopped(cargo.route, cargo.body, cargo.context):
            self._proxy.refuse(f"from {peer}: {why}")
        else:
            self._bring_back(origin, replace(cargo, context=customs.stamped(cargo.context, peer)))

    def _bring_back(self, origin: str, cargo: Reply | Emitted) -> None:
        try:
            self._ctx.tell(origin, _Back(cargo))
        except Undeliverable as error:
            self._state.origins.pop(origin, None)
            self._proxy.refuse(error.detail)

"""The bridge: one colony's end of the links to its peers."""

import asyncio
import importlib.util
import posixpath
import secrets
from functools import partial
from typing import Annotated

import anyio
from msgspec import Meta, Struct, field

from cells.alerts.alarms import ALARMS
from cells.liveness.bridge import health
from cells.liveness.bridge.link import BridgeState
from cells.liveness.bridge.messages import (
    AskPeers,
    PeerStatus,
    _Arrived,
    _Beat,
    _CheckHealth,
    _Collect,
    _Connection,
    _ReceiptDue,
    _Retry,
    _Stage,
)
from cells.liveness.bridge.nats_settings import NatsSettings
from cells.liveness.bridge.session import Session
from cells.liveness.bridge.wire import Name, Path
from colony import Cell, Context, Message, Ref, Started, background, handler, seconds
from colony.proxy import Answered

MAX_PEERS = 256


class Export(Struct, frozen=True, forbid_unknown_fields=True):
    cell: Path
    peers: list[Name]
    """The peers that may reach it."""


class Bridge(Cell):
    """Connects this colony to others through NATS JetStream."""

    node: Name
    """This colony's name among its peers."""
    peers: Annotated[list[Name], Meta(min_length=1, max_length=MAX_PEERS)]
    nats: NatsSettings = field(default_factory=NatsSettings)
    exports: Annotated[dict[Name, Path | Export], Meta(max_length=1000)] = field(default_factory=dict)
    """The cells that peers may reach, by the name that they know them by."""
    fleet: Name = "default"
    """Separates fleets that share a server."""
    heartbeat: str = "30s"

    emits = ALARMS
    guarded = True
    touches_host = True

    def __post_init__(self) -> None:
        if _is_trio():
            raise ValueError("a bridge needs asyncio, as nats-py does, and this colony runs on trio")
        if importlib.util.find_spec("nats") is None:
            raise ValueError("a bridge needs nats-py; install colony with its extra `fleet`")
        if self.node in self.peers or len(set(self.peers)) < len(self.peers):
            raise ValueError(f"peers names each other node once, and not {self.node} itself")
        if not 0.1 <= seconds(self.heartbeat) <= 3600:
            raise ValueError(f"heartbeat is {self.heartbeat}; it must be from 100ms to 1h")
        for name, export in self.exports.items():
            path = export if isinstance(export, str) else export.cell
            if posixpath.normpath(f"/{path.lstrip('/')}").split("/")[1] == "colony":
                raise ValueError(f"the export {name} is {path}, and the door is never exported")
            if not isinstance(export, str) and (unknown := set(export.peers) - set(self.peers)):
                raise ValueError(f"the export {name} names {min(unknown)}, which is not among peers")

    def addressees(self) -> list[str]:
        return [x.cell if isinstance(x, Export) else x for x in self.exports.values()]

    def exported(self, name: str, peer: str) -> str | None:
        export = self.exports.get(name)
        if isinstance(export, Export):
            return export.cell if peer in export.peers else None
        return export

    def _session(self, ctx: Context[BridgeState]) -> Session:
        return Session(ctx, self.peers, self.exported)

    @background
    async def stay_connected(self, me: Ref["Bridge"]) -> None:
        from cells.liveness.bridge.connection import BridgeCell, stay_connected  # It imports nats-py.

        senders = (
            partial(me.tell, Bridge._connection),
            partial(me.ask, Bridge._collect),
            partial(me.tell, Bridge._arrived),
            partial(me.ask, Bridge._arrived),
        )
        await stay_connected(BridgeCell(me.path, self.fleet, self.node, self.peers, self.nats, *senders))

    @handler
    async def status(self, _: AskPeers, ctx: Context[BridgeState]) -> list[PeerStatus]:
        return [self._session(ctx).status(peer) for peer in self.peers]

    @handler
    async def send_back(self, _: Message, ctx: Context[BridgeState]) -> None:
        """Return an exported cell's emission to the `remote` cell that its trace came through."""
        await self._session(ctx).send_back()

    @handler
    async def stage(self, order: _Stage, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).send(order.peer, order.send)

    @handler
    async def _started(self, _: Started, ctx: Context[BridgeState]) -> None:
        state = ctx.state
        state.epoch, state.connected_since, state.trouble = (
            state.epoch or secrets.token_hex(8),
            None,
            "connecting",
        )
        ctx.schedule(_Beat(), every=seconds(self.heartbeat), key="heartbeat")
        ctx.schedule(_CheckHealth(), every=health.CHECK_EVERY, key="health")
        self._session(ctx).save_statuses()

    @handler
    async def _beat(self, _: _Beat, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).send_frames_to(self.peers)
        self._session(ctx).save_statuses()

    @handler
    async def _check_health(self, _: _CheckHealth, ctx: Context[BridgeState]) -> None:
        await health.check(self.node, self.peers, ctx)

    @handler
    async def _answered(self, answered: Answered, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).answered(answered)

    @handler
    async def _retry(self, retry: _Retry, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).retry(retry)

    @handler
    async def _connection(self, change: _Connection, ctx: Context[BridgeState]) -> None:
        self._session(ctx).connection_changed(change.trouble)

    @handler
    async def _collect(self, order: _Collect, ctx: Context[BridgeState]) -> dict[str, bytes]:
        """Reply with a frame for each peer that needs one, as soon as any peer does.

        The asker is outside any turn, so it gets the reply only after the frames' contents are committed.
        """
        await self._session(ctx).collect(order.troubles)
        return {}

    @handler
    async def _arrived(self, arrival: _Arrived, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).arrived(arrival.peer, arrival.frame)

    @handler
    async def _receipt_due(self, due: _ReceiptDue, ctx: Context[BridgeState]) -> None:
        await self._session(ctx).send_frames_to([due.peer])


def _is_trio() -> bool:
    try:
        return anyio.get_cancelled_exc_class() is not asyncio.CancelledError
    except RuntimeError:  # No event loop runs yet. The door builds the cell again inside one.
        return False

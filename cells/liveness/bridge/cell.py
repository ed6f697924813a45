"""The bridge: one colony's end of the lines to its peers."""

import asyncio
import importlib.util
import posixpath
import secrets
from typing import Annotated

import anyio
from msgspec import Meta, Struct, field

from cells.liveness.bridge.access import Access
from cells.liveness.bridge.harbour import Harbour
from cells.liveness.bridge.link import Lines
from cells.liveness.bridge.messages import (
    AskPeers,
    PeerStatus,
    _Arrived,
    _Beat,
    _Collect,
    _Connection,
    _ReceiptDue,
    _Retry,
    _Stage,
)
from cells.liveness.bridge.wire import Name, Path
from colony import Cell, Context, Message, Ref, Started, background, handler, seconds
from colony.proxy import Answered

MAX_PEERS = 256


class Export(Struct, frozen=True, forbid_unknown_fields=True):
    cell: Path
    peers: list[Name]
    """Those that may reach it."""


class Bridge(Cell):
    """Connects this colony to others through NATS JetStream."""

    node: Name
    """This colony's name among its peers."""
    peers: Annotated[list[Name], Meta(min_length=1, max_length=MAX_PEERS)]
    nats: Access = field(default_factory=Access)
    exports: Annotated[dict[Name, Path | Export], Meta(max_length=1000)] = field(default_factory=dict)
    """The cells that peers may reach, by the name that they know them by."""
    fleet: Name = "default"
    """Keeps apart the fleets that share a server."""
    heartbeat: str = "30s"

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
            if not isinstance(export, str) and (strangers := set(export.peers) - set(self.peers)):
                raise ValueError(f"the export {name} names {min(strangers)}, which is not among peers")

    def addressees(self) -> list[str]:
        return [x.cell if isinstance(x, Export) else x for x in self.exports.values()]

    def exported(self, name: str, peer: str) -> str | None:
        export = self.exports.get(name)
        if isinstance(export, Export):
            return export.cell if peer in export.peers else None
        return export

    def _harbour(self, ctx: Context[Lines]) -> Harbour:
        return Harbour(ctx, self.peers, self.exported)

    @background
    async def stay_connected(self, me: Ref["Bridge"]) -> None:
        from cells.liveness.bridge.connection import stay_connected  # It brings nats-py.

        await stay_connected(self, me)

    @handler
    async def status(self, _: AskPeers, ctx: Context[Lines]) -> list[PeerStatus]:
        return [self._harbour(ctx).status(peer) for peer in self.peers]

    @handler
    async def send_back(self, _: Message, ctx: Context[Lines]) -> None:
        """Return an exported cell's emission to the `remote` cell that its trace came through."""
        await self._harbour(ctx).send_back()

    @handler
    async def stage(self, order: _Stage, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).send(order.peer, order.send)

    @handler
    async def _started(self, _: Started, ctx: Context[Lines]) -> None:
        state = ctx.state
        state.epoch, state.connected_since, state.trouble = (
            state.epoch or secrets.token_hex(8),
            None,
            "connecting",
        )
        ctx.schedule(_Beat(), every=seconds(self.heartbeat), key="heartbeat")
        self._harbour(ctx).post_statuses()

    @handler
    async def _beat(self, _: _Beat, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).greet(self.peers)
        self._harbour(ctx).post_statuses()

    @handler
    async def _answered(self, answered: Answered, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).answered(answered)

    @handler
    async def _retry(self, retry: _Retry, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).retry(retry)

    @handler
    async def _connection(self, news: _Connection, ctx: Context[Lines]) -> None:
        self._harbour(ctx).connection(news.trouble)

    @handler
    async def _collect(self, order: _Collect, ctx: Context[Lines]) -> dict[str, bytes]:
        """Reply with a frame for each peer that is due one, as soon as any is.

        The asker is outside any turn, so it gets the reply only once all that the frames tell of is on disk.
        """
        await self._harbour(ctx).collect(order.troubles)
        return {}

    @handler
    async def _arrived(self, arrival: _Arrived, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).arrived(arrival.peer, arrival.frame)

    @handler
    async def _receipt_due(self, due: _ReceiptDue, ctx: Context[Lines]) -> None:
        await self._harbour(ctx).greet([due.peer])


def _is_trio() -> bool:
    try:
        return anyio.get_cancelled_exc_class() is not asyncio.CancelledError
    except RuntimeError:  # No event loop runs yet. The door builds the cell again inside one.
        return False

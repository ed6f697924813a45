"""The cell that watches other nodes, and may relaunch one."""

import hashlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

import anyio
from msgspec import Meta, Struct, field

from cells.alerts.messages import Flag, Recovered
from cells.alerts.redaction import redact
from cells.liveness import relaunch, ring, signs
from cells.liveness.bridge.cell import MAX_PEERS, Bridge
from cells.liveness.bridge.messages import AskPeers
from cells.liveness.bridge.wire import Name
from cells.liveness.peer_record import PeerRecord
from cells.liveness.standings import Seen, Unreadable, standing_of, update_sign
from cells.liveness.urls import check_url
from colony import Cell, Context, Message, Started, Table, Undeliverable, handler, seconds

logger = logging.getLogger("colony")

_READ_TIMEOUT = 10.0
SIBLINGS = Table("siblings", PeerRecord, key="node")

Text = Annotated[str, Meta(pattern=r"\A[^\x00]{1,4000}\Z")]
Reader = Callable[[], Awaitable[Seen | Unreadable]]


class Sibling(Struct, frozen=True, forbid_unknown_fields=True):
    """Where to look for a node's signs of life."""

    health: str | None = None
    file: Text | None = None
    git: Text | None = None
    """A repository on this machine that the node commits or pushes to."""
    git_ref: Text = "HEAD"

    def __post_init__(self) -> None:
        check_url("health", self.health)
        if not (self.health or self.file or self.git):
            raise ValueError("give health, file or git: liveness must not depend on the NATS server alone")


class Due(Message):
    pass


class Look(Message):
    pass


class Relaunch(Message):
    node: str
    at: float


class Siblings(Cell):
    """Flags other nodes that have stopped doing work."""

    node: Name
    siblings: Annotated[dict[Name, Sibling], Meta(min_length=1, max_length=MAX_PEERS)]
    bridge: str | None = None
    """With its path, heartbeats are one more sign."""
    silence: str = "20m"
    every: str = "1m"
    ring: Annotated[list[Name], Meta(max_length=10_000)] = field(default_factory=list)
    """Every node, in the same order on each."""
    relaunch: Annotated[list[Text], Meta(max_length=100)] = field(default_factory=list)
    """The command that relaunches this node's successor in the ring. No shell reads it."""
    relaunch_backoff: str = "5m"
    relaunch_cap: Annotated[int, Meta(ge=1, le=100)] = 3

    emits = (Flag, Recovered)
    guarded = True
    touches_host = True

    def __post_init__(self) -> None:
        if not 0.1 <= seconds(self.every) <= seconds(self.silence) / 2:
            raise ValueError(f"every is {self.every}; set it from 100ms to half of silence ({self.silence})")
        if not seconds(self.relaunch_backoff):
            raise ValueError("relaunch_backoff must be above 0")
        if self.node in self.siblings:
            raise ValueError(f"{self.node} is this node, and cannot watch its own scheduler")
        if self.relaunch and not self.ring:
            raise ValueError("relaunch needs a ring, which decides the node that it restarts")
        if self.ring and (self.node not in self.ring or len(set(self.ring)) < len(self.ring)):
            raise ValueError(f"ring names every node once, {self.node} too")
        if self.ring and (after := ring.successor(self.ring, self.node)) not in self.siblings:
            raise ValueError(f"{after} follows {self.node} in the ring, and must be among siblings")

    def addressees(self) -> list[str]:
        return [self.bridge] if self.bridge else []

    @handler
    async def _started(self, _: Started, ctx: Context[None]) -> None:
        async for record in ctx.table(SIBLINGS):
            if record.node not in self.siblings:
                ctx.table(SIBLINGS).delete(record.node)
                for closing in record.unproven(ctx.now()):
                    ctx.emit(closing)
        ctx.schedule(Due(), after=0, every=seconds(self.every), key="look")

    @handler
    async def _due(self, _: Due, ctx: Context[None]) -> None:
        ctx.after_commit(Look())

    @handler
    async def _look(self, _: Look, ctx: Context[None]) -> None:
        records, now, silence = await self._read_signs(ctx), ctx.now(), seconds(self.silence)
        # Watch a node for a full `silence` before reporting it: all may be starting after a power cut.
        presumed_alive = {x.node for x in records if x.standing == "alive" or now - x.since < silence}
        for record in records:
            for recovery in record.recoveries() if record.standing == "alive" else ():
                logger.warning("%s is working again", record.node)
                ctx.emit(recovery)
            if record.node not in presumed_alive and ring.must_report(
                self.ring, self.node, record.node, presumed_alive
            ):
                _emit_flag(record.report(self.node), ctx)
                self._consider_relaunch(record, ctx)
            ctx.table(SIBLINGS).put(record)

    def _consider_relaunch(self, record: PeerRecord, ctx: Context[None]) -> None:
        if (
            not self.relaunch
            or record.standing != "silent"
            or record.node != ring.successor(self.ring, self.node)
        ):
            return
        now, backoff = ctx.now(), seconds(self.relaunch_backoff)
        earlier = record.relaunches = ring.recent(record.relaunches, now)
        if ring.may_relaunch(earlier, backoff, self.relaunch_cap, now):
            earlier.append(now)
            ctx.after_commit(Relaunch(record.node, now))
        elif len(earlier) >= self.relaunch_cap and now - earlier[-1] >= backoff and not record.gave_up:
            _emit_flag(record.give_up(self.node), ctx)

    @handler
    async def _relaunch(self, order: Relaunch, ctx: Context[None]) -> None:
        # An order from before a restart may be based on old signs, or on another ring.
        is_current = self.relaunch and order.node == ring.successor(self.ring, self.node)
        if is_current and abs(ctx.now() - order.at) < relaunch.TIMEOUT:
            how = redact(await relaunch.run(self.relaunch))
            _emit_flag(PeerRecord(order.node, order.at).relaunched(self.node, how, ctx.now()), ctx)

    async def _read_signs(self, ctx: Context[None]) -> list[PeerRecord]:
        now, silence = ctx.now(), seconds(self.silence)
        timeout = min(_READ_TIMEOUT, silence / 2)
        readers = {name: _readers(sibling, now) for name, sibling in self.siblings.items()}
        readings: dict[tuple[str, str], Seen | Unreadable] = {}

        async def read(name: str, sign: str, reader: Reader) -> None:
            try:
                readings[name, sign] = await reader()
            except Exception as error:  # One failing sign must not stop the others being read.
                readings[name, sign] = Unreadable(type(error).__name__)

        async def read_heartbeats(bridge: str) -> None:
            try:
                peers = await ctx.ask(bridge, Bridge.status, AskPeers())
                readings.update({(x, "heartbeat"): signs.heartbeat(x, peers, silence, now) for x in readers})
            except Undeliverable as error:
                readings.update({(x, "heartbeat"): Unreadable(error.detail[-200:]) for x in readers})

        with anyio.move_on_after(timeout):
            async with anyio.create_task_group() as tasks:
                if self.bridge:
                    tasks.start_soon(read_heartbeats, self.bridge)
                for name, own in readers.items():
                    for sign, (_, reader) in own.items():
                        tasks.start_soon(read, name, sign, reader)

        records, late = [], Unreadable(f"no answer within {timeout:g} seconds")
        for name, own in readers.items():
            record = await ctx.table(SIBLINGS).get(name) or PeerRecord(name, now)
            if not 0 <= now - record.looked <= max(silence, 2 * relaunch.TIMEOUT):
                record.since = now
            settings = {"heartbeat": ""} if self.bridge else {}
            settings |= {
                sign: hashlib.sha256(where.encode()).hexdigest()[:16] for sign, (where, _) in own.items()
            }
            record.signs = {
                sign: update_sign(record.signs.get(sign), setting, readings.get((name, sign), late), now)
                for sign, setting in settings.items()
            }
            record.looked, record.standing = now, standing_of(record.signs, silence, now)
            records.append(record)
        return records


def _readers(sibling: Sibling, now: float) -> dict[str, tuple[str, Reader]]:
    readers: dict[str, tuple[str, Reader]] = {}
    if sibling.health:
        readers["health"] = sibling.health, partial(signs.health, sibling.health, now)
    if sibling.file:
        readers["file"] = sibling.file, partial(signs.file, sibling.file)
    if sibling.git:
        readers["git"] = (
            f"{sibling.git} {sibling.git_ref}",
            partial(signs.commit, sibling.git, sibling.git_ref),
        )
    return readers


def _emit_flag(flag: Flag | None, ctx: Context[None]) -> None:
    if flag:
        if flag.count:
            logger.warning("%s", flag.summary)
        ctx.emit(flag)

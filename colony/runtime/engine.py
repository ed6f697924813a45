"""The runtime's parts, put together."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from colony.codec import decoder
from colony.errors import ColonyClosed
from colony.ledger.database import Database
from colony.ledger.journal import Journal
from colony.ledger.queries import Ledger
from colony.ledger.snapshot import Snapshot
from colony.llm import ModelSpec
from colony.receipts import Catalog, Preview, Proposal, Receipt
from colony.runtime.actor import Actor
from colony.runtime.asks import Asks
from colony.runtime.doorkeeper import DOOR_NODE, Doorkeeper
from colony.runtime.fulldisk import Disk
from colony.runtime.intake import Intake
from colony.runtime.lives import Lives
from colony.runtime.models import Models, OpenBackend
from colony.runtime.post import Post
from colony.runtime.timers import Timers
from colony.runtime.turns import Turns
from colony.runtime.workers import GRACE, Workers


class Settings(Struct, frozen=True):
    clock: Callable[[], float]
    ttl: int
    quota: int | None
    """None drops nothing."""
    open_backend: OpenBackend
    why_unusable: Callable[[ModelSpec], str | None]
    why_over_budget: Callable[[Collection[ModelSpec]], Awaitable[str | None]]
    runs_cells: bool = True
    """False opens the colony for one command: no timer fires, and a cell takes turns only while asked."""
    listens: bool = True
    """Whether commands can reach the colony through a socket beside its file."""


class DoorForCells(Protocol):
    async def propose(self, proposal: Proposal, sender: str) -> Receipt: ...

    async def preview(self, manifest: str) -> Preview: ...

    def catalog(self) -> Catalog: ...

    def scrubbed(self, cell: int, text: str) -> str: ...


class Runtime:
    door: DoorForCells

    def __init__(self, tasks: TaskGroup, database: Database, stored: Snapshot, settings: Settings) -> None:
        self.tasks = tasks
        self.database = database
        self.settings = settings
        self.clock = settings.clock
        self.runs_cells = settings.runs_cells
        self.stopping = False
        self.graph = stored.graph
        self.graph.put(DOOR_NODE)
        self.actors = _actors(stored)
        self.actors[DOOR_NODE.id].become(Doorkeeper())
        self.ledger = Ledger(database)
        self.journal = Journal(database, self.clock, stored.last_letter, settings.quota)
        self.workers = Workers(tasks, self.journal, self.clock)
        self.post = Post(self.journal, self.graph, self.actors, self.workers.wake, self.clock, settings.ttl)
        self.asks = Asks(self.journal, self.actors, stored.asks, self.post.send_self)
        self.timers = Timers(self.journal, self.post, self.actors, self.clock, stored.timers)
        self.models = Models(tasks, settings.open_backend)
        self.intake = Intake(self)
        self.turns = Turns(self)
        self.lives = Lives(self)
        self.workers.take_turn = self.turns.take
        self.disk = Disk(self)
        self.restrict()
        self._ticking = anyio.CancelScope()
        tasks.start_soon(self.journal.run, self.disk.note_full, name="colony journal")

    def start(self) -> None:
        async def tick() -> None:
            with self._ticking:
                await self.timers.run()

        self.workers.wake(self.actors[DOOR_NODE.id])
        if self.runs_cells:
            self.disk.reserve()
            self.tasks.start_soon(tick, name="colony timers")

    def restrict(self) -> None:
        """Settle which cells may start a turn."""
        if self.stopping:
            self.workers.admits = self.asks.awaited_by_a_turn
        elif not self.runs_cells:
            self.workers.admits = self.asks.awaited
        else:
            self.workers.admits = self._is_urgent if self.disk.full else None

    def _is_urgent(self, actor: Actor) -> bool:
        return bool(actor.cell and actor.cell.guarded) or self.asks.awaited_by_a_turn(actor)

    async def wait_idle(self) -> None:
        while True:
            if self.stopping:
                raise ColonyClosed("the colony is stopping, or has stopped")
            self.disk.refuse_if_full()
            if self.runs_cells:
                self.timers.fire_due()
            if self.workers.idle:
                return
            await self.workers.wait_for(lambda: self.workers.idle)

    def refuse_new_work(self) -> None:
        """From now on a cell starts a turn only if another's unfinished turn is waiting for it."""
        self.stopping = True
        self.restrict()
        self._ticking.cancel()
        for actor in self.actors.values():
            self.lives.cancel_tasks(actor)
        self.intake.note_room()

    async def drain(self) -> None:
        """Let the turns under way finish, for as long as the grace lasts."""
        with anyio.move_on_after(GRACE):
            await self.workers.wait_for(lambda: self.workers.idle)

    async def close(self, *, commit: bool) -> None:
        """Call once every task has ended."""
        self.disk.release()
        try:
            await self.journal.close(commit=commit)
        finally:
            self.asks.close()


def _actors(stored: Snapshot) -> dict[int, Actor]:
    live = stored.graph.by_id
    return {
        node.id: Actor(
            node.id,
            node.path,
            removed=node.id not in live,
            stored_state=stored.states.get(node.id),
            overlay=decoder(Any)(stored.overlays[node.id]) if node.id in stored.overlays else None,
            overflow=stored.backlog.get(node.id, 0),
            unclean_exits=stored.attempts.get(node.id, 0),
        )
        for node in (*live.values(), *stored.removed)
        if not node.is_hive
    }

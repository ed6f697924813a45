"""`Runtime`: constructs and connects the runtime's components, and starts and stops them."""

import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from colony.errors import ColonyError
from colony.ledger.batch import storable
from colony.ledger.boot_snapshot import BootSnapshot
from colony.ledger.committer import Committer
from colony.ledger.crash_detection import record_boot, record_clean_end
from colony.ledger.database import Database
from colony.ledger.key_timers import KeyTimers
from colony.ledger.queries import Ledger
from colony.ledger.runtime_reader import RuntimeReader
from colony.llm import ModelError, ModelSpec
from colony.messages import DiskAlarm
from colony.runtime import trace_budget
from colony.runtime.asks import Asks
from colony.runtime.crash_guard import CrashGuard
from colony.runtime.dead_letters import DeadLetters
from colony.runtime.deadlines import Deadlines
from colony.runtime.delivery import MessageDelivery
from colony.runtime.directory import Directory, Instance
from colony.runtime.disk_guard import DiskGuard
from colony.runtime.idempotency import Idempotency
from colony.runtime.key_cache import KeyCache
from colony.runtime.key_loader import KeyLoader
from colony.runtime.lifecycle import Lifecycle
from colony.runtime.loop_clock import Callbacks
from colony.runtime.models import Models, OpenBackend
from colony.runtime.mutation_cell import DOOR_NODE, MutationCell
from colony.runtime.operator_actions import OperatorActions
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.scheduler import GRACE, TurnScheduler
from colony.runtime.send import ExternalSender
from colony.runtime.streams import Streams
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.timers import Timers
from colony.runtime.turn import DoorForCells, Services
from colony.runtime.turn_slow_paths import Turns
from colony.runtime.waits import TurnWaits

if TYPE_CHECKING:
    from colony.runtime.tracing import Tracing


class Settings(Struct, frozen=True):
    clock: Callable[[], float]
    ttl: int
    trace_budget: int
    quota: int | None
    """With None, no history is deleted."""
    open_backend: OpenBackend
    why_unusable: Callable[[ModelSpec], str | None]
    why_refused: Callable[[Collection[ModelSpec], Collection[ModelSpec]], Awaitable[ModelError | None]]
    """Says why the models in the first argument would not load alongside those in the second."""
    runs_cells: bool = True
    """False opens the colony for one command: no timer fires, and a cell takes turns only while asked."""
    simulated: bool = False
    """True uses no thread, and no socket for commands."""
    tracing: "Tracing | None" = None
    keep_prompts: bool = False
    """A command that opens the file for a moment cannot know the owner's choice, so it stores no prompts."""


class _DoorForRuntime(DoorForCells, Protocol):
    def scrubbed(self, node: int, text: str) -> str: ...


class Runtime:
    def __init__(
        self,
        tasks: TaskGroup,
        database: Database,
        stored: BootSnapshot,
        settings: Settings,
        door: Callable[[], _DoorForRuntime],
    ) -> None:
        """No turn is taken, and `door` is not called, before `start`."""
        self.tasks = tasks
        self.database = database
        self.settings = settings
        self.clock = clock = settings.clock
        self.runs_cells = runs_cells = settings.runs_cells
        self.graph = stored.graph
        self.graph.put(DOOR_NODE)
        self.directory = directory = Directory(stored)
        directory.cells[DOOR_NODE.id].set_cell(MutationCell())

        self.ledger = Ledger(database)
        self.committer = committer = Committer(
            database, clock, stored.last_message, settings.quota, delays_commits=not settings.simulated
        )
        self.reader = reader = RuntimeReader(database, committer)
        callbacks, spent = Callbacks(), stored.meta.get(trace_budget.META_KEY)
        self._ready = ready = ReadyQueue(callbacks)
        self.disk = disk = DiskGuard(database.path, callbacks, self._note_disk)
        budget = trace_budget.TraceBudget(
            committer, settings.trace_budget, spent if isinstance(spent, bytes) else None
        )
        # The lambdas break circular dependencies: they call components that are constructed later.
        keys = KeyLoader(committer, reader, lambda: self._cache.trim(), lambda x: self._cache.read_backlog(x))
        self.delivery = delivery = MessageDelivery(
            committer, directory, ready, budget, clock, settings.ttl, keys, lambda *x: waits.keep(*x)
        )
        idempotency, streams = Idempotency(committer, reader, clock), Streams()
        self._streams = streams
        self._asks = asks = Asks(
            committer, directory, ready, delivery, keys, idempotency, stored.open_asks,
            lambda step: waits.wake_caller(step), lambda address: waits.holding(address),
        )  # fmt: skip
        dead_letters = DeadLetters(committer, reader, directory, delivery, asks, clock)
        self.sender = sender = ExternalSender(
            committer, reader, directory, delivery, asks, dead_letters, idempotency, streams, disk,
            settings.tracing.with_current_span if settings.tracing else None,
        )  # fmt: skip
        self.timers = timers = Timers(
            committer, reader, KeyTimers(database, committer), directory, delivery, clock, stored,
            lambda *x: waits.on_due(*x),
        )  # fmt: skip
        waits: TurnWaits = TurnWaits(committer, reader, directory, ready, keys, delivery, asks, timers, clock)
        self._crash_guard = CrashGuard(committer, ready, keys, callbacks)
        self.models = Models(tasks, settings.open_backend)

        def scrub(node: int, text: str) -> str:
            return door().scrubbed(node, text)

        services = Services(
            tasks=tasks,
            clock=clock,
            loop_time=callbacks.now,
            uses_threads=not settings.simulated,
            process=os.getpid(),
            committer=committer,
            reader=reader,
            ledger=self.ledger,
            directory=directory,
            delivery=delivery,
            asks=asks,
            sender=sender,
            keys=keys,
            timers=timers,
            waits=waits,
            streams=streams,
            models=self.models,
            crash_guard=self._crash_guard,
            tracing=settings.tracing,
            keep_prompts=settings.keep_prompts,
            scrub=scrub,
            door=door,
        )
        self.stuck = stuck = StuckCells(committer, delivery, clock, stored.stuck)
        self._supervisor = supervisor = Supervisor(
            committer, ready, asks, stuck, callbacks, clock, scrub, runs_cells
        )
        self._cache: KeyCache = KeyCache(
            tasks, committer, reader, directory, ready, keys, timers, supervisor, sender
        )
        self.lifecycle = Lifecycle(services, ready, supervisor, stuck, self._cache, runs_cells)
        self.turns = turns = Turns(services, ready, supervisor, self.lifecycle, stuck, self._cache)
        deadlines = Deadlines(services, ready, turns, stuck)
        self.operator_actions = OperatorActions(services, ready, supervisor, turns, deadlines, dead_letters)
        self.scheduler = TurnScheduler(services, ready, turns, deadlines)

        self.was_signalled = False
        self._started = False
        self._ticking = anyio.CancelScope()
        self._restrict()
        tasks.start_soon(committer.run, self.disk.note_full, name="colony committer")
        tasks.start_soon(callbacks.run, name="colony callbacks")
        tasks.start_soon(deadlines.run, name="colony deadlines")

    @property
    def stopping(self) -> bool:
        return self.sender.closed

    async def start(self) -> None:
        async def tick() -> None:
            with self._ticking:
                await self.timers.run()

        if self.runs_cells and (unclean := await record_boot(self.database)):
            self._crash_guard.note_unclean_boot(*unclean)
            for live in self.directory.cells.values():
                if live.cell:
                    self._crash_guard.note_start(live)
        self._started = True
        self._restrict()
        if self.runs_cells:
            self.disk.reserve()
            self.tasks.start_soon(tick, name="colony timers")

    def _restrict(self) -> None:
        """Decide which cells may start a turn."""
        ready = self._ready
        if self.stopping or not self._started:
            ready.admits = self._asks.a_turn_awaits
            return
        if not self.runs_cells:
            ready.admits = self._asks.anyone_awaits
            return
        ready.admits = self._is_urgent if self.disk.full else None
        for live in self.directory.cells.values():
            ready.wake_all(live)
            self._cache.read_backlog(live)

    def _is_urgent(self, instance: Instance) -> bool:
        cell = instance.owner.cell
        return bool(cell and cell.guarded) or self._asks.a_turn_awaits(instance)

    def _note_disk(self) -> None:
        self._restrict()
        self.delivery.broadcast(DiskAlarm(self.disk.full, storable(str(self.database.path))))
        self.sender.note_room()

    def _is_idle(self) -> bool:
        return not (self._ready.active_workers or self._ready.pending_work or self._supervisor.retrying_soon)

    async def wait_idle(self) -> None:
        while True:
            self.sender.refuse_if_closed()
            self.disk.refuse_if_full()
            if self.runs_cells:
                await self.timers.fire_due()
            if self._is_idle():
                return
            await self._ready.wait_for(lambda: self._is_idle() or self.stopping)

    def is_held_up(self) -> bool:
        """Whether no turn can end until a wait or an outage does. With `runs_cells` off, that is never."""
        ready, running = self._ready, self.turns.running()
        if ready.pending_work or self._supervisor.retrying_soon or ready.active_workers > len(running):
            return False
        return all(self._asks.has_open_ask(turn.vertex) for turn in running)

    def refuse_new_work(self) -> None:
        """From now on a cell starts a turn only if another's unfinished turn is waiting for it."""
        self.sender.close()
        self._restrict()
        self._ticking.cancel()
        for live in self.directory.cells.values():
            self.lifecycle.cancel_tasks(live)
        self._ready.note_progress()

    async def drain(self) -> None:
        """Let the turns under way finish, within the grace period."""
        with anyio.move_on_after(GRACE):
            await self._ready.wait_for(lambda: not self._ready.active_workers)
            # The server ends with the colony's tasks, and may give only replies that are on disk.
            if self._streams.by_message and not self.disk.full:
                with suppress(ColonyError):
                    await self.committer.flush()

    async def close(self, *, commit: bool) -> None:
        """Call once every task has been cancelled. With `commit` the next boot is a clean one."""
        self.disk.release()
        if commit and self.runs_cells and self._started:
            record_clean_end(self.committer.batch)
        try:
            await self.committer.close(commit=commit)
        finally:
            self._asks.close()

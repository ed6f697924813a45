"""One attempt at one message: its deadline and its effects, which are recorded together or not at all."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from colony.cellspec import CellSpec
from colony.errors import Undeliverable
from colony.ledger.batch import storable
from colony.ledger.committer import Committer
from colony.ledger.queries import Ledger
from colony.ledger.records import DeadLetterCode, StoredMessage, TimerRecord
from colony.ledger.runtime_reader import RuntimeReader
from colony.llm import ModelSpec
from colony.receipts import Catalog, Preview, Proposal, Receipt
from colony.runtime.asks import Asks, WaitVertex, vertex
from colony.runtime.caught_failures import CaughtFailures
from colony.runtime.crash_guard import CrashGuard
from colony.runtime.delivery import Addressed, MessageDelivery
from colony.runtime.directory import Directory, Instance, LiveCell
from colony.runtime.handler_errors import describe
from colony.runtime.key_loader import KeyLoader
from colony.runtime.models import Models
from colony.runtime.outgoing import Outgoing, header_bytes
from colony.runtime.resources import Resources
from colony.runtime.send import ExternalSender
from colony.runtime.steps import StepLog, step_running_for
from colony.runtime.streams import PieceBuffer, Streams
from colony.runtime.timers import Timers
from colony.runtime.tuning import AdmittedTune
from colony.runtime.waits import TurnWaits
from colony.tables import TurnRows, turn_is_over

if TYPE_CHECKING:
    from colony.runtime.tracing import Tracing

MAX_MESSAGES_A_TURN = 100_000
MAX_BYTES_A_TURN = 256 << 20
_MAX_ERROR_CHARACTERS = 1000


class DoorForCells(Protocol):
    async def propose(self, proposal: Proposal, sender: str) -> Receipt: ...

    async def preview(self, manifest: str) -> Preview: ...

    def catalog(self) -> Catalog: ...

    async def why_models_refused(self, live: LiveCell, asked: Collection[ModelSpec]) -> str | None: ...


@dataclass(frozen=True, slots=True)
class Services:
    """The parts of the runtime that a turn uses."""

    tasks: TaskGroup
    clock: Callable[[], float]
    loop_time: Callable[[], float]
    uses_threads: bool
    process: int
    committer: Committer
    reader: RuntimeReader
    ledger: Ledger
    directory: Directory
    delivery: MessageDelivery
    asks: Asks
    sender: ExternalSender
    keys: KeyLoader
    timers: Timers
    waits: TurnWaits
    streams: Streams
    models: Models
    crash_guard: CrashGuard
    tracing: "Tracing | None"
    keep_prompts: bool
    scrub: Callable[[int, str], str]
    """Redacts the values of the variables in a node's params from a text."""
    door: Callable[[], DoorForCells]
    """A function, because the door is constructed after the runtime."""


@dataclass(slots=True, eq=False)
class Worker:
    """A task that takes turns. It ends after one that was cancelled."""

    scope: anyio.CancelScope
    deadline: float
    """The deadline of the cancel scopes around the whole colony."""
    task: int
    turn: "Turn | None" = None
    cancelled: bool = False
    abandoned: bool = False
    """Its turn did not end when cancelled, and was aborted without waiting for it."""


class Suspension(Struct, frozen=True):
    until: float
    waits_for: str
    wakeups: int
    """The instance's `wakeups` when the turn was cancelled."""
    sent: tuple[int, int]
    """How many it had emitted and addressed then. A `finally` block may add more."""


class Effects(Struct, eq=False):
    """The rarer things that a turn does. Most turns never make one of these."""

    timers: dict[str, TimerRecord | None] = {}
    addressed: list[Addressed] = []
    scores: dict[tuple[str, float | None], float] = {}
    """By name, and by the time of the work that they are about if that is not this turn."""
    at_end: list[Callable[[], None]] = []
    """What a `Proxy` does once the turn can no longer fail."""
    tune: AdmittedTune | None = None
    deferred: bool = False
    bytes: int = 0
    steps: StepLog | None = None
    caught_failures: CaughtFailures | None = None
    sent_before_waits: tuple[int, int] = (0, 0)
    """How many it had emitted and addressed when it last reached a wait that an earlier attempt began."""
    asks_sent: int = 0
    asks_waiting: int = 0
    waiting_since: float = 0.0
    seconds_waited: float = 0.0
    working: int = 0
    """Its steps, asks and model calls that are under way."""
    waits: list[tuple[float, str]] = []
    """The deadline of each wait that it is in, and what that is for."""
    suspended: Suspension | None = None
    forgets: bool = False
    resources: Resources | None = None
    pieces: PieceBuffer | None = None
    cleanups: ExitStack | None = None
    """Cleanups that run when the turn ends."""
    fatal: tuple[DeadLetterCode, str] | None = None
    """The dead letter that the message becomes, even if the handler catches the error."""


class _Working:
    """A class and not a `contextmanager`, which is slower: every step enters it."""

    __slots__ = ("_effects",)

    def __init__(self, effects: Effects) -> None:
        self._effects = effects

    def __enter__(self) -> None:
        self._effects.working += 1

    def __exit__(self, *_: object) -> None:
        self._effects.working -= 1


class Turn(Struct, eq=False):
    services: Services
    worker: Worker
    instance: Instance
    message: StoredMessage
    began: float
    """By the event loop's clock."""
    emitted: list[Outgoing] | None
    """None once the turn is over."""
    effects: Effects | None = None
    rows: TurnRows | None = None
    if_cancelled: tuple[DeadLetterCode, str] | None = None
    """The dead letter that the message becomes. With none, a cancelled turn's message is delivered again."""
    must_end_by: float = math.inf
    """When a cancelled turn that has not ended is abandoned."""
    times: list[float] | None = None
    """What `ctx.now` has given."""

    @property
    def spec(self) -> CellSpec:
        return self.instance.owner.spec

    @property
    def vertex(self) -> WaitVertex:
        return vertex(self.instance.owner, self.instance.key, self.message.id)

    @property
    def is_in_a_step(self) -> bool:
        return step_running_for(self.message.id) is not None

    @property
    def has_deadline(self) -> bool:
        """Whether the caller is inside a cancel scope of the handler's that has a deadline."""
        return anyio.current_effective_deadline() < self.worker.deadline

    @property
    def sent(self) -> tuple[int, int]:
        return len(self.emitted or ()), len(self.open().addressed)

    def open(self) -> Effects:
        if self.emitted is None:
            raise turn_is_over()
        if self.effects is None:
            self.effects = Effects()
        return self.effects

    def close(self) -> None:
        self.emitted = None
        if self.rows:
            self.rows.close()
        if self.effects and self.effects.cleanups:
            self.effects.cleanups.close()

    def exit_stack(self) -> ExitStack:
        effects = self.open()
        effects.cleanups = effects.cleanups or ExitStack()
        return effects.cleanups

    def count(self, payload: Outgoing) -> None:
        """Count a message that the turn will send against the turn's limits."""
        effects = self.open()
        if len(self.emitted or ()) + len(effects.addressed) >= MAX_MESSAGES_A_TURN:
            raise ValueError(f"one turn may send at most {MAX_MESSAGES_A_TURN:,} messages")
        if payload[2] is not self.message.body:
            effects.bytes += len(payload[2])
        effects.bytes += header_bytes(payload)
        if effects.bytes > MAX_BYTES_A_TURN:
            raise ValueError(f"one turn may send at most {MAX_BYTES_A_TURN >> 20} MiB")

    def steps(self) -> StepLog:
        effects, services = self.open(), self.services
        if effects.fatal:
            raise Undeliverable(effects.fatal[0].value, effects.fatal[1])
        if effects.steps is None:
            node = self.instance.owner.id
            effects.steps = StepLog(services.committer, services.reader, self.message.id, node)
        return effects.steps

    def caught_failures(self) -> CaughtFailures:
        effects = self.open()
        effects.caught_failures = effects.caught_failures or CaughtFailures(self.steps())
        return effects.caught_failures

    def error_text(self, error: BaseException) -> str:
        """Describe an error of one of its steps or model calls, for the record."""
        text = self.services.scrub(self.instance.owner.id, describe(error))
        return storable(text[:_MAX_ERROR_CHARACTERS] + "…" * (len(text) > _MAX_ERROR_CHARACTERS))

    def end_as_dead_letter(self, code: DeadLetterCode, detail: str) -> Undeliverable:
        """Return the error to raise. The turn is not tried again, even if its handler catches that."""
        self.open().fatal = code, detail
        return Undeliverable(code.value, detail)

    def cancel(self, dead_letter: tuple[DeadLetterCode, str] | None = None) -> None:
        self.if_cancelled = self.if_cancelled or dead_letter
        self.worker.cancelled = True
        self.worker.scope.cancel()

    def suspend_if_idle(self) -> None:
        """If the turn does nothing but wait, cancel it. It is run again when a wait may be over."""
        effects = self.open()
        if not (effects.working or (self.rows and self.rows.scans) or self.worker.cancelled):
            waits_for = " or ".join(dict.fromkeys(name for _, name in effects.waits))
            effects.suspended = Suspension(min(effects.waits)[0], waits_for, self.instance.wakeups, self.sent)
            self.cancel()

    def working(self) -> _Working:
        """Count a step, ask or model call as under way inside a `with`."""
        return _Working(self.open())

    @contextmanager
    def waiting_for_a_reply(self) -> Iterator[None]:
        """The callee has a deadline of its own, so this time does not count against the turn's."""
        effects, services = self.open(), self.services
        effects.asks_waiting += 1
        if effects.asks_waiting == 1:
            effects.waiting_since = services.loop_time()
            services.crash_guard.leave(self.message.id)
        try:
            yield
        finally:
            effects.asks_waiting -= 1
            if not effects.asks_waiting:
                effects.seconds_waited += services.loop_time() - effects.waiting_since
                if self.emitted is not None:
                    services.crash_guard.enter(self.message.id)

    def seconds_run(self, now: float) -> float:
        if (effects := self.effects) is None:
            return now - self.began
        return (effects.waiting_since if effects.asks_waiting else now) - self.began - effects.seconds_waited

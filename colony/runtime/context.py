"""What a handler can do besides returning."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, TypeVarTuple, cast

from msgspec import Struct

from colony import paths
from colony.cell import Cell
from colony.codec import decoder, encode
from colony.errors import ColonyError, Undeliverable
from colony.graph import ANY
from colony.kinds import handler_of
from colony.ledger.cellreads import read_rows
from colony.ledger.records import Dead, Letter
from colony.ledger.views import GraphView, Stats
from colony.llm import Model, ModelSpec
from colony.messages import MAX_MESSAGE_BYTES, Envelope, Headers, Message, State, Tune
from colony.receipts import Catalog, Preview, Proposal, Receipt
from colony.runtime.actor import Actor
from colony.runtime.models import RecordedBackend
from colony.runtime.post import Emission, body_of, checked_headers, plain_body
from colony.runtime.resources import borrow
from colony.runtime.timers import MAX_TIMER_BYTES, MAX_TIMERS_A_CELL, Timer
from colony.runtime.tuning import TUNE, Acknowledgement, tunables_of
from colony.tables import Changes, Rows, RowT, Table

if TYPE_CHECKING:
    from colony.runtime.engine import Runtime

StateT = TypeVar("StateT", bound=State | None)
CellT = TypeVar("CellT", bound=Cell)
MessageT = TypeVar("MessageT", bound=Message)
ReplyT = TypeVar("ReplyT")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

MAX_EMISSIONS_A_TURN = 100_000
MAX_SCORES = 64


@dataclass(slots=True)
class Effects:
    """The rarer things that a turn does. Most turns never make one of these."""

    timers: dict[str, Timer | None] = field(default_factory=dict)
    after_commit: list[tuple[str, bytes]] = field(default_factory=list)
    told: list[tuple[Actor, Emission]] = field(default_factory=list)
    rows: Changes = field(default_factory=dict)
    asked: Counter[str] = field(default_factory=Counter)
    scores: dict[str, float] = field(default_factory=dict)
    called_model: bool = False
    deferred: bool = False
    at_end: list[Callable[[], None]] = field(default_factory=list)
    """What a `Proxy` does once the turn can no longer fail."""
    overlay: dict[str, Any] | None = None


class Context(Struct, Generic[StateT], eq=False):
    """A handler's view of its turn.

    State, emissions, timers and rows take effect together when the handler returns, and not at all if it
    raises or is cancelled.
    """

    state: StateT
    _runtime: Runtime
    _actor: Actor
    _letter: Letter
    _emitted: list[Emission] | None
    """None once the turn is over."""
    _effects: Effects | None = None

    def __repr__(self) -> str:
        return f"<Context of {self.path}>"

    @property
    def path(self) -> str:
        """This cell's path."""
        return self._actor.path

    @property
    def sender(self) -> str | None:
        """The sending cell's path, or None for a sender outside the colony."""
        return self._letter.sender

    @property
    def envelope(self) -> Envelope:
        return self._letter.envelope()

    def now(self) -> float:
        """Return the colony's time, in seconds since the epoch. Unlike `time.time`, it can be virtual."""
        return self._runtime.clock()

    def emit(self, message: Message, *, hop: Headers | None = None, context: Headers | None = None) -> None:
        """Send a message along this cell's edges. `context` adds to the headers kept along the trace."""
        kind, emitted = type(message), self._emitted
        # The first emission of a declared type, with no headers, needs none of the other checks.
        if hop is None and context is None and emitted == [] and kind in self._actor.kind.emitted:
            body = encode(message)
            if len(body) <= MAX_MESSAGE_BYTES:
                emitted.append((kind.__name__, body, self._letter.context, None))
                return
        self._emit(kind.__name__, body_of(message), hop, context)

    def forward(self, *, hop: Headers | None = None, context: Headers | None = None) -> None:
        """Emit the message being handled, unchanged, whatever its type."""
        self._emit(self._letter.route, self._letter.body, hop, context)

    def plain(self) -> dict[str, Any]:
        """Return the fields of the message being handled as plain data. `envelope.hop` has its route."""
        return cast("dict[str, Any]", decoder(Any)(self._letter.body))

    def emit_plain(
        self,
        route: str,
        fields: dict[str, Any],
        *,
        hop: Headers | None = None,
        context: Headers | None = None,
    ) -> None:
        """Emit a message of the type named `route` without having its class."""
        self._emit(route, plain_body(route, fields), hop, context)

    def _emit(self, route: str, body: bytes, hop: Headers | None, context: Headers | None) -> None:
        emitted, emits = self._emitted, self._actor.kind.emits
        if emitted is None:
            raise _turn_is_over()
        if route not in emits and ANY not in emits:
            raise TypeError(f"{type(self._actor.cell).__name__} emits a {route}: add that to its `emits`")
        if len(emitted) >= MAX_EMISSIONS_A_TURN:
            raise ValueError(f"one turn may emit at most {MAX_EMISSIONS_A_TURN:,} messages")
        kept = self._letter.context
        if context:
            kept = checked_headers({**(kept or {}), **context})
        emitted.append((route, body, kept, checked_headers(hop) if hop else None))

    async def ask(self, path: str, handler: HandlerOf[CellT, MessageT, ReplyT], message: MessageT) -> ReplyT:
        """Ask another cell, and wait for its reply. A path with no leading `/` names a cell of this hive.

        The callee's turn stands even if this one fails or is cancelled, and a retry of this turn gets the
        recorded reply. Raises `Undeliverable` if the message becomes a dead letter, as in a cycle of asks.
        """
        wanted = handler_of(handler)
        emission = wanted.route_for(message), body_of(message), self._letter.context, None
        return cast("ReplyT", await self._ask(self._address(path), emission, wanted.reply))

    def tell(self, path: str, message: Message) -> None:
        """Send a message to one cell, such as `ctx.sender`, and not along the edges.

        Raises `Undeliverable` if there is no such cell, or it does not handle the message.
        """
        told, route = self._open().told, type(message).__name__
        if len(told) >= MAX_EMISSIONS_A_TURN:
            raise ValueError(f"one turn may tell at most {MAX_EMISSIONS_A_TURN:,} messages")
        emission = route, body_of(message), self._letter.context, None
        told.append((self._runtime.intake.find(self.path, self._address(path), route), emission))

    def tunables(self) -> dict[str, dict[str, Any]]:
        """Return the present values of the tunable params that this cell's edges lead to, by path."""
        actors = self._runtime.post.reach(self.path, TUNE)
        return {actor.path: tunables_of(actor.cell) for actor in actors if actor.cell and actor.cell.tunable}

    async def tune(self, path: str, update: Tune) -> dict[str, Any]:
        """Have another cell change its tunable params, and return them as they were. An edge must lead there.

        This is an ask, and no mutation. It raises `ColonyError`, having changed nothing, if the cell refuses.
        """
        path, emission = self._address(path), (TUNE, body_of(update), self._letter.context, None)
        reached = self._runtime.post.reach(self.path, TUNE, emission)
        if not any(actor.path == path and actor.cell and actor.cell.tunable for actor in reached):
            why = f"no edge carries a Tune from {self.path} to a running cell with tunable params at {path}"
            raise Undeliverable(Dead.NO_ROUTE.value, why)
        answer: Acknowledgement = await self._ask(path, emission, Acknowledgement)
        if answer.refusal:
            raise ColonyError(f"{path}: {answer.refusal}")
        return answer.before

    async def _ask(self, path: str, emission: Emission, reply: Any) -> Any:
        ask = self._runtime.intake.ask_in_turn(self._actor, self._letter, path, emission, self._open().asked)
        return decoder(reply)(await ask.wait())

    def _address(self, path: str) -> str:
        return paths.seen_from(self.path, path)

    async def propose(self, proposal: Proposal) -> Receipt:
        """Ask the door for a change. Raises `Undeliverable` unless the root document wired the cell to it."""
        emission = Proposal.__name__, body_of(proposal), self._letter.context, None
        return cast("Receipt", await self._ask(paths.DOOR, emission, Receipt))

    async def preview(self, manifest: str) -> Preview:
        """Learn what the door would do with a mutation or manifest in JSON, were a cell to propose it."""
        return await self._runtime.door.preview(manifest)

    def catalog(self) -> Catalog:
        """List the cell types and templates that a diff may name."""
        return self._runtime.door.catalog()

    async def graph(self) -> GraphView:
        """Return the colony's nodes and edges."""
        await self._runtime.journal.flush()
        return await self._runtime.ledger.graph()

    def schedule(
        self, message: Message, *, after: float | None = None, at: float | None = None, key: str | None = None
    ) -> None:
        """Send this cell a message in `after` seconds or at the time `at`, as a new trace.

        It survives restarts, and replaces the cell's timer with the same `key` if that has not fired.
        """
        if (after is None) == (at is None):
            raise TypeError("schedule takes either after= or at=")
        timer = Timer(float(self.now() + (after or 0) if at is None else at), *self._to_self(message))
        timers = self._open().timers
        if not math.isfinite(timer.due):
            raise ValueError(f"a timer needs a finite time, not {timer.due}")
        if len(timer.body) > MAX_TIMER_BYTES:
            raise ValueError(f"a scheduled message may take at most {MAX_TIMER_BYTES:,} bytes")
        if self._runtime.timers.count(self._actor.id) + len(timers) > MAX_TIMERS_A_CELL:
            raise ValueError(f"a cell may have at most {MAX_TIMERS_A_CELL:,} timers")
        timers[f"#{self._letter.id}.{len(timers)}" if key is None else _timer_key(key)] = timer

    def unschedule(self, key: str) -> None:
        """Cancel the timer with this key, if it has not fired."""
        self._open().timers[_timer_key(key)] = None

    def after_commit(self, message: Message) -> None:
        """Send this cell a message that it gets only once this turn is on disk.

        Its handler is the place for an effect on the outside world. It runs at least once, and always with
        the same `ctx.envelope.id`, which serves as the idempotency key.
        """
        self._open().after_commit.append(self._to_self(message))

    def table(self, table: Table[RowT]) -> Rows[RowT]:
        """Open one of this cell's tables. Large data belongs there: `state` is encoded on every turn."""
        runtime, cell = self._runtime, self._actor.id
        return Rows(
            table,
            lambda: ChainMap(self._open().rows, *runtime.journal.unwritten_rows(cell)),
            lambda span: read_rows(runtime.database, cell, span),
            lambda: self._open().rows,
        )

    def score(self, name: str, value: float) -> None:
        """Report a number about this turn, such as whether the answer was right. `stats` has their means."""
        scores = self._open().scores
        if (
            not (name.isidentifier() and len(name) <= 64 and math.isfinite(value))
            or len(scores) >= MAX_SCORES
        ):
            raise ValueError(f"a turn has up to {MAX_SCORES} scores, each an identifier and a finite number")
        scores[name] = float(value)

    async def stats(self, path: str, *, since: float = 0.0, until: float = math.inf) -> Stats:
        """Sum up a cell's work from the ledger, up to this moment."""
        await self._runtime.journal.flush()
        return await self._runtime.ledger.stats(self._address(path), since=since, until=until)

    async def resource(self, opener: Callable[[*Ts], AbstractAsyncContextManager[T]], *arguments: *Ts) -> T:
        """Enter `opener(*arguments)` at the first call, and keep it open for the cell's later turns.

        It is cancelled when one of those fails or is cancelled, when the cell stops or gets new params, and
        at shutdown.
        """
        self._open()
        return cast("T", await borrow(self._runtime.tasks, self._actor, opener, arguments))

    def model(self, spec: ModelSpec) -> Model:
        """Return the colony's model for `spec`. The first call loads it, or raises `ModelError`."""
        runtime, cell, letter = self._runtime, self._actor.id, self._letter.id
        return Model(
            RecordedBackend(
                spec, cell, letter, runtime.models, runtime.journal, runtime.clock, self._record_attempt
            )
        )

    async def _record_attempt(self) -> None:
        # Native code can kill the process. Were the attempt not on disk first, the same letter would kill it
        # at every boot.
        effects, actor, journal = self._open(), self._actor, self._runtime.journal
        if not effects.called_model:
            effects.called_model = True
            journal.edit().set("attempts", (actor.id,), (actor.unclean_exits + 1,))
        await journal.flush()

    def _to_self(self, message: Message) -> tuple[str, bytes]:
        route, body = type(message).__name__, body_of(message)
        if not self._actor.kind.handler_for(route):
            raise TypeError(
                f"{type(self._actor.cell).__name__} sends itself a {route} but has no handler for it"
            )
        return route, body

    def _open(self) -> Effects:
        if self._emitted is None:
            raise _turn_is_over()
        if self._effects is None:
            self._effects = Effects()
        return self._effects


HandlerOf: TypeAlias = (
    Callable[[CellT, MessageT], Awaitable[ReplyT]]
    | Callable[[CellT, MessageT, Context[Any]], Awaitable[ReplyT]]
)


def _timer_key(key: str) -> str:
    if len(key.encode()) > 1024:
        raise ValueError("a timer's key may take at most 1,024 bytes")
    return f"={key}"


def _turn_is_over() -> RuntimeError:
    return RuntimeError("this Context's turn is over; use it only until its handler returns")

"""`Context`: the `ctx` that a handler uses to emit, ask, run steps, set timers and open tables."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, TypeVarTuple, cast, overload

from msgspec import Struct

from colony import paths
from colony.cell import Cell
from colony.cellspec import handler_of
from colony.codec import encode
from colony.errors import ColonyError, Undeliverable
from colony.graph import ANY
from colony.ledger.records import DeadLetterCode, TimerRecord
from colony.ledger.rehearsal_views import RecordedTurn, Rehearsal
from colony.ledger.views import GraphView, Stats
from colony.llm import Model, ModelSpec
from colony.message_types import message_type
from colony.messages import MAX_MESSAGE_BYTES, Envelope, Headers, Message, State, Tune
from colony.receipts import Catalog, Preview, Proposal, Receipt
from colony.renames import all_names
from colony.runtime import replayed_time
from colony.runtime.ask_all import ask_all
from colony.runtime.delivery import missing_key
from colony.runtime.outgoing import Outgoing, checked_headers, outgoing, plain_outgoing
from colony.runtime.resources import Resources
from colony.runtime.run_ask import run_ask
from colony.runtime.run_model import RecordedModel
from colony.runtime.run_rehearsal import recorded, rehearse
from colony.runtime.run_step import run_step
from colony.runtime.run_wait import any_message, run_sleep, run_wait
from colony.runtime.step_state_check import StateCheck
from colony.runtime.steps import refuse_in_a_step
from colony.runtime.streams import MAX_PIECE_BYTES
from colony.runtime.timers import MAX_TIMERS_A_CELL, MAX_TIMERS_A_KEY, new_timer, timer_name
from colony.runtime.tune_permissions import check_models_first, tunable_cell, visible_tunables
from colony.runtime.tuning import TUNE, TuneReply
from colony.runtime.turn import Turn
from colony.tables import Rows, RowT, Table, TurnRows, turn_is_over
from colony.values import plain

StateT = TypeVar("StateT", bound=State | None)
CellT = TypeVar("CellT", bound=Cell)
MessageT = TypeVar("MessageT", bound=Message)
ReplyT = TypeVar("ReplyT")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
P = ParamSpec("P")

MAX_SCORES = 64


class Context(Struct, Generic[StateT], eq=False):
    """A handler's view of its turn.

    State, emissions, timers and rows take effect together when the handler returns, and not at all if it
    raises or is cancelled.
    """

    state: StateT
    _turn: Turn

    def __repr__(self) -> str:
        return f"<Context of {self.path}>"

    @property
    def path(self) -> str:
        """This cell's path."""
        return self._turn.instance.owner.path

    @property
    def key(self) -> str:
        """In a keyed cell, this turn's key.

        It is empty in other cells, and for messages to the whole cell.
        """
        return self._turn.message.key

    @property
    def sender(self) -> str | None:
        """The sending cell's path, or None for a sender outside the colony."""
        return self._turn.message.sender

    @property
    def envelope(self) -> Envelope:
        return self._turn.message.envelope()

    @property
    def attempt(self) -> int:
        """Which attempt at this message the turn is, from 1. One that was interrupted does not count."""
        so_far = self._turn.instance.mailbox.attempts.get(self._turn.message.id)
        return so_far.attempts + 1 if so_far else 1

    def now(self) -> float:
        """Return the colony's time, in seconds since the epoch. Unlike `time.time`, it can be virtual.

        When a turn is run again after a wait, the lines before that wait get the times that they got before.
        """
        return replayed_time.now(self._turn)

    def emit(self, message: Message, *, hop: Headers | None = None, context: Headers | None = None) -> None:
        """Send a message along this cell's edges. `context` adds to the headers kept along the trace."""
        turn = self._turn
        emitted = turn.emitted
        # The first emission of a declared type, with no headers, needs none of the other checks.
        if hop is None and context is None and emitted is not None and not emitted and turn.effects is None:
            try:
                kind = turn.instance.owner.spec.emitted[type(message)]
                encode = kind.encode
                if len(body := encode(message)) <= MAX_MESSAGE_BYTES:
                    emitted.append((kind.route, kind.id, body, turn.message.context, None))
                    return
            except Exception:
                pass  # The slow path raises the proper error.
        self._emit(outgoing(message), hop, context)

    def forward(self, *, hop: Headers | None = None, context: Headers | None = None) -> None:
        """Emit the message being handled, unchanged, whatever its type."""
        message = self._turn.message
        self._emit((message.route, message.type_id, message.body, None, None), hop, context)

    def plain(self) -> dict[str, Any]:
        """Return the fields of the message being handled as plain data. `envelope.hop` has its route."""
        return cast("dict[str, Any]", plain(self._turn.message.body))

    def emit_plain(
        self,
        route: str,
        fields: dict[str, Any],
        *,
        hop: Headers | None = None,
        context: Headers | None = None,
    ) -> None:
        """Emit a message of the type named `route` without having its class."""
        self._emit(plain_outgoing(route, fields), hop, context)

    def _emit(self, payload: Outgoing, hop: Headers | None, context: Headers | None) -> None:
        turn, (route, type_id, body, *_) = self._turn, payload
        emits, kept = turn.spec.emits, turn.message.context
        if turn.emitted is None:
            raise turn_is_over()
        if turn.effects is not None:
            self._refuse_in_a_step("emit")
        if (renamed := turn.spec.renamed.get(route)) and route != renamed.__name__:
            route, type_id = renamed.__name__, message_type(renamed).id
        if route not in emits and ANY not in emits:
            name = type(turn.instance.owner.cell).__name__
            raise TypeError(f"{name} emits a {route}: add that to its `emits`")
        if context:
            kept = checked_headers({**(kept or {}), **context})
        payload = route, type_id, body, kept, checked_headers(hop) if hop else None
        if turn.emitted:
            turn.count(payload)
        turn.emitted.append(payload)

    async def ask(
        self,
        path: str,
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        timeout: float | None = None,
    ) -> ReplyT:
        """Ask another cell, and wait for its reply. A path with no leading `/` names a cell of this hive.

        The callee's turn stays committed even if this one fails or is cancelled, and the next attempt gets
        the recorded reply to an equal ask. Raises `Undeliverable` if the message becomes a dead letter or the
        cell is dormant, and `TimeoutError` after `timeout` seconds. A timeout does not withdraw the message:
        the next attempt, or an equal ask in this one, waits for the same one.
        """
        wanted = handler_of(handler)
        payload = outgoing(message, self._turn.message.context, wanted.type_for(message))
        return cast("ReplyT", await run_ask(self._turn, self._address(path), payload, wanted.reply, timeout))

    async def ask_all(
        self,
        paths: Iterable[str],
        handler: HandlerOf[CellT, MessageT, ReplyT],
        message: MessageT,
        *,
        timeout: float,
    ) -> dict[str, ReplyT]:
        """Ask several cells at once, and return by path the replies that came within `timeout` seconds.

        A cell that fails is left out, as is one that is late. Later attempts get the same replies.
        """
        if isinstance(paths, str):
            raise TypeError(f"paths is the one str {paths!r:.80}; pass a list of them")
        wanted, given = handler_of(handler), list(dict.fromkeys(paths))
        payload = outgoing(message, self._turn.message.context, wanted.type_for(message))
        addresses = [self._address(path) for path in given]
        replies = await ask_all(self._turn, addresses, payload, type(message), wanted.reply, timeout)
        return {given[index]: reply for index, reply in replies.items()}

    async def wait_for(
        self,
        message: type[MessageT],
        *,
        timeout: float | None = None,
        where: Callable[[MessageT], object] = any_message,
    ) -> MessageT:
        """Return the oldest message of a type in the cell's `awaits` that `where` accepts.

        Raises `TimeoutError` if none has come `timeout` seconds after the first attempt got here. With no
        `where`, one that comes after that is not given to the turn of a message that was sent later still.

        The wait holds no worker and outlives restarts: the turn is cancelled, and is run again from the top
        when the wait ends. What it has emitted or told so far is sent once, when it begins to wait.
        """
        return cast("MessageT", await run_wait(self._turn, message, timeout, where))

    async def sleep(self, seconds: float) -> None:
        """Wait as `wait_for` does, until `seconds` after the first attempt got here."""
        await run_sleep(self._turn, seconds)

    def stream(self, piece: object) -> None:
        """Give text or another plain value to whoever reads this message's `Stream` now. It is not stored."""
        turn, services = self._turn, self._turn.services
        effects, number = turn.open(), turn.message.id
        try:
            size = len(data := encode(piece))
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"a piece of a stream is text or another plain value: {error}") from None
        if size > MAX_PIECE_BYTES:
            raise ValueError(f"a piece of a stream may take at most {MAX_PIECE_BYTES:,} bytes")
        if effects.pieces is None:
            # With an idempotency key, a reader may still attach later.
            if not turn.message.keeps_reply and number not in services.streams.by_message:
                return
            effects.pieces = turn.exit_stack().enter_context(services.streams.using(number))
            effects.pieces.begin_attempt(self.attempt)
        effects.pieces.add(plain(data), size)
        if ask := services.asks.open.get(number):
            ask.note_change()

    def forget(self) -> None:
        """Delete this key's state, rows and timers when the turn ends. Its next message starts afresh."""
        if not self.key:
            raise TypeError(f"forget() is for a key of a keyed cell, and this turn of {self.path} has none")
        self._refuse_in_a_step("forget its key")
        self._turn.open().forgets = True

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function that acts on the world, or whose result varies. A plain one runs in a thread.

        It runs once all that led to it is on disk, and its result is on disk before this returns. Later
        attempts at the message get that result, read by the function's return annotation, and do not call it.
        If it raises or is cancelled, the next attempt calls it again with the same `step_key()`. Reaching the
        same name with other arguments ends the turn as the dead letter `step_mismatch`.

        It is an error for the function to change state or rows, send or schedule, which a replay would skip.
        """
        with StateCheck(self._turn, name, lambda: self.state) as check:
            return await run_step(self._turn, name, function, args, kwargs, check)

    def _refuse_in_a_step(self, act: str) -> None:
        refuse_in_a_step(self._turn.message.id, act)

    def tell(self, path: str, message: Message) -> None:
        """Send a message to one cell, such as `ctx.sender`, and not along the edges.

        Raises `Undeliverable` if there is no such cell, or it does not handle the message.
        """
        self._refuse_in_a_step("tell")
        turn, payload = self._turn, outgoing(message, self._turn.message.context)
        turn.count(payload)
        to = turn.services.delivery.find(self.path, self._address(path), payload[0], payload[1])
        if to.keyed_by and payload[0] != TUNE and not to.key_in(payload[2]):
            raise Undeliverable(DeadLetterCode.MISSING_KEY.value, missing_key(to, payload[0]))
        turn.open().addressed.append((to, payload, False))

    def tunables(self) -> dict[str, dict[str, Any]]:
        """Return the present values of the tunable params that this cell's edges lead to, by path.

        A param that holds the value of a `${VAR}` is left out, unless that is short or a model's name.
        """
        services = self._turn.services
        reached = services.delivery.could_reach(self.path, TUNE, message_type(Tune).id)
        return {
            x.path: visible_tunables(services, x.id, x.cell) for x in reached if x.cell and x.cell.tunable
        }

    async def tune(self, path: str, update: Tune) -> dict[str, Any]:
        """Have another cell change its tunable params, and return them as they were. An edge must lead there.

        This is an ask, and no mutation. It raises `ColonyError`, having changed nothing, if the cell refuses.
        What `tunables` leaves out is not returned either.
        """
        path, payload = self._address(path), outgoing(update, self._turn.message.context, message_type(Tune))
        await check_models_first(self._turn, tunable_cell(self._turn, path, payload), payload)
        answer: TuneReply = await run_ask(self._turn, path, payload, TuneReply)
        if answer.refusal:
            raise ColonyError(f"{path}: {answer.refusal}")
        return answer.before

    async def recorded(self, path: str, *, since: float = 0.0, limit: int = 100) -> list[RecordedTurn]:
        """Return up to 1,000 of another cell's latest turns, oldest first.

        The caller must be a guarded cell with an edge to `path`. Only the newest part of the ledger is
        searched, so a cell that has long been idle may have none.
        """
        return await recorded(self._turn, self._address(path), since, limit)

    async def rehearse(self, path: str, message_id: int, values: Mapping[str, Any]) -> Rehearsal:
        """Run another cell's handler again on a recorded message, with `values` over its tunable params.

        The caller must be a guarded cell with an edge to `path`. The colony does not change, but model calls
        are real, and count as this cell's. Raises `CannotRehearse` if the turn cannot be run in this way,
        `ModelError` if a model is out of reach, and `ColonyError` if the values are refused. Cancelling it
        cancels the handler.
        """
        return await rehearse(self._turn, self._address(path), message_id, values, Context)

    def _address(self, path: str) -> str:
        return paths.seen_from(self.path, path)

    async def propose(self, proposal: Proposal) -> Receipt:
        """Ask the door for a change. Raises `Undeliverable` unless the root document wired the cell to it."""
        payload = outgoing(proposal, self._turn.message.context, message_type(Proposal))
        return cast("Receipt", await run_ask(self._turn, paths.DOOR, payload, Receipt))

    async def preview(self, manifest: str) -> Preview:
        """Return what the door would do if a cell proposed this mutation or manifest, given as JSON."""
        return await self._turn.services.door().preview(manifest)

    def catalog(self) -> Catalog:
        """List the cell types and templates that a diff may name."""
        return self._turn.services.door().catalog()

    async def graph(self) -> GraphView:
        """Return the colony's nodes and edges."""
        with self._turn.working():
            await self._turn.services.committer.flush()
            return await self._turn.services.ledger.graph()

    def schedule(
        self,
        message: Message,
        *,
        after: float | None = None,
        at: float | None = None,
        every: float | None = None,
        key: str | None = None,
    ) -> None:
        """Send this cell a message in `after` seconds or at the time `at`, as a new trace.

        It survives restarts, and replaces the cell's timer with the same `key` if that has not fired.

        With `every` it repeats until it is unscheduled, whatever becomes of each turn, and `key` defaults to
        the message's type name. Nothing is sent while the last one still waits. With `every` alone, a series
        that runs on that period already keeps its times, and a new one begins after one period.
        """
        turn, timers = self._turn, self._turn.services.timers.of(self._turn.instance.address)
        changed, payload = turn.open().timers, self._to_self(message)
        if key is None and every is None:
            name = f"#{turn.message.id}.{len(changed)}"
        else:
            name = timer_name(payload[0] if key is None else key)
        whose, most = ("key", MAX_TIMERS_A_KEY) if self.key else ("cell", MAX_TIMERS_A_CELL)
        if len(timers) + len(changed) > most:
            raise ValueError(f"a {whose} may have at most {most:,} timers")
        before = changed[name] if name in changed else timers.get(name)
        others = self._series_renamed(name)
        changed[name] = new_timer(
            payload, turn.services.clock(), after, at, every, before or next(iter(others.values()), None)
        )
        changed.update(dict.fromkeys(others))

    def unschedule(self, key: str) -> None:
        """Cancel the timer with this key, if it has not fired, or end the series."""
        self._refuse_in_a_step("unschedule")
        self._turn.open().timers.update(dict.fromkeys((name := timer_name(key), *self._series_renamed(name))))

    def _series_renamed(self, name: str) -> dict[str, TimerRecord]:
        """If a timer is named for a message type, return the series named for that type's other names."""
        turn = self._turn
        if (cls := turn.spec.renamed.get(name[1:])) is None:
            return {}
        timers, changed = turn.services.timers.of(turn.instance.address), turn.open().timers
        found = {x: changed.get(x, timers.get(x)) for x in map(timer_name, all_names(cls)) if x != name}
        return {key: x for key, x in found.items() if x and x.every and x.route in all_names(cls)}

    def after_commit(self, message: Message) -> None:
        """Send this cell a message that it gets only once this turn is on disk.

        Its handler is the place for an effect on the outside world. It runs at least once, and always with
        the same `ctx.envelope.id`, which serves as the idempotency key.
        """
        turn, payload = self._turn, self._to_self(message)
        turn.count(payload)
        turn.open().addressed.append((turn.instance.owner, payload, True))

    def table(self, table: Table[RowT]) -> Rows[RowT]:
        """Open one of this cell's tables. Large data belongs there: `state` is encoded on every turn."""
        turn = self._turn
        if turn.rows is None:
            if turn.emitted is None:
                raise turn_is_over()
            check = partial(refuse_in_a_step, turn.message.id, "change rows")
            turn.rows = TurnRows(
                turn.services.reader, turn.instance.address, check, read_only=turn.spec.overlaps
            )
        return Rows(table, turn.rows)

    def score(self, name: str, value: float, *, at: float | None = None) -> None:
        """Report a number about this turn, such as whether the answer was right. `stats` has their means.

        To score earlier work, `at` is when that work was done. The score counts for that time.
        """
        if at is not None and not math.isfinite(at):
            raise ValueError(f"a score's `at` is a time such as ctx.now() gives, not {at!r}")
        scores = self._turn.open().scores
        if (
            not (name.isidentifier() and len(name) <= 64 and math.isfinite(value))
            or len(scores) >= MAX_SCORES
        ):
            raise ValueError(f"a turn has up to {MAX_SCORES} scores, each an identifier and a finite number")
        scores[name, at] = float(value)

    async def stats(self, path: str, *, since: float = 0.0, until: float = math.inf) -> Stats:
        """Return statistics of a cell's turns from the ledger, up to this moment."""
        services = self._turn.services
        with self._turn.working():
            await services.committer.flush()
            until = min(until, math.nextafter(services.clock(), math.inf))  # The clock may have been ahead.
            return await services.ledger.stats(self._address(path), since=since, until=until)

    async def resource(self, opener: Callable[[*Ts], AbstractAsyncContextManager[T]], *arguments: *Ts) -> T:
        """Enter `opener(*arguments)` at the first call, and keep it open for the cell's later turns.

        It is cancelled when one of those fails or is cancelled, when the cell stops or gets new params, and
        at shutdown. Turns that run at once share it, and it stays open until those that use it have ended.
        """
        effects, cell = self._turn.open(), self._turn.instance.owner
        if effects.resources is None:
            effects.resources = cell.resources = cell.resources or Resources(
                self._turn.services.tasks, cell.path
            )
            effects.resources.enter()
            self._turn.exit_stack().callback(effects.resources.leave)
        with self._turn.working():
            return cast("T", await effects.resources.borrow(opener, arguments))

    def model(self, spec: ModelSpec) -> Model:
        """Return the colony's model for `spec`. The first call loads it, or raises `ModelError`.

        A later attempt at this message gets the recorded answer to an equal call.
        """
        return RecordedModel(self._turn, spec)

    def _to_self(self, message: Message) -> Outgoing:
        self._refuse_in_a_step("schedule or send a message")
        payload, owner = outgoing(message, self._turn.message.context), self._turn.instance.owner
        if not owner.spec.handler_for(payload[0], type(message)):
            raise TypeError(
                f"{type(owner.cell).__name__} sends itself a {payload[0]} but has no handler for it"
            )
        return payload


HandlerOf: TypeAlias = (
    Callable[[CellT, MessageT], Awaitable[ReplyT]]
    | Callable[[CellT, MessageT, Context[Any]], Awaitable[ReplyT]]
)

"""A dry run of a handler, with no effects, for `ctx.rehearse`.

The handler's `ctx` passes on only the names that are listed here, so a method that `Context` gains is refused
until someone lists it. Behind that is a real `Context` on a private `Turn`, which checks arguments as usual.
That turn is never committed, and of the runtime's services it has only some that read.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn, cast

import anyio
from msgspec.structs import replace

from colony.cell import Cell
from colony.cellspec import Handler
from colony.errors import CannotRehearse, ColonyClosed, LedgerError
from colony.forks import exit_if_forked
from colony.ledger.records import StoredMessage
from colony.llm.errors import ModelError
from colony.llm.model import Model
from colony.llm.request import Completion, CompletionRequest, OnText
from colony.llm.spec import Footprint, ModelSpec
from colony.messages import Message
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.handler_errors import describe, is_failure
from colony.runtime.mailbox import Mailbox
from colony.runtime.outgoing import Outgoing
from colony.runtime.run_model import SharedBackend
from colony.runtime.state import CellState
from colony.runtime.turn import Services, Turn, Worker

READS = frozenset({"state", "path", "key", "sender", "envelope", "attempt", "now", "plain"})
GATHERED = frozenset({"emit", "emit_plain", "forward", "score"})
DROPPED = frozenset({"table", "tell", "after_commit", "schedule", "unschedule", "stream", "forget"})
_PASSED_ON = READS | GATHERED | DROPPED

_MAX_FAILURE_CHARACTERS = 1000
_IDLE_SECONDS = 900

MakeContext = Callable[[Any, Turn], Any]
"""The class `Context`, whose module imports this one."""


class RehearsedTurn:
    def __init__(
        self, caller: Turn, live: LiveCell, cell: Cell, handler: Handler, message: StoredMessage
    ) -> None:
        """`cell` stands in for that of `live`."""
        self.caller = caller
        self.message = message
        self.path = live.path
        self.emitted: list[Outgoing] = []
        self.scores: dict[tuple[str, float | None], float] = {}
        self.failure: str | None = None
        self.seconds = 0.0
        self.model_seconds = 0.0
        self.prompt_tokens = 0
        self.output_tokens = 0
        self.new_models = set(cell.models()) - set(live.models())
        """The models that are needed only because of the rehearsal's values."""
        self._cell = cell
        self._handler = handler
        self._scope = anyio.CancelScope()
        self._loads = 0
        self._load_began = 0.0
        self._load_seconds = 0.0
        self._fatal: Exception | None = None
        """The error that `run` raises, even if the handler catches it."""
        self._state = _copy_of_state(caller.services, live, message.key)
        owner = LiveCell(live.id, live.path, keyed_by=live.keyed_by, cell=cell, spec=live.spec)
        owner.own = instance = Instance(owner, (live.id, message.key), Mailbox(), self._state)
        self.turn = Turn(
            cast("Services", _ReadOnlyServices(caller.services, self.refuse)),
            Worker(self._scope, math.inf, 0),
            instance,
            replace(message, keeps_reply=False),
            caller.services.loop_time(),
            [],
        )

    async def run(self, decoded: Message, make_context: MakeContext) -> None:
        """Afterwards there is a `failure`, or else what the handler emitted and scored."""
        turn, handler, loop_time = self.turn, self._handler, self.caller.services.loop_time
        ctx, emitted = make_context(self._state.value, turn), turn.emitted
        arguments = (decoded, _RehearsalContext(ctx, self)) if handler.takes_context else (decoded,)
        turn.began = loop_time()
        self._set_deadline()
        try:
            with self._scope:
                await handler.function(self._cell, *arguments)
                if self._state.value is not None:
                    self._state.keep(ctx.state)
        except BaseException as error:
            exit_if_forked(self.caller.services.process, error)
            if not is_failure(error):
                raise
            self._fatal = self._fatal or _outage_in(error)
            self.failure = describe(error)[:_MAX_FAILURE_CHARACTERS]
        finally:
            turn.close()
        if self._fatal:
            raise self._fatal
        self.seconds = max(loop_time() - turn.began - self._load_seconds, 0.0)
        if self._scope.cancelled_caught:
            self.failure = f"the handler ran for longer than its {turn.spec.supervision.timeout:g} seconds"
        if self.failure is None:
            self.emitted, self.scores = emitted or [], turn.effects.scores if turn.effects else {}

    def refuse(self, what: str) -> NoReturn:
        name = self._handler.function.__qualname__
        self.end(
            CannotRehearse(
                f"{self.path}: {name} uses {what}, which cannot be rehearsed; "
                "move that to another handler, or take @rehearsable off this one"
            )
        )

    def end(self, error: Exception) -> NoReturn:
        """Raise the error in the handler, and out of `run` even if the handler catches it."""
        self._fatal = self._fatal or error
        self._scope.cancel()
        raise error

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Exclude the time spent waiting for a model to load from the handler's time."""
        loop_time = self.caller.services.loop_time
        if not self._loads:
            self._load_began, self._scope.deadline = loop_time(), math.inf
        self._loads += 1
        try:
            yield
        finally:
            self._loads -= 1
            if not self._loads:
                self._load_seconds += loop_time() - self._load_began
                self._set_deadline()

    def _set_deadline(self) -> None:
        used = self.caller.services.loop_time() - self.turn.began - self._load_seconds
        self._scope.deadline = anyio.current_time() + self.turn.spec.supervision.timeout - used


def _copy_of_state(services: Services, live: LiveCell, key: str) -> CellState:
    loaded = live.loaded(key)
    state = CellState(
        loaded.state.stored if loaded and loaded.state else services.reader.state((live.id, key))
    )
    try:
        state.read_as(live.spec.state)
    except Exception as error:  # A `__post_init__` may raise anything.
        why = f"the stored state of the key {key!r:.80} cannot be read: {describe(error)}"
        raise CannotRehearse(f"{live.path}: {why}; rehearse a message of another key") from error
    return state


def _outage_in(error: BaseException) -> Exception | None:
    """Return the part of an error that is an outage, and not caused by the handler or its params."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_outage_in, error.exceptions)), None)
    if isinstance(error, ModelError | LedgerError | ColonyClosed) and not isinstance(error, ValueError):
        return error
    return None


class _RehearsalContext:
    """What the handler gets as `ctx`."""

    __slots__ = "__real", "__rehearsed"

    def __init__(self, real: Any, rehearsed: RehearsedTurn) -> None:
        self.__real = real
        self.__rehearsed = rehearsed

    def __getattr__(self, name: str) -> Any:
        if name == "_turn":
            self.__rehearsed.refuse("a Proxy, or the runtime behind ctx")
        if name not in _PASSED_ON and not name.startswith("__") and hasattr(type(self.__real), name):
            self.__rehearsed.refuse(f"ctx.{name}")
        return getattr(self.__real, name)

    def __repr__(self) -> str:
        return f"<Context of {self.__rehearsed.path} in a rehearsal>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For the libraries that check that they were given a `Context`."""
        return type(self.__real)

    @property
    def state(self) -> Any:
        return self.__real.state

    @state.setter
    def state(self, value: Any) -> None:
        self.__real.state = value

    def model(self, spec: ModelSpec) -> Model:
        return Model(_RehearsalBackend(self.__rehearsed, spec))


class _ReadOnlyServices:
    def __init__(self, real: Services, refuse: Callable[[str], NoReturn]) -> None:
        self._refuse = refuse
        self.clock = real.clock
        self.reader = SimpleNamespace(row=real.reader.row, rows=real.reader.rows)
        self.delivery = SimpleNamespace(find=real.delivery.find)
        self.timers = SimpleNamespace(of=lambda _: {})
        self.streams = SimpleNamespace(by_message={})

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(f"the runtime's {name}")


class _RehearsalBackend:
    def __init__(self, rehearsed: RehearsedTurn, spec: ModelSpec) -> None:
        if spec in rehearsed.new_models and spec.idle_seconds is None:
            spec = replace(spec, idle_seconds=_IDLE_SECONDS)  # Unload it when idle.
        self._rehearsed = rehearsed
        self._spec = spec
        self._shared = SharedBackend(rehearsed.caller, spec, rehearsed=True)

    async def footprint(self) -> Footprint:
        async with self._loaded():
            return await self._shared.footprint()

    async def complete(self, request: CompletionRequest, on_text: OnText | None = None) -> Completion:
        rehearsed, loop_time = self._rehearsed, self._rehearsed.caller.services.loop_time
        async with self._loaded():
            began = loop_time()
            # With no name, its lane is the first to be given to another call, and is never saved.
            done = await self._shared.complete(replace(request, lane=None, priority="background"), on_text)
            rehearsed.model_seconds += loop_time() - began
        rehearsed.prompt_tokens += done.usage.prompt_tokens
        rehearsed.output_tokens += done.usage.output_tokens
        return done

    @asynccontextmanager
    async def _loaded(self) -> AsyncIterator[None]:
        rehearsed = self._rehearsed
        rehearsed.turn.open()  # Raises if the handler has returned.
        try:
            async with AsyncExitStack() as stack:
                with rehearsed.loading():
                    await stack.enter_async_context(rehearsed.caller.services.models.borrow(self._spec))
                yield
        except ModelError as error:
            if _outage_in(error):  # Otherwise a handler's fallback would look like an effect of the values.
                rehearsed.end(error)
            raise

"""Catches a step's function that changes `ctx.state`, which a replay would not do again."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, Self, TypeVar, cast

import anyio

from colony.ledger.records import DeadLetterCode
from colony.runtime.turn import Turn
from colony.values import codec_of

T = TypeVar("T")

_MAX_WATCHED_BYTES = 64 << 10
"""A larger state costs too much to compare at each of a function's awaits."""


class StateCheck:
    """Compares the state around each stretch of a function's code, during which no other task can run.

    A step that runs alone is also checked as a whole, by `with`, which covers its thread and its own tasks.
    """

    __slots__ = "_at_start", "_calls_begun", "_changed", "_is_on", "_state", "_step", "_turn"

    def __init__(self, turn: Turn, step: str, state: Callable[[], object]) -> None:
        self._turn, self._step, self._state = turn, step, state
        effects = turn.open()
        self._is_on = state() is not None
        self._changed = False
        self._calls_begun: int | None = None
        if self._is_on and not (effects.working or effects.waits):
            self._calls_begun, self._at_start = turn.caught_failures().calls_begun, _encoded(state())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and (self._changed or self._changed_as_a_whole()):
            why = f"ctx.state changed while the step {self._step!r} ran, and a replay would skip that"
            advice = "return the value from its function, and change the state in the handler"
            raise self._turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, f"{why}; {advice}")

    def _changed_as_a_whole(self) -> bool:
        """False if another call or the handler's own task may have made the change."""
        return (
            self._calls_begun is not None
            and self._turn.emitted is not None
            and _encoded(self._state()) != self._at_start
            and self._turn.caught_failures().calls_begun == self._calls_begun + 1
            and anyio.get_current_task().id == self._turn.worker.task
        )

    def call(self, function: Callable[..., T], *args: Any) -> T:
        before = _encoded(self._state()) if self._is_on else None
        if before is None or len(before) > _MAX_WATCHED_BYTES:
            self._is_on = False
            return function(*args)
        try:
            return function(*args)
        finally:
            self._changed |= _encoded(self._state()) != before

    def watched(self, result: Awaitable[T]) -> Awaitable[T]:
        return self._drive(result) if self._is_on and isinstance(result, Coroutine) else result

    @types.coroutine
    def _drive(self, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Do what `await` does, with each resumption inside `call`."""
        resume: Callable[[Any], Any] = coroutine.send
        value: Any = None
        while True:
            try:
                request = self.call(resume, value)
            except StopIteration as stop:
                return cast("T", stop.value)
            try:
                resume, value = coroutine.send, (yield request)
            except GeneratorExit:
                coroutine.close()
                raise
            except BaseException as error:
                resume, value = coroutine.throw, error


def _encoded(state: object) -> bytes | None:
    try:
        return codec_of(type(state)).encode(state)
    except Exception:  # Only at the end of the turn must it be storable.
        return None

"""Catches a step's function that changes `ctx.state`, which a replay would not do again."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import anyio

from colony.ledger.records import DeadLetterCode
from colony.runtime.turn import Turn
from colony.values import codec_of

T = TypeVar("T")

_MAX_WATCHED_BYTES = 64 << 10
"""A larger state costs too much to compare at each of a function's awaits."""


class StateCheck:
    """Compares the state around each stretch of a function's code, during which no other task can run."""

    def __init__(self, state: Callable[[], object]) -> None:
        self._state = state
        self._is_on = state() is not None
        self.changed = False

    def call(self, function: Callable[..., T], *args: Any) -> T:
        before = _encoded(self._state()) if self._is_on else None
        if before is None or len(before) > _MAX_WATCHED_BYTES:
            self._is_on = False
            return function(*args)
        try:
            return function(*args)
        finally:
            self.changed |= _encoded(self._state()) != before

    async def wait(self, result: Awaitable[T]) -> T:
        return await (self._drive(result) if self._is_on and isinstance(result, Coroutine) else result)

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


@contextmanager
def state_unchanged(turn: Turn, step: str, state: Callable[[], object]) -> Iterator[StateCheck]:
    """A step that runs alone is also checked as a whole, which covers its thread and its own tasks."""
    effects, check = turn.open(), StateCheck(state)
    if state() is None or effects.working or effects.waits or anyio.get_current_task().id != turn.worker.task:
        yield check
    else:
        caught_failures = turn.caught_failures()
        before, calls = _encoded(state()), caught_failures.calls_begun
        yield check
        check.changed |= caught_failures.calls_begun == calls + 1 and _encoded(state()) != before
    if check.changed:
        why = f"ctx.state changed while the step {step!r} ran, and a replay would skip that"
        advice = "return the value from its function, and change the state in the handler"
        raise turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, f"{why}; {advice}")


def _encoded(state: object) -> bytes | None:
    try:
        return codec_of(type(state)).encode(state)
    except Exception:  # Only at the end of the turn must it be storable.
        return None

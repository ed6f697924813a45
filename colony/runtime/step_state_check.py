"""Catches a step's function that changes `ctx.state`, which a replay would not do again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from colony.ledger.records import DeadLetterCode
from colony.runtime.turn import Turn
from colony.values import codec_of


@contextmanager
def state_unchanged(turn: Turn, step: str, state: Callable[[], object]) -> Iterator[None]:
    """The handler's other tasks may change the state too, so a step beside other calls is not checked."""
    effects = turn.open()
    if state() is None or effects.working or effects.waits or anyio.get_current_task().id != turn.worker.task:
        yield
        return
    caught_failures = turn.caught_failures()
    before, calls = _encoded(state()), caught_failures.calls_begun
    yield
    if caught_failures.calls_begun == calls + 1 and _encoded(state()) != before:
        why = f"ctx.state changed while the step {step!r} ran, and a replay would skip that"
        advice = "return the value from its function, and change the state in the handler"
        raise turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, f"{why}; {advice}")


def _encoded(state: object) -> bytes | None:
    try:
        return codec_of(type(state)).encode(state)
    except Exception:  # Only at the end of the turn must it be storable.
        return None

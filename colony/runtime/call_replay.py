"""The wrapper around every step, ask, wait and model call, which records and replays caught failures."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

import anyio
import anyio.lowlevel

from colony.ledger.records import StepKind
from colony.runtime.caught_failures import CallKey
from colony.runtime.turn import Turn

T = TypeVar("T")


async def make_call(turn: Turn, call: CallKey, make: Callable[[], Awaitable[T]]) -> T:
    if turn.is_in_a_step:  # The step is replayed as a whole.
        return await make()
    caught_failures = turn.caught_failures()
    if caught_failures.has_unrecorded and call[0] != StepKind.MODEL:
        await anyio.lowlevel.checkpoint_if_cancelled()
        caught_failures.record(except_for=call)
    ordinal, earlier = caught_failures.begin(call)
    if earlier and earlier.error:
        raise earlier.error
    if earlier:  # It was cancelled in the earlier attempt, and the same cause will cancel it again.
        with turn.working(), turn.waiting_for_a_reply() if turn.has_deadline else nullcontext():
            await anyio.sleep_forever()
    try:
        result = await make()
    except BaseException as error:
        if isinstance(error, Exception):
            caught_failures.note(call, ordinal, error)
        elif isinstance(error, anyio.get_cancelled_exc_class()) and not turn.worker.cancelled:
            caught_failures.note(call, ordinal, None)
        raise
    caught_failures.note_success(call)
    return result

"""What every step, ask, wait and model call goes through, so that a later attempt takes the same way."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TypeVar

import anyio
import anyio.lowlevel

from colony.ledger.records import StepKind
from colony.runtime.setbacks import Call
from colony.runtime.turn import Turn

T = TypeVar("T")


async def make_call(turn: Turn, call: Call, make: Callable[[], Awaitable[T]]) -> T:
    if turn.is_in_a_step:  # The step is replayed as a whole.
        return await make()
    setbacks = turn.setbacks()
    if setbacks.has_unrecorded and call[0] != StepKind.MODEL:
        await anyio.lowlevel.checkpoint_if_cancelled()
        setbacks.record(but_for=call)
    ordinal, earlier = setbacks.begin(call)
    if earlier and earlier.error:
        raise earlier.error
    if earlier:  # Whatever cancelled it then will do so again.
        with turn.working(), turn.waiting_for_a_reply() if turn.has_deadline else nullcontext():
            await anyio.sleep_forever()
    try:
        result = await make()
    except BaseException as error:
        if isinstance(error, Exception):
            setbacks.note(call, ordinal, error)
        elif isinstance(error, anyio.get_cancelled_exc_class()) and not turn.worker.cancelled:
            setbacks.note(call, ordinal, None)
        raise
    setbacks.note_success(call)
    return result

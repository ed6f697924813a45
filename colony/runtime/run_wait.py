"""`ctx.wait_for` and `ctx.sleep`: durable waits that do not occupy a worker."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from colony.codec import encode
from colony.errors import WaitTimedOut
from colony.ledger.approval_questions import AWAITS_PERSON, CallQuestion, WaitInput, decode_wait
from colony.ledger.records import DeadLetterCode, StepKind, StepRecord, StepStatus, StoredMessage
from colony.messages import Message
from colony.renames import all_names
from colony.retry import backoff
from colony.runtime.call_replay import make_call
from colony.runtime.handler_errors import describe
from colony.runtime.steps import refuse_in_a_step
from colony.runtime.turn import Turn
from colony.values import codec_of

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 1.0
"""The seconds between checks of whether a turn's other tasks are waiting too."""


@dataclass(frozen=True)
class AnswerTo:
    """A `where` filter for a person's answer. The wait records the question, for the operator to see."""

    accepts: Callable[[Any], object]
    question: Callable[[str | None], CallQuestion]
    """Takes the cell's key field, as it is named in an encoded message."""

    def __call__(self, message: object) -> object:
        return self.accepts(message)


def any_message(_: object) -> bool:
    """The default `where`. It cannot tell a late answer from an early one, so the runtime must."""
    return True


async def run_sleep(turn: Turn, seconds: float) -> None:
    await _run(turn, ["sleep"], _checked("seconds", seconds), lambda _: True, lambda _: None)


async def run_wait(
    turn: Turn, cls: type[Message], timeout: float | None, where: Callable[[Any], object]
) -> Any:
    owner, route = turn.instance.owner, getattr(cls, "__name__", "")
    if turn.spec.awaits.get(route) is not cls:
        raise TypeError(
            f"{type(owner.cell).__name__} waits for a {route or cls!r:.80}: add that to its `awaits`"
        )
    services, address, decode = turn.services, turn.instance.address, codec_of(cls).decode
    is_replayed = True

    def first_match(deadline: float) -> StoredMessage | None:
        nonlocal is_replayed
        is_replayed = False
        if where is any_message:
            services.waits.dead_letter_late(turn.instance, all_names(cls), turn.message.id)
        for message in services.reader.awaited(address, all_names(cls)):
            try:
                decoded = decode(message.body)
            except Exception as error:  # A message's own `__post_init__` may raise anything.
                services.waits.take(address, message)
                detail = f"{owner.path} cannot read this {route}: {describe(error)}"
                services.delivery.dead_letter(message, DeadLetterCode.UNDECODABLE, detail)
                continue
            if message.at <= deadline and where(decoded):
                return message
        return None

    seconds = math.inf if timeout is None else _checked("timeout", timeout)
    question = where.question(owner.keyed_by) if isinstance(where, AnswerTo) else None
    body = await _run(turn, all_names(cls), seconds, lambda x: bool(where(decode(x))), first_match, question)
    if body is None:
        if where is any_message and seconds and not is_replayed:  # With no time it only polls.
            services.waits.note_timeout(address, route, turn.message.id)
        raise WaitTimedOut(f"no {route} came within {seconds:g} s")
    return decode(body)


def _checked(name: str, seconds: float) -> float:
    if not (isinstance(seconds, int | float) and not math.isnan(seconds)):
        raise ValueError(f"{name} is a number of seconds, not {seconds!r:.80}")
    return max(float(seconds), 0.0)  # A time in the past means no wait.


async def _run(
    turn: Turn,
    names: Sequence[str],
    seconds: float,
    accepts: Callable[[bytes], bool],
    find_message: Callable[[float], StoredMessage | None],
    question: CallQuestion | None = None,
) -> bytes | None:
    """Return the body of the message that came, or None if the time ran out."""
    refuse_in_a_step(turn.message.id, "wait")
    log, effects = turn.steps(), turn.open()
    if log.is_before_a_wait:
        effects.sent_before_waits = turn.sent
    if turn.caught_failures().has_unrecorded:
        await anyio.lowlevel.checkpoint_if_cancelled()
        turn.caught_failures().record()
    step = claim_wait(turn, names, seconds, accepts)
    # An earlier attempt took another branch, and asked a person.
    if step.awaits is not None and not question:
        log.save(step := replace(step, awaits=None))
    wait = partial(_ask, question) if question and step.status != StepStatus.DONE else _wait
    return await make_call(
        turn, (StepKind.WAIT, names[0], step.number), partial(wait, turn, step, find_message)
    )


async def _ask(
    question: CallQuestion,
    turn: Turn,
    step: StepRecord,
    find_message: Callable[[float], StoredMessage | None],
) -> bytes | None:
    log, wait = turn.steps(), encode(replace(_input_of(step), question=question))
    if (asking := replace(step, input=wait, awaits=AWAITS_PERSON)) != step:
        log.save(asking)
    try:
        return await _wait(turn, asking, find_message)
    except BaseException:
        if not turn.worker.cancelled:  # The handler goes on without an answer.
            log.save(replace(asking, awaits=None))
        raise


async def _wait(
    turn: Turn, step: StepRecord, find_message: Callable[[float], StoredMessage | None]
) -> bytes | None:
    log, services = turn.steps(), turn.services
    with turn.working():  # The turn's other tasks claim their records before this one goes on.
        await anyio.lowlevel.checkpoint()
    await anyio.lowlevel.checkpoint_if_cancelled()
    if step.status == StepStatus.DONE:
        return step.result
    deadline = deadline_of(step)
    with waiting(turn, deadline, step.name) as pause:
        while not (message := find_message(deadline)) and services.clock() < deadline:
            await pause.until_woken()
    if message:
        services.waits.take(turn.instance.address, message)
        handled = message.id, message.trace, turn.instance.owner.id, services.clock(), 0.0, True
        services.committer.edit().turns.append(handled)
    log.save(replace(step, status=StepStatus.DONE, result=message.body if message else None, awaits=None))
    return message.body if message else None


def claim_wait(
    turn: Turn, names: Sequence[str], seconds: float, accepts: Callable[[bytes], bool]
) -> StepRecord:
    """Return the record of a wait, which has its deadline from the first attempt that came to it.

    Its length may differ between attempts, as when it is the time left until a date. `names` are the
    present one, and then those under which an older version may have recorded it.
    """
    log, now, name = turn.steps(), turn.services.clock(), names[0]
    recorded = (x for each in names for x in log.candidates(StepKind.WAIT, each))
    fitting = [x for x in recorded if x.result is None or accepts(x.result)]
    best = min(fitting, key=lambda x: (_input_of(x).seconds != seconds, x.number), default=None)
    if step := log.claim(StepKind.WAIT, best.name if best else name, lambda x: x is best):
        deadline, seconds = (wait := _input_of(step)).deadline, wait.seconds
        if step.status == StepStatus.DONE or deadline <= now + seconds:  # Otherwise the clock was set back.
            return step
    step = replace(step or log.new(StepKind.WAIT, name, None), input=encode((now + seconds, seconds)))
    log.save(step)
    return step


def deadline_of(step: StepRecord) -> float:
    return _input_of(step).deadline


def _input_of(step: StepRecord) -> WaitInput:
    wait: WaitInput = decode_wait(step.input or b"")
    return wait


class WaitPoller:
    def __init__(self, turn: Turn, deadline: float) -> None:
        self._turn = turn
        self._deadline = deadline
        self._polls = 0
        self._claimed = turn.steps().claimed

    async def until_woken(self) -> None:
        """Return when the caller should check again, or suspend the turn, which cancels it."""
        turn, listeners = self._turn, self._turn.services.waits.listeners
        address, woken = turn.instance.address, anyio.Event()
        left = max(self._deadline - turn.services.clock(), _FIRST_POLL_SECONDS)
        self._polls += 1
        listeners.setdefault(address, set()).add(woken)
        try:
            with anyio.move_on_after(
                min(left, backoff(self._polls, _FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS))
            ):
                await woken.wait()
        finally:
            listeners[address].remove(woken)
            if not listeners[address]:
                del listeners[address]
        await anyio.lowlevel.checkpoint_if_cancelled()  # Another task may have won a race in the same moment.
        # A task between two calls looks idle, so suspend only if no call has begun since the last check.
        was_idle, self._claimed = self._claimed == turn.steps().claimed, turn.steps().claimed
        if was_idle and not woken.is_set() and turn.services.clock() < self._deadline:
            turn.suspend_if_idle()


@contextmanager
def waiting(turn: Turn, deadline: float, waits_for: str) -> Iterator[WaitPoller]:
    waits, pause = turn.open().waits, WaitPoller(turn, deadline)
    with ExitStack() as stack:
        waits.append((deadline, waits_for))
        stack.callback(waits.remove, (deadline, waits_for))
        if turn.has_deadline:  # The deadline would restart at each attempt, so keep the turn running.
            stack.enter_context(turn.working())
            stack.enter_context(turn.waiting_for_a_reply())
        yield pause

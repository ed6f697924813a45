"""`ctx.ask`: a cell's ask, which is recorded so that the next attempt at its turn does not ask twice."""

import math
from functools import partial
from typing import Any

from msgspec.structs import replace

from colony.codec import encode
from colony.errors import Undeliverable
from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import DeadLetterCode, StepKind, StepRecord, StepStatus
from colony.message_types import known_classes
from colony.renames import old_names
from colony.runtime.asks import Ask, ask_cycle, final_failure, reply_within, vertex
from colony.runtime.call_replay import make_call
from colony.runtime.delivery import key_for
from colony.runtime.directory import LiveCell
from colony.runtime.outgoing import Outgoing
from colony.runtime.run_wait import waiting
from colony.runtime.steps import StepLog
from colony.runtime.turn import Turn
from colony.runtime.waits import A_REPLY
from colony.values import codec_of, fingerprint


async def run_ask(turn: Turn, path: str, payload: Outgoing, reply: Any, seconds: float | None = None) -> Any:
    run = partial(_run, turn, path, payload, reply, seconds)
    return await make_call(turn, (StepKind.ASK, payload[0], (path, payload[2])), run)


async def _run(turn: Turn, path: str, payload: Outgoing, reply: Any, seconds: float | None) -> Any:
    log, services = turn.steps(), turn.services
    callee = services.directory.at(path)
    step = _claim(turn, log, path, callee, payload)
    if step and step.status == StepStatus.DONE:
        return codec_of(reply).decode(step.result or b"")
    try:
        with reply_within(seconds, path), turn.waiting_for_a_reply():
            data = await _reply(turn, log, step, path, payload)
    finally:
        if services.crash_guard.one_at_a_time and not turn.worker.cancelled:
            await services.committer.flush()
    return codec_of(reply).decode(data)


def _claim(
    turn: Turn, log: StepLog, path: str, callee: LiveCell | None, payload: Outgoing
) -> StepRecord | None:
    def is_equal(recorded: StepRecord) -> bool:
        return _is_same(recorded, path, callee, payload) is True

    name, former = payload[0], old_names(known_classes[payload[1]])
    if former:
        # The order is the one that `claim` keeps within a name.
        firsts = (next(filter(is_equal, log.candidates(StepKind.ASK, x)), None) for x in (*former, name))
        if found := [(x.status != StepStatus.DONE, x.number, x.name) for x in firsts if x]:
            name = min(found)[2]
    if step := log.claim(StepKind.ASK, name, is_equal):
        return step
    for name in (*former, payload[0]):
        if any(_is_same(x, path, callee, payload) is None for x in log.unclaimed(StepKind.ASK, name)):
            why = (
                f"an earlier attempt asked {path} a {name} that its class no longer reads, and may be this "
                f"one; give new fields a default, or retry with --forget {name} to ask again"
            )
            raise turn.end_as_dead_letter(DeadLetterCode.STEP_MISMATCH, why)
        if log.is_before_a_wait and any(_is_to(x, path, callee) for x in log.unclaimed(StepKind.ASK, name)):
            why = (
                f"before a wait, an earlier attempt asked {path} another {name}, which may have acted; "
                f"get what varies from a step, or retry with --forget {name} to ask again"
            )
            raise turn.end_as_dead_letter(DeadLetterCode.STEP_MISMATCH, why)
    return None


def _is_to(step: StepRecord, path: str, callee: LiveCell | None) -> bool:
    return (callee is not None and step.callee == callee.id) or (
        step.input is not None and decode_stored_message(step.input, None).target == path
    )


async def _reply(turn: Turn, log: StepLog, step: StepRecord | None, path: str, payload: Outgoing) -> bytes:
    services, asks = turn.services, turn.services.asks
    try:
        if (callee := services.directory.at(path)) and callee.cell is None:
            with turn.working():
                await asks.require_running(callee)
            step = step and (log.current(step) or step)
        if step and step.status == StepStatus.DONE:
            return step.result or b""
        if step and (error := final_failure(step)):
            raise error
        ask = asks.open.get(step.awaits or 0) if step else None
        if ask is None:
            ask = _send(turn, log, step, path, payload)
        elif asks.is_cycle(vertex(ask.callee, ask.key, ask.message), turn.vertex):
            raise ask_cycle(turn.instance.owner.path, path)
        elif ask.step and ask.step.node != turn.instance.owner.id:  # The cell that asked has been replaced.
            ask.step = replace(ask.step, node=turn.instance.owner.id)
            log.save(ask.step)
        step = ask.step
        await _end_of(turn, ask)
        if ask.error:
            raise ask.error
        data: bytes = ask.reply
        return data
    except BaseException:  # A timeout too: a loop that asks again must wait for the same message.
        if step:
            log.release(step)
        raise


async def _end_of(turn: Turn, ask: Ask) -> None:
    """Wait for an ask to end. If the callee is suspended or behind a suspended turn, suspend too."""
    services, may_wait = turn.services, not (turn.has_deadline or turn.is_in_a_step)
    while not ask.done:
        with services.asks.waiting(ask, turn.vertex), turn.working():
            while not ask.done and not (may_wait and _callee_waits(turn, ask)):
                await ask.changed()
        with waiting(turn, math.inf, A_REPLY + ask.callee.path) as pause:
            while not ask.done and _callee_waits(turn, ask):
                await pause.until_woken()


def _callee_waits(turn: Turn, ask: Ask) -> bool:
    instance = ask.callee.loaded(ask.key)
    if instance and not instance.mailbox.attempts:  # The usual case, which needs no disk read.
        return False
    waits, address = turn.services.waits, (ask.callee.id, ask.key)
    return bool(waits.holding(address)) or waits.of(address, ask.message) is not None


def _send(turn: Turn, log: StepLog, failed: StepRecord | None, path: str, payload: Outgoing) -> Ask:
    """Send an ask. If it is refused, the returned ask has already failed.

    An ask that failed before is sent again as the same envelope, so the callee finds its recorded steps. An
    outage then leaves one dead letter. With one for each attempt, retrying all would run the ask many times.
    """
    delivery, asks, caller = turn.services.delivery, turn.services.asks, turn.instance.owner
    to: LiveCell | None = None
    try:
        to = delivery.find(caller.path, path, payload[0], payload[1])
    except Undeliverable as error:
        refusal: Undeliverable | None = error
    is_again = bool(failed and failed.input)
    if failed and failed.input:
        cell, key = (to.id, key_for(to, payload[0], payload[2])) if to else (0, "")
        message = replace(
            decode_stored_message(failed.input, None),
            ttl=turn.message.ttl - 1,
            target=path,
            cell=cell,
            key=key,
        )
    else:
        message = delivery.create(turn.message, caller.path, to or path, payload)
        turn.open().asks_sent += 1
    step = replace(
        failed or log.new(StepKind.ASK, payload[0], None),
        node=caller.id,
        input=encode(message),
        status=StepStatus.STARTED,
        callee=message.cell,
        awaits=message.id,
    )
    if to:
        refusal = asks.why_refused(message, to, turn.vertex)
    ask = asks.begin(Ask(message.id, to or caller, message.key, step))
    if refusal:
        if is_again:
            turn.services.committer.edit().remove_dead_letter(message.id)
        delivery.dead_letter(message, DeadLetterCode(refusal.code), refusal.detail)
        asks.fail(message.id, refusal)
    elif to:
        (delivery.redeliver if is_again else delivery.deliver)(message, to)
    return ask


def _is_same(step: StepRecord, path: str, callee: LiveCell | None, payload: Outgoing) -> bool | None:
    """Whether a recorded ask equals this one, or None if unknown.

    The callee may have moved, and the message's class may have gained a field.
    """
    if not _is_to(step, path, callee) or step.input is None:
        return _is_to(step, path, callee)
    recorded, (_, type_id, body, *_) = decode_stored_message(step.input, None), payload
    if recorded.body == body:
        return True
    decode = codec_of(known_classes[type_id]).decode
    try:
        return fingerprint(decode(recorded.body)) == fingerprint(decode(body))
    except (TypeError, ValueError):
        return None

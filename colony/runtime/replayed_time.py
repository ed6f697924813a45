"""Recording and replaying `ctx.now`. Up to a turn's last wait, a later attempt sees the same times."""

from msgspec.structs import replace

from colony.codec import decoder, encode
from colony.ledger.records import StepKind, StepStatus
from colony.runtime.steps import StepLog
from colony.runtime.turn import Turn

MAX_TIMES = 10_000

_decode = decoder(list[float])


def now(turn: Turn) -> float:
    time = turn.services.clock()
    if turn.emitted is None or turn.is_in_a_step:
        return time
    if turn.times is None:
        turn.times = []
    if len(turn.times) < MAX_TIMES:
        # Only a message with attempts on record can have waited.
        if turn.message.id in turn.instance.mailbox.attempts and not (turn.effects and turn.effects.fatal):
            time = _recorded(turn.steps(), len(turn.times)) or time
        turn.times.append(time)
    return time


def _recorded(log: StepLog, index: int) -> float | None:
    for step in log.candidates(StepKind.TIMES, "") if log.is_before_a_wait else ():
        return next(iter(_decode(step.result or b"")[index : index + 1]), None)
    return None


def record_times(log: StepLog, times: list[float]) -> None:
    step = next(iter(log.candidates(StepKind.TIMES, "")), None) or log.new(StepKind.TIMES, "", None)
    log.save(replace(step, status=StepStatus.DONE, result=encode(times)))

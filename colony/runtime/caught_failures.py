"""Recording and replaying calls that failed or were cancelled, where the handler then continued.

A failure that ends an attempt is never replayed: the next attempt makes the call again. But a handler may
catch a failure and use a fallback, or cancel the loser of a race. If that call then succeeded in the next
attempt, both branches would take effect: a customer could be charged twice. So a caught failure is recorded,
as a step of the kind `SETBACK`, once the handler begins another step, ask or wait. Later attempts get the
same failure. The record is deleted if the failure ends the attempt after all, unless the handler may have
undone earlier work in between.
"""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from colony.ledger.large_bodies import decode_stored_message
from colony.ledger.records import StepKind, StepRecord, StepStatus
from colony.retry import Retry
from colony.runtime.steps import StepLog
from colony.runtime.stored_errors import rebuilt_error, stored_error
from colony.values import fingerprint

CallKey = tuple[str, str, object]
"""Its kind, its name, and a hashable value that is the same for an equal request: an ask's path and body."""


@dataclass(eq=False, slots=True)
class CaughtFailure:
    call: CallKey
    ordinal: int
    """Which of the attempt's equal calls it was."""
    error: BaseException | None
    """None if it was cancelled."""
    done_before: int
    """How many steps and asks the attempt had finished by then."""
    record: StepRecord | None = None
    is_new: bool = True


class CaughtFailures:
    def __init__(self, log: StepLog) -> None:
        self._log = log
        self._calls: Counter[CallKey] = Counter()
        self.calls_begun = 0
        self._done = 0
        self._seen: list[CaughtFailure] = []
        self._unrecorded: list[CaughtFailure] = []

    def begin(self, call: CallKey) -> tuple[int, CaughtFailure | None]:
        """Return the call's ordinal, and the failure that an earlier attempt caught there, if any."""
        self.calls_begun += 1
        self._calls[call] = ordinal = self._calls[call] + 1
        if not self._log.candidates(StepKind.SETBACK, call[1]):
            return ordinal, None
        request = fingerprint((*call, ordinal))
        if not (record := self._log.claim(StepKind.SETBACK, call[1], lambda x: x.input == request)):
            return ordinal, None
        self._log.skip(call[0], call[1], lambda step: _is_record_of(step, call))
        error = rebuilt_error(record.result) if record.result else None
        self._seen.append(caught := CaughtFailure(call, ordinal, error, self._done, record, is_new=False))
        return ordinal, caught

    def note(self, call: CallKey, ordinal: int, error: BaseException | None) -> None:
        self._seen.append(caught := CaughtFailure(call, ordinal, error, self._done))
        self._unrecorded.append(caught)

    def note_success(self, call: CallKey) -> None:
        """A call that was simply retried until it succeeded is replayed as if it had succeeded at once."""
        self._done += call[0] in (StepKind.STEP, StepKind.ASK)
        tries = [x for x in self._unrecorded if x.call == call]
        if tries and tries[0].ordinal + len(tries) == self._calls[call]:
            self._calls[call] -= len(tries)
            self._unrecorded = [x for x in self._unrecorded if x.call != call]
            self._seen = [x for x in self._seen if x not in tries]

    @property
    def has_unrecorded(self) -> bool:
        return bool(self._unrecorded)

    def record(self, except_for: CallKey | None = None) -> None:
        """Record the caught failures, since the handler continues. Repeating the same call does not count."""
        if all(x.call == except_for for x in self._unrecorded):
            return
        for x in self._unrecorded:
            step = self._log.new(StepKind.SETBACK, x.call[1], fingerprint((*x.call, x.ordinal)))
            x.record = replace(step, status=StepStatus.FAILED, result=x.error and stored_error(x.error))
            self._log.save(x.record)
        self._unrecorded.clear()

    def interrupted(self) -> None:
        """Forget this attempt's cancelled calls: the colony may have cancelled them, and not the handler."""
        self._erase([x for x in self._seen if x.is_new and x.error is None])

    def failed(self, error: BaseException, *, transient: bool) -> str | None:
        """Let the next attempt repeat the calls that failed this one, or say why a retry is unsafe."""
        places = {id(x.error): place for place, x in enumerate(self._seen) if x.error}
        asked_for = isinstance(error, Retry)
        if found := _origins(error, places, follow=transient):
            causes = self._seen[min(found) :]
            first = causes[0]
            if not asked_for and first.record and 0 < first.done_before < self._done:
                return (
                    f"{first.call[1]!r} failed, and the handler did more before it raised. That may have "
                    "undone earlier work, which another attempt would take as done. If not, raise Retry"
                )
            self._erase(causes)
        elif asked_for:  # As when a handler gathers its failures first.
            self._erase([x for x in self._seen if x.record and x.record.number > self._log.last_wait])
        return None

    def _erase(self, caught_failures: list[CaughtFailure]) -> None:
        for record in filter(None, (x.record for x in caught_failures)):
            self._log.delete(record)


def _is_record_of(step: StepRecord, call: CallKey) -> bool:
    if step.kind == StepKind.ASK and step.input and isinstance(call[2], tuple):
        return bool(decode_stored_message(step.input, None).body == call[2][1])
    return step.input == call[2]


def _origins(error: BaseException, places: dict[int, int], *, follow: bool) -> list[int]:
    """With `follow`, also look at what an error was raised from. A bug in a fallback must not undo it."""
    found, todo, seen = [], [error], set()
    while todo:
        if id(each := todo.pop()) in places:
            found.append(places[id(each)])
        elif id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, BaseExceptionGroup):
                todo += each.exceptions
            elif follow and (cause := each.__cause__ or each.__context__):
                todo.append(cause)
    return found

"""Calls that failed or were cancelled, after which the handler went on.

A failure that ends an attempt is never replayed: the next attempt makes the call again. But a handler may
catch one and pay another way, or cancel the loser of a race. If the next attempt then saw that call succeed,
it would take both ways. So a setback goes on record once the handler begins another step, ask or wait, and
later attempts meet it again. It is taken off the record if it turns out to end the attempt after all, unless
the handler may have undone earlier work in between.
"""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from colony.ledger.bodies import joined
from colony.ledger.records import Step, StepKind, StepStatus
from colony.retry import Retry
from colony.runtime.steps import StepLog
from colony.runtime.stored_errors import rebuilt_error, stored_error
from colony.values import fingerprint

Call = tuple[str, str, object]
"""Its kind, its name, and a hashable value that is the same for an equal request: an ask's path and body."""


@dataclass(eq=False, slots=True)
class Setback:
    call: Call
    ordinal: int
    """Which of the attempt's equal calls it was."""
    error: BaseException | None
    """None if it was cancelled."""
    done_before: int
    """How many steps and asks the attempt had finished by then."""
    record: Step | None = None
    is_new: bool = True


class Setbacks:
    def __init__(self, log: StepLog) -> None:
        self._log = log
        self._calls: Counter[Call] = Counter()
        self.calls_begun = 0
        self._done = 0
        self._met: list[Setback] = []
        self._unrecorded: list[Setback] = []

    def begin(self, call: Call) -> tuple[int, Setback | None]:
        """Return the call's ordinal, and any setback there that an earlier attempt went on from."""
        self.calls_begun += 1
        self._calls[call] = ordinal = self._calls[call] + 1
        if not self._log.candidates(StepKind.SETBACK, call[1]):
            return ordinal, None
        request = fingerprint((*call, ordinal))
        if not (record := self._log.claim(StepKind.SETBACK, call[1], lambda x: x.input == request)):
            return ordinal, None
        self._log.pass_over(call[0], call[1], lambda step: _is_record_of(step, call))
        error = rebuilt_error(record.result) if record.result else None
        self._met.append(setback := Setback(call, ordinal, error, self._done, record, is_new=False))
        return ordinal, setback

    def note(self, call: Call, ordinal: int, error: BaseException | None) -> None:
        self._met.append(setback := Setback(call, ordinal, error, self._done))
        self._unrecorded.append(setback)

    def note_success(self, call: Call) -> None:
        """A call that was only tried until it worked is replayed as one that worked at once."""
        self._done += call[0] in (StepKind.STEP, StepKind.ASK)
        tries = [x for x in self._unrecorded if x.call == call]
        if tries and tries[0].ordinal + len(tries) == self._calls[call]:
            self._calls[call] -= len(tries)
            self._unrecorded = [x for x in self._unrecorded if x.call != call]
            self._met = [x for x in self._met if x not in tries]

    @property
    def has_unrecorded(self) -> bool:
        return bool(self._unrecorded)

    def record(self, but_for: Call | None = None) -> None:
        """The handler goes on. Making the same call again is not going on."""
        if all(x.call == but_for for x in self._unrecorded):
            return
        for x in self._unrecorded:
            step = self._log.new(StepKind.SETBACK, x.call[1], fingerprint((*x.call, x.ordinal)))
            x.record = replace(step, status=StepStatus.FAILED, result=x.error and stored_error(x.error))
            self._log.save(x.record)
        self._unrecorded.clear()

    def interrupted(self) -> None:
        """What was cancelled may have been so by the colony, and not by the handler."""
        self._erase([x for x in self._met if x.is_new and x.error is None])

    def failed(self, error: BaseException, *, transient: bool) -> str | None:
        """Let the next attempt make the calls again whose failure has ended this one, or say why none may."""
        places = {id(x.error): place for place, x in enumerate(self._met) if x.error}
        asked_for = isinstance(error, Retry)
        if found := _origins(error, places, follow=transient):
            causes = self._met[min(found) :]
            first = causes[0]
            if not asked_for and first.record and 0 < first.done_before < self._done:
                return (
                    f"{first.call[1]!r} failed, and the handler did more before it raised. That may have "
                    "undone earlier work, which another attempt would take as done. If not, raise Retry"
                )
            self._erase(causes)
        elif asked_for:  # As when a handler gathers its failures first.
            self._erase([x for x in self._met if x.record and x.record.number > self._log.last_wait])
        return None

    def _erase(self, setbacks: list[Setback]) -> None:
        for record in filter(None, (x.record for x in setbacks)):
            self._log.delete(record)


def _is_record_of(step: Step, call: Call) -> bool:
    if step.kind == StepKind.ASK and step.input and isinstance(call[2], tuple):
        return bool(joined(step.input, None).body == call[2][1])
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

"""Messages that want a reply, from the moment they are sent until they are answered or dead letters."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
from msgspec.structs import replace

from colony.cellspec import Handler
from colony.codec import decoder, encode
from colony.errors import ColonyClosed, ColonyError, Undeliverable
from colony.ledger.batch import storable
from colony.ledger.committer import Committer
from colony.ledger.records import DeadLetterCode, Step, StepKind, StepStatus, StoredMessage
from colony.messages import Answered
from colony.runtime.delivery import Delivery
from colony.runtime.directory import Directory, Instance
from colony.runtime.outgoing import checked_body, outgoing
from colony.runtime.ready import ReadyQueue
from colony.values import SCALARS, codec_of

_SECONDS_TO_START = 5.0
"""A program may open its colony first, and then spawn its cells one by one."""

_FINAL = DeadLetterCode.GIVEN_UP, DeadLetterCode.PROCESS_DIED
"""Only the operator sends such an ask again. Its caller would undo the giving up, or kill once more."""

_decode_failure = decoder(tuple[str, str])


@dataclass(slots=True, eq=False)
class Ask:
    message: int
    callee: Instance
    step: Step | None = None
    """Where a cell's ask is recorded. An ask from outside has no record, and ends with the process."""
    waiters: int = 0
    reply: Any = None
    error: ColonyError | None = None
    done: anyio.Event = field(default_factory=anyio.Event)

    @property
    def encoded(self) -> bool:
        """Whether the asker takes the reply as bytes, which it does where the reply is recorded."""
        return self.step is not None

    def value_of(self, handler: Handler, reply: object) -> object:
        """Return a reply that shares nothing with the callee, or raise in the callee's turn."""
        if not self.encoded:
            return reply if type(reply) in SCALARS else copy.deepcopy(reply)
        name = handler.function.__qualname__
        try:
            return checked_body(f"reply of {name}", codec_of(handler.reply).store(reply))
        except (TypeError, ValueError) as error:
            if handler.reply is Any:
                error.add_note(f"{name} may need a return annotation")
            raise


class Asks:
    def __init__(
        self,
        committer: Committer,
        directory: Directory,
        ready: ReadyQueue,
        delivery: Delivery,
        stored: Iterable[tuple[Step, int]],
    ) -> None:
        self.open: dict[int, Ask] = {}
        """The unanswered asks, by message."""
        self.by_caller: dict[int, set[Ask]] = {}
        """Those of them that a turn made, by that turn's message."""
        self._committer = committer
        self._directory = directory
        self._ready = ready
        self._delivery = delivery
        self._waits: dict[Instance, list[Ask]] = {}
        """What each cell's turn is waiting for now."""
        for step, node in stored:
            if step.awaits and (callee := directory.instances.get(node)):
                self.begin(Ask(step.awaits, callee, step), record=False)

    def begin(self, ask: Ask, *, record: bool = True) -> Ask:
        self.open[ask.message] = ask
        if ask.step and ask.step.message:
            self.by_caller.setdefault(ask.step.message, set()).add(ask)
        if ask.step and record:
            self._committer.edit().set_step(ask.step)
        return ask

    def why_refused(
        self, message: StoredMessage, to: Instance, caller: Instance | None
    ) -> Undeliverable | None:
        """Say why an ask cannot be put in the mailbox."""
        if why_not := self._delivery.why_undeliverable(message, to):
            return Undeliverable(why_not[0].value, why_not[1])
        if caller and self.waits_for(to, caller):
            return ask_cycle(caller, to.path)
        if self._delivery.budget.is_spent(message.trace):
            return Undeliverable(DeadLetterCode.TRACE_BUDGET_SPENT.value, self._delivery.budget.detail)
        if to.rest:
            detail = f"{to.path} failed {to.failures_in_a_row} times in a row and is resting"
            return Undeliverable(DeadLetterCode.CELL_RESTING.value, detail, transient=True)
        return None

    async def require_running(self, to: Instance) -> None:
        """Raise `Undeliverable` if the cell is dormant, and does not start within a few seconds."""
        with anyio.move_on_after(_SECONDS_TO_START):
            await self._ready.wait_for(lambda: to.cell is not None or to.removed)
        if to.cell is None and not to.removed:
            raise dormant(to)

    @contextmanager
    def waiting(self, ask: Ask, caller: Instance | None) -> Iterator[None]:
        ask.waiters += 1
        if caller:
            self._waits.setdefault(caller, []).append(ask)
        self._ready.wake(ask.callee)  # While only awaited cells may run, it has been passed over.
        try:
            yield
        finally:
            ask.waiters -= 1
            if caller:
                self._waits[caller].remove(ask)
                if not self._waits[caller]:
                    del self._waits[caller]

    async def reply_to(self, ask: Ask, caller: Instance | None = None) -> Any:
        with self.waiting(ask, caller):
            await ask.done.wait()
        if ask.error:
            raise ask.error
        return ask.reply

    def answer(self, ask: Ask, reply: object) -> None:
        ask.reply = reply
        self._end(ask, None)

    def fail(self, message: int, error: Undeliverable) -> None:
        if ask := self.open.get(message):
            ask.error = error
            self._end(ask, (error.code, storable(error.detail)))

    def interrupt(self, ask: Ask, error: ColonyError) -> None:
        """End the wait, though the message may yet be handled. A turn that is tried again waits anew."""
        if ask.step and ask.step.kind == StepKind.DETACHED_ASK and isinstance(error, Undeliverable):
            self.fail(ask.message, error)
            return
        self._close(ask)
        if ask.step:
            self.begin(Ask(ask.message, ask.callee, ask.step), record=False)
        ask.error = error
        ask.done.set()

    def _end(self, ask: Ask, failure: tuple[str, str] | None) -> None:
        self._close(ask)
        if (step := ask.step) and step.kind == StepKind.DETACHED_ASK:
            self._committer.edit().delete_step(step)
            if caller := self._directory.instances.get(step.node):
                self._delivery.send_self(caller, outgoing(Answered(step.name, ask.reply, failure)))
        elif step:
            status = StepStatus.FAILED if failure else StepStatus.DONE
            result = encode(failure) if failure and failure[0] in _FINAL else ask.reply
            self._committer.edit().set_step(replace(step, status=status, result=result))
        ask.done.set()

    def _close(self, ask: Ask) -> None:
        del self.open[ask.message]
        if ask.step and (asks := self.by_caller.get(ask.step.message)):
            asks.discard(ask)
            if not asks:
                del self.by_caller[ask.step.message]

    def forget_caller(self, message: int) -> None:
        """The message whose turn made these asks is gone. Their messages are handled all the same."""
        for ask in self.by_caller.pop(message, ()):
            del self.open[ask.message]

    def of_callee(self, callee: Instance) -> list[Ask]:
        return [ask for ask in self.open.values() if ask.callee is callee]

    def is_awaited(self, message: int) -> bool:
        ask = self.open.get(message)
        return ask is not None and (ask.waiters > 0 or (ask.step is not None and not ask.step.message))

    def waits_for(self, instance: Instance, other: Instance) -> bool:
        """Whether `instance` is `other`, or cannot finish its turn until `other` has replied."""
        seen, todo = {instance}, [instance]
        while todo:
            for ask in self._waits.get(todo.pop(), ()):
                if not ask.done.is_set() and ask.callee not in seen:
                    seen.add(ask.callee)
                    todo.append(ask.callee)
        return other in seen

    def anyone_awaits(self, callee: Instance) -> bool:
        return any(ask.waiters for ask in self.of_callee(callee))

    def a_turn_awaits(self, callee: Instance) -> bool:
        return any(ask.waiters and ask.step for ask in self.of_callee(callee))

    def close(self) -> None:
        for ask in self.open.values():
            ask.error = ColonyClosed(
                f"the colony stopped before {ask.callee.path} replied; the message is kept"
            )
            ask.done.set()


def final_failure(step: Step) -> Undeliverable | None:
    """Return the error of an ask that its caller may not send again."""
    if step.kind == StepKind.ASK and step.status == StepStatus.FAILED and step.result:
        return Undeliverable(*_decode_failure(step.result))
    return None


def ask_cycle(caller: Instance, path: str) -> Undeliverable:
    detail = f"{caller.path} asks {path}, which is waiting for {caller.path}"
    return Undeliverable(DeadLetterCode.ASK_CYCLE.value, detail)


def dormant(instance: Instance) -> Undeliverable:
    return Undeliverable(
        "cell_dormant", f"{instance.path} cannot reply: {instance.why_dormant}", transient=True
    )


@contextmanager
def reply_within(timeout: float | None, path: str) -> Iterator[None]:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout is 0 or more seconds, not {timeout!r}")
    with anyio.move_on_after(timeout) as scope:
        yield
    if scope.cancelled_caught:
        raise TimeoutError(f"{path} gave no reply within {timeout:g} s; it may still handle the message")

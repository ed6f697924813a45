"""Open asks: tracking each until it is answered or fails, and detecting cycles and deadlocks."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
from msgspec.structs import replace

from colony.cellspec import Handler
from colony.codec import decoder, encode
from colony.errors import ColonyClosed, ColonyError, Undeliverable
from colony.ledger.batch import storable
from colony.ledger.committer import Committer
from colony.ledger.records import Address, DeadLetterCode, StepKind, StepRecord, StepStatus, StoredMessage
from colony.messages import Answered
from colony.runtime.delivery import MessageDelivery
from colony.runtime.directory import Directory, Instance, LiveCell
from colony.runtime.idempotency import Idempotency
from colony.runtime.key_loader import KeyLoader
from colony.runtime.outgoing import checked_body, outgoing
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.turn_limits import Limits
from colony.values import SCALARS, codec_of

_SECONDS_TO_START = 5.0
"""A program may open its colony first, and then spawn its cells one by one."""

FINAL_FAILURE_CODES = DeadLetterCode.GIVEN_UP, DeadLetterCode.PROCESS_DIED
"""Only the operator may resend an ask that failed so. Its caller would undo a give-up, or crash again."""

_decode_failure = decoder(tuple[str, str])


WaitVertex = Address | int
"""A vertex of the wait-for graph: an instance, or one message if the cell's turns run concurrently."""


@dataclass(slots=True, eq=False)
class Ask:
    message: int
    callee: LiveCell
    key: str
    step: StepRecord | None = None
    """Where a cell's ask is recorded. An ask from outside has no record, and ends with the process."""
    keeps_reply: bool = False
    """Its reply is recorded under an idempotency key."""
    was_told: bool = False
    """It was sent with `tell`, so callers who wait for it now must not shorten its retries."""
    waiters: int = 0
    reply: Any = None
    error: ColonyError | None = None
    done: bool = False
    _changed: anyio.Event | None = None

    @property
    def encoded(self) -> bool:
        """Whether the asker takes the reply as bytes, which it does where the reply is recorded."""
        return self.step is not None or self.keeps_reply

    def note_change(self) -> None:
        """Wake the waiters: the ask has ended, its turn has begun to wait, or its stream has a new piece."""
        if self._changed:
            self._changed.set()
            self._changed = None

    async def changed(self) -> None:
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    def value_of(self, handler: Handler, reply: object) -> object:
        """Return a reply that shares nothing with the callee, or raise in the callee's turn."""
        if not self.encoded:
            return reply if type(reply) in SCALARS else copy.deepcopy(reply)
        name = handler.function.__qualname__
        try:
            return checked_body(f"reply of {name}", codec_of(handler.reply).store(reply))
        except (TypeError, ValueError) as error:
            if self.was_told:
                return b""
            if handler.reply is Any:
                error.add_note(f"{name} may need a return annotation")
            raise


class Asks:
    def __init__(
        self,
        committer: Committer,
        directory: Directory,
        ready: ReadyQueue,
        delivery: MessageDelivery,
        keys: KeyLoader,
        idempotency: Idempotency,
        stored: Iterable[tuple[StepRecord, Address]],
        wake_caller: Callable[[StepRecord], None],
        holding: Callable[[Address], list[int]],
    ) -> None:
        """`wake_caller` is given the record of an ask that has ended while no turn was waiting for it.

        `holding` gives the messages whose suspended turns block an instance.
        """
        self._holding = holding
        self._by_callee: dict[Address, dict[Ask, None]] = {}
        self.open: dict[int, Ask] = {}
        """The unanswered asks, by message."""
        self.by_caller: dict[int, set[Ask]] = {}
        """The unanswered asks that turns made, by the calling turn's message."""
        self._committer = committer
        self._directory = directory
        self._ready = ready
        self._delivery = delivery
        self._keys = keys
        self._idempotency = idempotency
        self._wake_caller = wake_caller
        self._waits: dict[WaitVertex, list[Ask]] = {}
        """What each turn is waiting for now."""
        for step, (node, key) in stored:
            if step.awaits and (callee := directory.cells.get(node)):
                keeps_reply = step.kind == StepKind.DEFERRED
                self.begin(Ask(step.awaits, callee, key, step, keeps_reply), record=False)

    def begin(self, ask: Ask, *, record: bool = True) -> Ask:
        self.open[ask.message] = ask
        self._by_callee.setdefault((ask.callee.id, ask.key), {})[ask] = None
        if ask.step and ask.step.message:
            self.by_caller.setdefault(ask.step.message, set()).add(ask)
        if ask.step and record:
            self._committer.edit().set_step(ask.step)
        return ask

    def why_refused(
        self, message: StoredMessage, to: LiveCell, caller: WaitVertex | None
    ) -> Undeliverable | None:
        """Say why an ask cannot be put in the mailbox."""
        if why_not := self._delivery.why_undeliverable(message, to):
            return Undeliverable(why_not[0].value, why_not[1])
        if message.route in to.awaits:
            detail = f"{to.path} keeps a {message.route} for its waits, and gives no reply; tell it"
            return Undeliverable(DeadLetterCode.NO_HANDLER.value, detail)
        if caller and self.is_cycle(vertex(to, message.key, message.id), caller):
            return ask_cycle(message.sender or "", to.path)
        if self._delivery.budget.is_spent(message.trace):
            return Undeliverable(DeadLetterCode.TRACE_BUDGET_SPENT.value, self._delivery.budget.detail)
        if (instance := to.loaded(message.key)) and instance.rest:
            detail = f"{instance.name} failed {instance.failures_in_a_row} times in a row and is resting"
            return Undeliverable(DeadLetterCode.CELL_RESTING.value, detail, transient=True)
        return None

    async def require_running(self, to: LiveCell) -> None:
        """Raise `Undeliverable` if the cell is dormant, and does not start within a few seconds."""
        with anyio.move_on_after(_SECONDS_TO_START):
            await self._ready.wait_for(lambda: to.cell is not None or to.removed)
        if to.cell is None and not to.removed:
            raise dormant(to)

    @contextmanager
    def waiting(self, ask: Ask, caller: WaitVertex | None = None) -> Iterator[None]:
        ask.waiters += 1
        if caller:
            self._waits.setdefault(caller, []).append(ask)
        if not ask.done:
            # It may be behind a backlog, or have been skipped while only awaited cells could run.
            self._ready.wake(self._keys.load(ask.callee, ask.key))
            if caller:
                self._prevent_deadlock(ask, caller)
        try:
            yield
        finally:
            ask.waiters -= 1
            if caller:
                self._waits[caller].remove(ask)
                if not self._waits[caller]:
                    del self._waits[caller]

    def _prevent_deadlock(self, ask: Ask, caller: WaitVertex) -> None:
        """Let an ask exceed its cell's concurrency if one of that cell's turns cannot end without it."""
        for each, through_limit in self._dependencies(ask):
            if each == caller and through_limit and (limits := through_limit.callee.limits):
                instance = self._keys.load(through_limit.callee, through_limit.key)
                limits.exempt[through_limit.message] = through_limit.key
                if instance.owner.spec.overlaps:
                    instance.mailbox.put_first(lambda x: x.id == through_limit.message)  # noqa: B023
                self._ready.unblock(through_limit.callee)
                self._ready.wake(instance)
                return

    def _dependencies(self, first: Ask) -> Iterator[tuple[WaitVertex, Ask | None]]:
        """Yield each vertex that a reply depends on, with the last ask before it that needs a free slot."""
        seen: set[WaitVertex] = set()
        full: set[LiveCell] = set()
        todo: list[tuple[Ask, Ask | None]] = [(first, None)]
        while todo:
            ask, through_limit = todo.pop()
            cell, limits = ask.callee, ask.callee.limits
            found = [(vertex(cell, ask.key, ask.message), through_limit)]
            if limits and cell not in full and _needs_a_free_turn(ask, limits):
                full.add(cell)
                found += [(vertex(cell, x.key, message), ask) for message, x in limits.running.items()]
            for each, by in found:
                if each not in seen:
                    seen.add(each)
                    yield each, by
                    todo += ((x, by) for x in self._waits.get(each, ()) if not x.done)

    def answer(self, ask: Ask, reply: object) -> None:
        ask.reply = reply
        if ask.keeps_reply:
            self._idempotency.keep_reply(ask.message, ask.reply)
        self._end(ask, None)

    def fail(self, message: int, error: Undeliverable) -> None:
        if ask := self.open.get(message):
            ask.error = error
            self._end(ask, (error.code, storable(error.detail)))

    def interrupt(self, ask: Ask, error: ColonyError) -> None:
        """End the wait, though the message may yet be handled. A turn that is tried again waits again."""
        if ask.step and ask.step.kind == StepKind.DETACHED_ASK and isinstance(error, Undeliverable):
            self.fail(ask.message, error)
            return
        self._close(ask)
        if ask.step:
            self.begin(Ask(ask.message, ask.callee, ask.key, ask.step, ask.keeps_reply), record=False)
        ask.error, ask.done = error, True
        ask.note_change()

    def _end(self, ask: Ask, failure: tuple[str, str] | None) -> None:
        self._close(ask)
        if (step := ask.step) and step.kind == StepKind.DETACHED_ASK:
            self._committer.edit().delete_step(step)
            if caller := self._directory.cells.get(step.node):
                self._delivery.send_self(caller, outgoing(Answered(step.name, ask.reply, failure)))
        elif step and step.kind == StepKind.DEFERRED:
            self._committer.edit().delete_step(step)
        elif step:
            status = StepStatus.FAILED if failure else StepStatus.DONE
            result = encode(failure) if failure and failure[0] in FINAL_FAILURE_CODES else ask.reply
            self._committer.edit().set_step(replace(step, status=status, result=result))
            if not ask.waiters:
                self._wake_caller(step)
        ask.done = True
        ask.note_change()

    def _close(self, ask: Ask) -> None:
        self.open.pop(ask.message, None)
        if (others := self._by_callee.get(address := (ask.callee.id, ask.key))) is not None:
            others.pop(ask, None)
            if not others:
                del self._by_callee[address]
        if ask.callee.limits:
            ask.callee.limits.exempt.pop(ask.message, None)
        if ask.step and (asks := self.by_caller.get(ask.step.message)):
            asks.discard(ask)
            if not asks:
                del self.by_caller[ask.step.message]

    def forget_caller(self, message: int) -> None:
        """The message whose turn made these asks is gone. Their messages are handled all the same."""
        for ask in self.by_caller.pop(message, ()):
            self._close(ask)

    def of_callee(self, callee: LiveCell) -> list[Ask]:
        return [ask for ask in self.open.values() if ask.callee is callee]

    def of_instance(self, instance: Instance) -> list[Ask]:
        return list(self._by_callee.get(instance.address, ()))

    def move_to_successor(self, ask: Ask, successor: LiveCell) -> None:
        self._close(ask)
        ask.callee = successor
        self.begin(ask, record=False)

    def is_awaited(self, message: int) -> bool:
        if (ask := self.open.get(message)) is None or ask.was_told:
            return False
        return ask.waiters > 0 or (ask.step is not None and not ask.step.message)

    def is_cycle(self, callee: WaitVertex, caller: WaitVertex) -> bool:
        """Whether `callee` is `caller`, or cannot finish its turn until `caller` has replied."""
        seen, todo = {callee}, [callee]
        while todo:
            for ask in self._awaited_by(todo.pop()):
                if not ask.done and (each := vertex(ask.callee, ask.key, ask.message)) not in seen:
                    seen.add(each)
                    todo.append(each)
        return caller in seen

    def _awaited_by(self, turn: WaitVertex) -> list[Ask]:
        if turn in self._waits or isinstance(turn, int) or not self.by_caller:
            return self._waits.get(turn, [])
        return [ask for message in self._holding(turn) for ask in self.by_caller.get(message, ())]

    def needs(self, turn: WaitVertex, instance: Instance) -> bool:
        """Whether a turn waits, directly or indirectly, for a reply from this instance."""
        its = {vertex(ask.callee, ask.key, ask.message) for ask in self.of_instance(instance)}
        waits = (ask for ask in self._waits.get(turn, ()) if not ask.done)
        return any(each in its for ask in waits for each, _ in self._dependencies(ask))

    def has_open_ask(self, turn: WaitVertex) -> bool:
        return any(not ask.done for ask in self._waits.get(turn, ()))

    def anyone_awaits(self, callee: Instance) -> bool:
        return any(ask.waiters for ask in self.of_instance(callee))

    def a_turn_awaits(self, callee: Instance) -> bool:
        return any(ask.waiters and ask.step for ask in self.of_instance(callee))

    def close(self) -> None:
        for ask in self.open.values():
            ask.error = ColonyClosed(
                f"the colony stopped before {ask.callee.path} replied; the message is kept"
            )
            ask.done = True
            ask.note_change()


def final_failure(step: StepRecord) -> Undeliverable | None:
    """Return the error of an ask that its caller may not send again."""
    if step.kind == StepKind.ASK and step.status == StepStatus.FAILED and step.result:
        return Undeliverable(*_decode_failure(step.result))
    return None


def _needs_a_free_turn(ask: Ask, limits: Limits[Instance]) -> bool:
    """Whether the cell is at its limit, and neither the ask nor another message of its key is running."""
    if len(limits.running) < limits.concurrency or ask.message in limits.exempt:
        return False
    if limits.overlaps:
        return ask.message not in limits.running
    return ask.callee.loaded(ask.key) not in limits.running.values()


def vertex(cell: LiveCell, key: str, message: int) -> WaitVertex:
    return message if cell.spec.overlaps else (cell.id, key)


def ask_cycle(caller: str, path: str) -> Undeliverable:
    detail = f"{caller} asks {path}, which is waiting for {caller}"
    return Undeliverable(DeadLetterCode.ASK_CYCLE.value, detail)


def dormant(cell: LiveCell) -> Undeliverable:
    return Undeliverable("cell_dormant", f"{cell.path} cannot reply: {cell.why_dormant}", transient=True)


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout is 0 or more seconds, not {timeout!r}")


@contextmanager
def reply_within(timeout: float | None, path: str) -> Iterator[None]:
    check_timeout(timeout)
    with anyio.move_on_after(timeout) as scope:
        yield
    if scope.cancelled_caught:
        raise no_reply_in_time(path, timeout or 0)


def no_reply_in_time(path: str, seconds: float) -> TimeoutError:
    return TimeoutError(f"{path} gave no reply within {seconds:g} s; it may still handle the message")

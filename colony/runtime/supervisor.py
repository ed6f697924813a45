"""Handling a failed attempt: schedule a retry, rest the cell, or make a dead letter."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from colony.errors import ColonyError, Undeliverable, without_traceback
from colony.ledger.batch import storable
from colony.ledger.committer import Committer
from colony.ledger.records import Attempts, DeadLetterCode, StoredMessage
from colony.retry import AttemptFailure, Supervision, is_transient, next_wait, requested_wait
from colony.runtime.asks import Ask, Asks
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.handler_errors import describe
from colony.runtime.loop_clock import Callback, Callbacks
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.stuck import StuckCells

logger = logging.getLogger("colony")

_MAX_CAUSE_CHARACTERS = 300
# `wait_idle` waits for the first short retries of a transient fault, and not for a day of them.
_BRIEF_ATTEMPTS = 5
_BRIEF_WAIT = 1.0


@dataclass(frozen=True, slots=True)
class _RetryWait:
    began: float
    callbacks: list[Callback]


class Supervisor:
    def __init__(
        self,
        committer: Committer,
        ready: ReadyQueue,
        asks: Asks,
        stuck: StuckCells,
        callbacks: Callbacks,
        clock: Callable[[], float],
        scrub: Callable[[int, str], str],
        runs_cells: bool,
    ) -> None:
        self.retrying_soon: set[int] = set()
        """The postponed messages that will succeed or become dead letters in a bounded number of attempts."""
        self._committer = committer
        self._ready = ready
        self._asks = asks
        self._stuck = stuck
        self._callbacks = callbacks
        self._clock = clock
        self._scrub = scrub
        self._runs_cells = runs_cells
        self._booted = callbacks.now()
        self._waits: dict[int, _RetryWait] = {}

    def record_failure(self, cell: LiveCell, message: int | None, error: BaseException) -> str:
        report = storable(self._scrub(cell.id, describe(error, with_traceback=True)))
        self._committer.edit().add_failure(self._clock(), cell.id, message, report)
        return report

    def failed(
        self, instance: Instance, message: StoredMessage, error: BaseException, seconds: float
    ) -> None:
        if type(error) is Undeliverable and error.code == DeadLetterCode.TRACE_BUDGET_SPENT:
            # No retry can succeed, and counting thousands of these as bugs would rest the cell for days.
            self.dead_letter(instance, message, error)
            return
        policy = instance.owner.spec.supervision
        report = self.record_failure(instance.owner, message.id, error)
        attempts = instance.mailbox.attempts.setdefault(message.id, Attempts())
        transient = is_transient(error, policy)
        attempts.attempts += 1
        attempts.bugs += not transient
        attempts.seconds += seconds
        attempts.cause = self._cause(instance, error)
        failure = AttemptFailure(
            transient=transient,
            requested_wait=requested_wait(error),
            awaited=self._asks.is_awaited(message.id),
            attempts=attempts.attempts,
            bugs=attempts.bugs,
            seconds=attempts.seconds,
        )
        # Resting keeps the queue from becoming dead letters. A transient fault with no attempt limit makes
        # none.
        counts = not transient or policy.attempts is not None
        instance.failures_in_a_row += counts
        must_rest = counts and instance.failures_in_a_row >= policy.restarts
        if (wait := next_wait(policy, failure)) is None:
            code = DeadLetterCode.HANDLER_FAILED.value
            self.dead_letter(
                instance,
                message,
                Undeliverable(code, report, transient=transient, retry_after=failure.requested_wait),
            )
        else:
            if transient and attempts.attempts == policy.quick_tries:
                logger.warning(
                    "%s: a %s keeps failing, and is tried again: %s",
                    instance.name,
                    message.route,
                    attempts.cause,
                )
            if (ask := self._asks.open.get(message.id)) and ask.was_told:
                self._fail_waiters(ask, failure, policy, attempts.cause)
            attempts.not_before, attempts.wait = self._clock() + wait, wait
            self._committer.edit().set_attempts(message.id, attempts)
            self.postpone(instance, message, attempts)
        if must_rest:
            self._rest(instance)

    def _fail_waiters(self, ask: Ask, failure: AttemptFailure, policy: Supervision, cause: str) -> None:
        """Fail callers who wait for a told message's reply, at the point where an ask would have failed."""
        if next_wait(policy, replace(failure, awaited=True)) is None:
            why = f"its turn has failed, and is being tried again: {cause}"
            self._asks.interrupt(ask, Undeliverable("retrying", why, transient=True))

    def _cause(self, instance: Instance, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        # An ask's error holds the callee's whole traceback.
        cause = without_traceback(self._scrub(instance.owner.id, describe(error))).partition("\n")[0]
        if isinstance(error, Undeliverable) and (callee := getattr(error, "callee", None)):
            cause = f"its ask of {callee} failed: {cause}"
        return storable(cause[:_MAX_CAUSE_CHARACTERS])

    def postpone(self, instance: Instance, message: StoredMessage, attempts: Attempts) -> None:
        """Keep a message out of the queue until its `not_before`."""
        policy, later = instance.owner.spec.supervision, self._callbacks.call_later
        left = min(max(attempts.not_before - self._clock(), 0), attempts.wait)
        callbacks = [later(left, lambda: self.resume(instance, message.id))]
        if not attempts.stuck_since and attempts.seconds + left >= policy.stuck_after:
            held = max(policy.stuck_after, attempts.seconds)
            callbacks.append(
                later(held - attempts.seconds, lambda: self._stuck.report(instance, message, held))
            )
        self._waits[message.id] = _RetryWait(self._callbacks.now(), callbacks)
        instance.mailbox.postponed[message.id] = message
        instance.update_held()
        is_brief = attempts.attempts <= _BRIEF_ATTEMPTS and attempts.wait <= _BRIEF_WAIT
        limit = policy.attempts or (policy.quick_tries if attempts.bugs == attempts.attempts else math.inf)
        if is_brief or limit < math.inf:
            self.retrying_soon.add(message.id)
        else:
            self.fail_offline_asks(instance, f"a {message.route} that failed: {attempts.cause}")

    def fail_offline_asks(self, instance: Instance, what: str) -> None:
        """Fail the asks of an offline command, which must not wait for an outage or a wait to end."""
        for ask in () if self._runs_cells or not instance.held else self._asks.of_instance(instance):
            why = f"{instance.name} is held up by {what}; the message is kept for the next run"
            if ask.step is None:  # A cell that asked would count this as a bug of its own.
                self._asks.interrupt(ask, ColonyError(why))

    def cancel_waits(self, instance: Instance) -> tuple[float, float] | None:
        """Cancel an evicted key's rest and retry callbacks. Return the earliest one's due time and length."""
        due = []
        if instance.rest:
            instance.rest.cancel()
            due.append((self._clock() + (left := max(instance.rest.due - self._callbacks.now(), 0)), left))
        for message in filter(self.is_retrying, instance.mailbox.postponed):
            attempts = instance.mailbox.attempts[message]
            due.append((attempts.not_before, attempts.wait))
            self.retrying_soon.discard(message)
            for callback in self._waits.pop(message).callbacks:
                callback.cancel()
        return min(due, default=None)

    def note_wait_over(self, attempts: Attempts) -> None:
        """For a wait that ended while its message was not in memory. Only time in this run counts."""
        if attempts.not_before:
            attempts.seconds += min(attempts.wait, self._callbacks.now() - self._booted)
        # Even a zero wait would leave the colony idle, which ends the search for a poison message.
        attempts.not_before = 0.0

    def resume(self, instance: Instance, message: int) -> None:
        """End a message's wait. It is next in line."""
        instance.mailbox.queue.appendleft(self.end_wait(instance, message))
        self._ready.wake(instance)

    def resume_all(self, instance: Instance) -> None:
        for message in sorted(filter(self.is_retrying, instance.mailbox.postponed), reverse=True):
            self.resume(instance, message)

    def is_retrying(self, message: int) -> bool:
        """For a postponed message: whether it waits for a retry. If not, its turn waits."""
        return message in self._waits

    def end_wait(self, instance: Instance, message: int) -> StoredMessage:
        wait, attempts = self._waits.pop(message), instance.mailbox.attempts[message]
        for callback in wait.callbacks:
            callback.cancel()
        attempts.seconds += self._callbacks.now() - wait.began
        attempts.not_before = 0.0
        self.retrying_soon.discard(message)
        postponed = instance.mailbox.postponed.pop(message)
        instance.update_held()
        self._ready.note_progress()
        return postponed

    def dead_letter(self, instance: Instance, message: StoredMessage, why: Undeliverable) -> None:
        """Make a dead letter of a message that was taken from its mailbox's queue. Its steps are kept."""
        ask, why.callee = self._asks.open.get(message.id), instance.owner.path
        # An outage does this at each of the caller's tries.
        if why.transient and ask and ask.step and ask.waiters:
            said = "%s: a %s failed, and is a dead letter until its caller asks again: %s"
            logger.warning(said, instance.name, message.route, without_traceback(why.detail))
        else:
            logger.error(
                "%s: a %s is a dead letter (%s): %s", instance.name, message.route, why.code, why.detail
            )
        mailbox, batch = instance.mailbox, self._committer.edit()
        mailbox.bytes -= message.size
        mailbox.attempts.pop(message.id, None)
        instance.update_held()
        batch.unqueue(message.id)
        batch.add_dead_letter(message, instance.owner.id, self._clock(), why.code, why.detail)
        self._asks.fail(message.id, why)
        self._stuck.clear(
            instance.owner,
            message.id,
            f"its {message.route} is now a dead letter ({why.code})",
            dead_letter=True,
        )

    def _rest(self, instance: Instance) -> None:
        seconds = instance.owner.spec.supervision.rest
        logger.error(
            "%s failed %d times in a row, and rests for %g s",
            instance.name,
            instance.failures_in_a_row,
            seconds,
        )
        instance.rest = self._callbacks.call_later(seconds, lambda: self.end_rest(instance))
        self.resume_all(instance)  # The rest takes the place of the wait.
        instance.update_held()

    def end_rest(self, instance: Instance) -> None:
        if instance.rest:
            instance.rest.cancel()
            instance.rest = None
            instance.update_held()
            self._ready.wake(instance)

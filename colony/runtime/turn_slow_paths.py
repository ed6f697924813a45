"""The slow paths that most turns skip: loading mail, applying rarer effects, and handling failures."""

import logging

import anyio
from msgspec.structs import replace

from colony.cell import Cell, handler
from colony.cellspec import Handler, Method, handler_of
from colony.errors import ColonyClosed, Crash, Undeliverable
from colony.forks import exit_if_forked
from colony.ledger.records import WAIT_TIMER, Attempts, DeadLetterCode, StoredMessage
from colony.message_types import full_name, known_classes, message_type
from colony.messages import ForgetKey, Started, Tune
from colony.retry import is_transient
from colony.runtime.asks import Ask
from colony.runtime.context import Context
from colony.runtime.directory import Instance
from colony.runtime.handler_errors import describe, is_failure
from colony.runtime.key_cache import KeyCache
from colony.runtime.lifecycle import Lifecycle
from colony.runtime.mailbox import MAILBOX_BYTES
from colony.runtime.outgoing import Outgoing
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.replayed_time import record_times
from colony.runtime.sends_before_wait import unsent
from colony.runtime.state import CellState
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.tune_permissions import admit_tune, visible_tunables
from colony.runtime.tuning import TuneReply
from colony.runtime.turn import Effects, Services, Suspension, Turn, Worker

logger = logging.getLogger("colony")

_FORGET_KEY = message_type(ForgetKey).id


class Turns:
    def __init__(
        self,
        services: Services,
        ready: ReadyQueue,
        supervisor: Supervisor,
        lifecycle: Lifecycle,
        stuck: StuckCells,
        cache: KeyCache,
    ) -> None:
        self.workers: set[Worker] = set()
        self.last_at: float | None = None
        """When a turn was last completed."""
        self._services = services
        self._ready = ready
        self._supervisor = supervisor
        self._lifecycle = lifecycle
        self._stuck = stuck
        self._cache = cache
        self._committer = services.committer
        self._asks = services.asks
        self._guard = services.crash_guard
        self._clock = services.clock
        self._loop_time = services.loop_time
        self._delivery = services.delivery

    def running(self) -> list[Turn]:
        return [worker.turn for worker in self.workers if worker.turn]

    async def load_mail(self, instance: Instance) -> None:
        """Bring the next part of an instance's overflow into memory."""
        services, cell, mailbox = self._services, instance.owner, instance.mailbox
        tunable = bool(cell.cell and cell.cell.tunable)
        self._ready.unblock(cell)
        if mailbox.can_load:
            in_memory = [*mailbox.postponed, *(cell.limits.running if cell.limits else ())]
            size = MAILBOX_BYTES // (32 if instance.key else 2)
            page = await services.reader.mail_page(instance.address, size, in_memory, tunable=tunable)
            if instance.mailbox is mailbox:  # Otherwise it has left memory, or the door has removed the cell.
                before = mailbox.bytes
                mailbox.load(x for x in services.reader.decode_mail(page) if x[0].id not in in_memory)
                services.keys.room -= bool(instance.key) * (mailbox.bytes - before)
                services.sender.note_room()
        self._ready.release(instance)

    def load_state(self, instance: Instance) -> CellState:
        state = CellState(self._services.reader.state(instance.address))
        try:
            state.read_as(instance.owner.spec.state)
        except Exception as error:  # A `__post_init__` may raise anything.
            raise ValueError(f"the stored state of {instance.name} cannot be read: {error}") from error
        self._services.keys.room -= len(state.stored or b"")
        instance.state = state
        return state

    def traced(self, turn: Turn, function: Method) -> Method:
        async def in_a_span(*arguments: object) -> object:
            tracing, message, instance = self._services.tracing, turn.message, turn.instance
            assert tracing
            so_far = instance.mailbox.attempts.get(message.id)
            with tracing.turn(instance.owner.path, message, so_far.attempts + 1 if so_far else 1) as span:
                # All that the turn sends has these headers, and so this span as its parent.
                turn.message = replace(message, context=tracing.with_current_span(message.context))
                try:
                    return await function(*arguments)
                finally:
                    turn.message = message
                    if turn.if_cancelled:
                        tracing.note_failure(span, turn.if_cancelled[0].value)
                    elif turn.effects and turn.effects.suspended:
                        span.set_attribute("colony.waits_for", turn.effects.suspended.waits_for)

        return in_a_span

    def checked_reply(self, turn: Turn, handler: Handler, reply: object) -> tuple[Ask | None, object]:
        """Return the ask that the turn answers, and its reply. Raises if the turn may not commit."""
        effects, message = turn.effects, turn.message
        if effects and effects.fatal:
            raise Undeliverable(*effects.fatal)
        if effects and effects.deferred:
            return None, None
        if (ask := self._asks.open.get(message.id)) is None and message.keeps_reply:
            ask = Ask(message.id, turn.instance.owner, message.key, keeps_reply=True, was_told=True)
        return ask, ask and ask.value_of(handler, reply)

    def prepare(self, instance: Instance, message: StoredMessage) -> Handler | None:
        """Return the message's handler, or else postpone it or make it a dead letter."""
        cell, attempts = instance.owner, instance.mailbox.attempts.get(message.id)
        if attempts and not self._is_due(instance, message, attempts):
            return None
        # A class that this run has not met may be an older version's, unless it was sent to another cell.
        classes = self._services.directory.message_classes if message.cell == cell.id else known_classes
        sent, route = classes.get(message.type_id), message.route
        if message.type_id == _FORGET_KEY:
            return handler_of(_forget)
        if route in cell.awaits:  # It was sent when the cell had a handler for it.
            instance.mailbox.bytes -= message.size
            instance.mailbox.attempts.pop(message.id, None)
            self._committer.edit().unqueue(message.id)
            self._services.waits.keep(message, cell)
            return None
        found = handler_of(_tune) if cell.is_tuned_by(route, sent) else cell.spec.handler_for(route, sent)
        if message.cell != cell.id and not (
            found and (not found.private or message.sender == message.target)
        ):
            why = f"{cell.path} was replaced by a {type(cell.cell).__name__}, which handles no {route}"
            self._dead_letter(instance, message, DeadLetterCode.CELL_REMOVED, why)
            return None
        if found is None:
            why = f"{cell.path} has no handler for {full_name(sent) if sent else route}"
            self._dead_letter(instance, message, DeadLetterCode.NO_HANDLER, why)
        return found

    def _is_due(self, instance: Instance, message: StoredMessage, attempts: Attempts) -> bool:
        """Whether a message that failed or waited earlier may run now. If not, postpone or dead-letter it."""
        if self._guard.is_poison(attempts):
            self._dead_letter_poison(instance, message, attempts.deaths)
        elif attempts.not_before > self._clock():
            self._supervisor.postpone(instance, message, attempts)
        elif attempts.wait and (wait := self._services.waits.of(instance.address, message.id)):
            self._postpone_for_wait(instance, message, wait.route)
        else:
            self._supervisor.note_wait_over(attempts)
            return True
        return False

    def _postpone_for_wait(self, instance: Instance, message: StoredMessage, waits_for: str) -> None:
        """Postpone a message whose turn waits. A key that has nothing else to do is evicted."""
        instance.mailbox.postponed[message.id] = message
        instance.update_held()
        self._supervisor.fail_offline_asks(instance, f"a {message.route} that waits for {waits_for}")
        if instance.owner.keys.get(instance.key) and (instance.held or not instance.mailbox.has_next):
            self._cache.unload(instance)

    def _dead_letter_poison(self, instance: Instance, message: StoredMessage, deaths: int) -> None:
        why = f"the process died {deaths} times while this message's turn was the only one under way"
        self._dead_letter(instance, message, DeadLetterCode.PROCESS_DIED, why)
        cell = instance.owner
        handler = cell.spec.handlers.get(message.route)
        if handler and handler.message is Started:  # Every boot has sent it another.
            self._lifecycle.stop(cell)
            cell.why_dormant = "its handler of Started kills the process; it starts again at the next boot"

    async def wait_for_disk(self, turn: Turn) -> None:
        guard, message = self._guard, turn.message
        guard.note_turn(message.id)
        if guard.one_at_a_time or any(message.id in batch.waiting for batch in self._committer.unwritten):
            await self._committer.flush()
            turn.began = self._loop_time()

    def forget_attempts(self, instance: Instance, message: StoredMessage) -> None:
        self._guard.leave(message.id)
        self._guard.clear_suspicion(instance, message.id)
        self._asks.forget_caller(message.id)
        instance.update_held()
        if instance.mailbox.attempts.pop(message.id, None):
            self._committer.batch.forget_attempts(message.id)
            self._stuck.clear(instance.owner, message.id, f"its {message.route} has been handled")

    def apply(self, turn: Turn, emitted: list[Outgoing], at: float) -> None:
        if (effects := turn.effects) is None:
            self._delivery.send_all(turn.message, turn.instance, emitted, (), 0, at)
            return
        services, batch = self._services, self._committer.batch
        instance, cell, message = turn.instance, turn.instance.owner, turn.message
        turn.close()
        for (name, about), value in effects.scores.items():
            batch.add_score(at if about is None else min(about, at), cell.id, message.id, name, value)
        for name, timer in effects.timers.items():
            services.timers.set(instance.address, name, timer)
        self._send(turn, effects, emitted, at)
        if effects.steps:
            batch.delete_steps(message.id)
            effects.steps.record_runs(at, handled=True)
            if skipped := effects.steps.last_wait >= 0 and effects.steps.left_out():
                said = "%s: a %s took another branch after its wait, and skipped steps that it had done: %s"
                logger.error(said, instance.name, message.route, ", ".join(x.name for x in skipped[:10]))
        if effects.forgets:
            self.forget(instance)
        for action in effects.at_end:
            action()
        if effects.tune is not None:
            self._lifecycle.tune(cell, effects.tune)

    def _send(
        self,
        turn: Turn,
        effects: Effects,
        emitted: list[Outgoing],
        at: float,
        suspended: Suspension | None = None,
    ) -> None:
        # A cell that was told something may have been replaced since.
        addressed = [
            ((self._services.directory.at(to.path) or to) if to.removed else to, payload, after_commit)
            for to, payload, after_commit in effects.addressed
        ]
        if suspended:
            emitted, addressed = emitted[: suspended.sent[0]], addressed[: suspended.sent[1]]
            self._committer.edit().add_trace(turn.message.trace)
        if effects.steps:
            replayed = effects.sent_before_waits
            emitted, addressed = unsent(effects.steps, emitted, addressed, replayed, record=bool(suspended))
        addressed = [each for each in addressed if not (suspended and each[2])]
        self._delivery.send_all(turn.message, turn.instance, emitted, addressed, effects.asks_sent, at)

    def forget(self, instance: Instance) -> None:
        services, address = self._services, instance.address
        self._committer.batch.forget(address)
        instance.state = None
        for name in [name for name in services.timers.of(address) if name[0] != WAIT_TIMER]:
            services.timers.set(address, name, None)
        for message in services.reader.awaited(address):
            services.waits.take(address, message)
            why = f"{instance.name} was forgotten before a turn waited for this {message.route}"
            self._delivery.dead_letter(message, DeadLetterCode.NOT_AWAITED, why)

    def fail(self, turn: Turn, error: BaseException, *, was_decoded: bool) -> bool:
        """Abort a turn that raised. Return False if the error is an interruption, which must propagate."""
        exit_if_forked(self._services.process, error)
        failure = error if is_failure(error) else None
        if turn.worker.abandoned:
            return failure is not None
        # A message's own `__post_init__` may raise anything.
        if failure is not None and not was_decoded and not isinstance(error, ColonyClosed):
            detail = f"{turn.instance.owner.path} cannot read this {turn.message.route}: {describe(error)}"
            turn.end_as_dead_letter(DeadLetterCode.UNDECODABLE, detail)
        if isinstance(error, Crash):  # Cancel now, or asyncio would run another worker first.
            self._services.tasks.cancel_scope.cancel()
        self.abort(turn, failure)
        return failure is not None

    def abort(self, turn: Turn, error: BaseException | None) -> None:
        """Undo a failed turn, or with None an interrupted one, and decide what happens to its message."""
        instance, message, effects, emitted = turn.instance, turn.message, turn.effects, turn.emitted
        dead_letter = (effects and effects.fatal) or turn.if_cancelled
        suspended = effects.suspended if effects and not dead_letter else None
        turn.close()
        turn.worker.turn = None
        if instance.state:
            instance.state.roll_back()
        if not suspended:
            instance.owner.retire_resources()
        self._guard.leave(message.id)
        if suspended or (error and not turn.worker.cancelled):
            self._guard.clear_suspicion(instance, message.id)
        if effects and effects.steps:
            effects.steps.prune()
            effects.steps.record_runs(self._clock(), handled=False)
        if effects and effects.caught_failures:
            if suspended:
                effects.caught_failures.record()
            elif error is None or turn.worker.cancelled:
                effects.caught_failures.interrupted()
            elif why := effects.caught_failures.failed(
                error, transient=is_transient(error, turn.spec.supervision)
            ):
                report = self._supervisor.record_failure(instance.owner, message.id, error)
                dead_letter = dead_letter or (DeadLetterCode.HANDLER_FAILED, f"{why}. {report}")
        if dead_letter:
            if dead_letter[0] == DeadLetterCode.HANDLER_TIMED_OUT:
                self._supervisor.record_failure(instance.owner, message.id, TimeoutError(dead_letter[1]))
            self._dead_letter(instance, message, *dead_letter)
        elif effects and suspended:
            self._send(turn, effects, emitted or [], self._clock(), suspended)
            if effects.steps and turn.times:
                record_times(effects.steps, turn.times)
            self._suspend(instance, message, suspended)
        elif error is None or turn.worker.cancelled:
            instance.mailbox.queue.appendleft(message)
        else:
            self._supervisor.failed(instance, message, error, self._loop_time() - turn.began)
        self._ready.end_turn(instance, message.id)

    def _suspend(self, instance: Instance, message: StoredMessage, suspended: Suspension) -> None:
        self._stuck.clear(
            instance.owner, message.id, f"its {message.route} now waits for {suspended.waits_for}"
        )
        self._services.waits.begin(instance, message, suspended.until, suspended.waits_for)
        if instance.wakeups == suspended.wakeups:
            self._postpone_for_wait(instance, message, suspended.waits_for)
        else:  # What it waits for may have come while it was being cancelled.
            self._services.waits.end(instance, message.id)
            instance.mailbox.queue.appendleft(message)

    def _dead_letter(
        self, instance: Instance, message: StoredMessage, code: DeadLetterCode, detail: str
    ) -> None:
        why = Undeliverable(code.value, detail, transient=code == DeadLetterCode.HANDLER_TIMED_OUT)
        self._supervisor.dead_letter(instance, message, why)


@handler
async def _tune(cell: Cell, tune: Tune, ctx: Context[None]) -> TuneReply:
    turn, live = ctx._turn, ctx._turn.instance.owner
    live.tune_lock = live.tune_lock or anyio.Lock(fast_acquire=True)
    async with live.tune_lock:  # Nothing awaits between its release and the end of the turn.
        before = visible_tunables(turn.services, live.id, live.cell or cell)
        try:
            turn.open().tune = await admit_tune(turn.services, live, turn.message.sender, tune)
        except ValueError as error:
            why = turn.services.scrub(live.id, str(error))
            if turn.message.id not in turn.services.asks.open:  # No asker, so report it as a dead letter.
                raise turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, why) from None
            return TuneReply(before, why)
    return TuneReply(before)


@handler
async def _forget(cell: Cell, _: ForgetKey, ctx: Context[None]) -> None:
    ctx.forget()

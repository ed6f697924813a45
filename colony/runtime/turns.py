"""The parts of taking a turn that most turns skip: loading mail, rarer effects, and every way to fail."""

from colony.cell import Cell, handler
from colony.cellspec import Handler, handler_of
from colony.errors import ColonyClosed, Undeliverable
from colony.forks import exit_if_forked
from colony.ledger.records import DeadLetterCode, StoredMessage
from colony.message_types import full_name, known_classes
from colony.messages import Started, Tune
from colony.runtime.asks import Ask
from colony.runtime.context import Context
from colony.runtime.crashes import DEATHS_TO_CONVICT
from colony.runtime.directory import Instance
from colony.runtime.failures import describe, is_failure
from colony.runtime.lifecycle import Lifecycle
from colony.runtime.mailbox import MAILBOX_BYTES
from colony.runtime.outgoing import Outgoing
from colony.runtime.ready import ReadyQueue
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.tuning import Acknowledgement, retuned, tunables_of
from colony.runtime.turn import Services, Turn, Worker


class Turns:
    def __init__(
        self,
        services: Services,
        ready: ReadyQueue,
        supervisor: Supervisor,
        lifecycle: Lifecycle,
        stuck: StuckCells,
    ) -> None:
        self.workers: set[Worker] = set()
        self.last_at: float | None = None
        """When a turn was last completed."""
        self._services = services
        self._ready = ready
        self._supervisor = supervisor
        self._lifecycle = lifecycle
        self._stuck = stuck
        self._committer = services.committer
        self._asks = services.asks
        self._guard = services.crash_guard
        self._clock = services.clock
        self._loop_time = services.loop_time
        self._delivery = services.delivery

    def running(self) -> dict[Instance, Turn]:
        return {worker.turn.instance: worker.turn for worker in self.workers if worker.turn}

    async def load_mail(self, instance: Instance) -> None:
        """Bring the next part of a cell's overflow into memory."""
        reader, mailbox = self._services.reader, instance.mailbox
        tunable = bool(instance.cell and instance.cell.tunable)
        if mailbox.can_load:
            page = await reader.mail_page(
                instance.id, MAILBOX_BYTES // 2, list(mailbox.postponed), tunable=tunable
            )
            if instance.mailbox is mailbox:  # Otherwise the door has removed or replaced the cell meanwhile.
                mailbox.load(reader.opened(page))
                self._services.sender.note_room()
        self._ready.release(instance)

    def checked_reply(self, turn: Turn, handler: Handler, reply: object) -> tuple[Ask | None, object]:
        """Return the ask that the turn answers, and its reply. Raises if the turn may not commit."""
        if turn.effects and turn.effects.fatal:
            raise Undeliverable(*turn.effects.fatal)
        ask = None if turn.effects and turn.effects.deferred else self._asks.open.get(turn.message.id)
        return ask, ask and ask.value_of(handler, reply)

    def prepare(self, instance: Instance, message: StoredMessage) -> Handler | None:
        """Return the message's handler, or else postpone it or make it a dead letter."""
        if attempts := instance.mailbox.attempts.get(message.id):
            if attempts.deaths >= DEATHS_TO_CONVICT:
                self._convict(instance, message, attempts.deaths)
                return None
            if attempts.not_before > self._clock():  # It was waiting when the colony last stopped.
                self._supervisor.postpone(instance, message, attempts)
                return None
            # Even a wait of no length would leave the colony idle, which ends the search for a killer.
            attempts.not_before = 0.0
        # A class that this run has not met may be an older version's, unless it was sent to another cell.
        classes = self._services.directory.message_classes if message.cell == instance.id else known_classes
        sent, route = classes.get(message.type_id), message.route
        found = instance.spec.handler_for(route, sent)
        if instance.is_tuned_by(route, sent):
            found = handler_of(_tune)
        if message.cell != instance.id and not (
            found and (not found.private or message.sender == message.target)
        ):
            why = (
                f"{instance.path} was replaced by a {type(instance.cell).__name__}, which handles no {route}"
            )
            self._dead_letter(instance, message, DeadLetterCode.CELL_REMOVED, why)
            return None
        if found is None:
            why = f"{instance.path} has no handler for {full_name(sent) if sent else route}"
            self._dead_letter(instance, message, DeadLetterCode.NO_HANDLER, why)
        return found

    def _convict(self, instance: Instance, message: StoredMessage, deaths: int) -> None:
        why = f"the process died {deaths} times while this message's turn was the only one under way"
        self._dead_letter(instance, message, DeadLetterCode.PROCESS_DIED, why)
        handler = instance.spec.handlers.get(message.route)
        if handler and handler.message is Started:  # Every boot has sent it another.
            self._lifecycle.stop(instance)
            instance.why_dormant = (
                "its handler of Started kills the process; it starts again at the next boot"
            )

    async def wait_for_disk(self, turn: Turn) -> None:
        guard, message = self._guard, turn.message
        guard.note_turn(message.id)
        if guard.one_at_a_time or any(message.id in batch.waiting for batch in self._committer.unwritten):
            await self._committer.flush()
            turn.began = self._loop_time()

    def forget_attempts(self, instance: Instance, message: StoredMessage) -> None:
        self._guard.leave(message.id)
        self._asks.forget_caller(message.id)
        instance.update_held()
        if instance.mailbox.attempts.pop(message.id, None):
            self._committer.batch.forget_attempts(message.id)
            self._stuck.clear(instance, message.id, f"its {message.route} has been handled")

    def apply(self, turn: Turn, emitted: list[Outgoing], at: float) -> None:
        if (effects := turn.effects) is None:
            self._delivery.send_all(turn.message, turn.instance, emitted, (), 0, at)
            return
        services, batch = self._services, self._committer.batch
        instance, message = turn.instance, turn.message
        if effects.steps:
            batch.delete_steps(message.id)
        for name, value in effects.scores.items():
            batch.add_score(at, instance.id, message.id, name, value)
        for name, timer in effects.timers.items():
            services.timers.set(instance.id, name, timer)
        # A cell that was told something may have been replaced since.
        addressed = [
            ((services.directory.at(to.path) or to) if to.removed else to, what, after_commit)
            for to, what, after_commit in effects.addressed
        ]
        services.delivery.send_all(message, instance, emitted, addressed, effects.asks_sent, at)
        for action in effects.at_end:
            action()
        if effects.overlay is not None and instance.declared and effects.overlay != (instance.overlay or {}):
            self._lifecycle.set_overlay(instance, effects.overlay)
            self._lifecycle.start(instance, instance.declared)

    def fail(self, turn: Turn, error: BaseException, *, was_decoded: bool) -> bool:
        """Settle a turn that raised. Return False if that was an interruption, which must pass on."""
        exit_if_forked(self._services.process, error)
        failure = error if is_failure(error) else None
        if turn.worker.abandoned:
            return failure is not None
        # A message's own `__post_init__` may raise anything.
        if failure is not None and not was_decoded and not isinstance(error, ColonyClosed):
            detail = f"{turn.instance.path} cannot read this {turn.message.route}: {describe(error)}"
            turn.end_as_dead_letter(DeadLetterCode.UNDECODABLE, detail)
        self.abort(turn, failure)
        return failure is not None

    def abort(self, turn: Turn, error: BaseException | None) -> None:
        """Undo a turn that failed with `error`, or with None was interrupted, and settle its message."""
        instance, message, effects = turn.instance, turn.message, turn.effects
        turn.close()
        turn.worker.turn = None
        instance.state.roll_back()
        instance.close_resources()
        self._guard.leave(message.id)
        if effects and effects.steps:
            effects.steps.prune()
        if verdict := (effects and effects.fatal) or turn.if_cancelled:
            if verdict[0] == DeadLetterCode.HANDLER_TIMED_OUT:
                self._supervisor.record_failure(instance, message.id, TimeoutError(verdict[1]))
            self._dead_letter(instance, message, *verdict)
        elif error is None or turn.worker.cancelled:
            instance.mailbox.queue.appendleft(message)
        else:
            self._supervisor.failed(instance, message, error, self._loop_time() - turn.began)
        self._ready.release(instance)

    def _dead_letter(
        self, instance: Instance, message: StoredMessage, code: DeadLetterCode, detail: str
    ) -> None:
        why = Undeliverable(code.value, detail, transient=code == DeadLetterCode.HANDLER_TIMED_OUT)
        self._supervisor.dead_letter(instance, message, why)


@handler
async def _tune(cell: Cell, tune: Tune, ctx: Context[None]) -> Acknowledgement:
    turn = ctx._turn
    try:
        turn.open().overlay = retuned(turn.instance.declared or cell, turn.instance.overlay or {}, tune)
    except ValueError as error:
        if turn.message.id not in turn.services.asks.open:  # With nobody to tell, a dead letter says it.
            raise turn.end_as_dead_letter(DeadLetterCode.HANDLER_FAILED, str(error)) from None
        return Acknowledgement(tunables_of(cell), str(error))
    return Acknowledgement(tunables_of(cell))

"""Taking a turn: a message is handled, and then all of its effects are recorded or none."""

from typing import Any

from colony.cell import Cell, handler
from colony.cellspec import Handler, handler_of
from colony.errors import Undeliverable
from colony.forks import exit_if_forked
from colony.ledger.records import OVERHEAD, DeadLetterCode, StoredMessage
from colony.message_types import are_related, full_name, known_classes
from colony.messages import Started, Tune
from colony.runtime.asks import Ask
from colony.runtime.context import Context
from colony.runtime.crashes import DEATHS_TO_CONVICT
from colony.runtime.directory import Instance
from colony.runtime.failures import describe, is_failure
from colony.runtime.lifecycle import Lifecycle
from colony.runtime.mailbox import MAILBOX_BYTES
from colony.runtime.outgoing import Outgoing
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.tuning import TUNE, Acknowledgement, retuned, tunables_of
from colony.runtime.turn import Services, Turn, Worker


class Turns:
    def __init__(
        self, services: Services, supervisor: Supervisor, lifecycle: Lifecycle, stuck: StuckCells
    ) -> None:
        self.running: dict[Instance, Turn] = {}
        self.last_at: float | None = None
        """When a turn was last completed."""
        self._services = services
        self._supervisor = supervisor
        self._lifecycle = lifecycle
        self._stuck = stuck
        self._committer = services.committer
        self._asks = services.asks
        self._guard = services.crash_guard
        self._clock = services.clock
        self._loop_time = services.loop_time
        self._delivery = services.delivery
        self._open_asks = services.asks.open

    async def load_mail(self, instance: Instance) -> None:
        """Bring the next part of a cell's overflow into memory."""
        reader, mailbox = self._services.reader, instance.mailbox
        tunable = bool(instance.cell and instance.cell.tunable)
        page = await reader.mail_page(
            instance.id, MAILBOX_BYTES // 2, list(mailbox.postponed), tunable=tunable
        )
        if instance.mailbox is mailbox:  # Otherwise the door has removed or replaced the cell meanwhile.
            mailbox.load(reader.opened(page))
            self._services.sender.note_room()

    async def take(self, worker: Worker, instance: Instance, began: float) -> float:
        """Take the cell's next turn. Both times are the event loop's.

        Every hop runs this, so what most turns do is written out here, and all else is behind a test. A
        function that an attribute holds is put in a local first, since CPython calls that much faster.
        """
        mailbox = instance.mailbox
        message = mailbox.queue.popleft()
        handler = instance.spec.by_type_id.get(message.type_id)
        if handler is None or mailbox.attempts or message.cell != instance.id:
            handler = self._prepare(instance, message)
            if handler is None:
                return self._loop_time()
        decode, function = handler.decode, handler.function
        emitted: list[Outgoing] = []
        self.running[instance] = turn = Turn(self._services, worker, instance, message, began, emitted)
        try:
            if message.after_commit or self._guard.is_wary:
                await self._wait_for_disk(turn)
                began = turn.began
            try:
                decoded = decode(message.body)
            except BaseException as error:  # A message's own `__post_init__` may raise anything, or kill.
                if not is_failure(error):
                    raise
                self._undecodable(turn, error)
                return self._loop_time()
            state = instance.state
            ctx: Context[Any] = Context(state.value, turn)
            if handler.takes_context:
                reply = await function(instance.cell, decoded, ctx)
            else:
                reply = await function(instance.cell, decoded)
            is_plain = turn.effects is None and turn.emitted is emitted and message.id not in self._open_asks
            if not is_plain:
                if turn.emitted is None:  # It was abandoned.
                    return self._loop_time()
                ask, reply = self._checked_reply(turn, handler, reply)
            data = state.keep(ctx.state) if handler.takes_context and state.value is not None else None
        except BaseException as error:
            exit_if_forked(self._services.process, error)
            if turn.emitted is not None:
                self.abort(turn, error if is_failure(error) else None)
            if not is_failure(error):
                raise
            return self._loop_time()

        # From here on nothing awaits and nothing fails, which is what makes the turn atomic.
        turn.emitted = None
        del self.running[instance]
        instance.failures_in_a_row = 0
        mailbox.bytes -= OVERHEAD + len(message.body)
        loop_time, clock, committer = self._loop_time, self._clock, self._committer
        now, at, batch = loop_time(), clock(), committer.batch
        self.last_at = at
        if batch.waiting.pop(message.id, None) is None:
            batch.consumed.add(message.id)
        batch.turns.append((message.id, message.trace, instance.id, at, now - began, handler.upkeep))
        batch.bytes += OVERHEAD
        if committer.asleep:
            committer.nudge()
        if data is not None:
            if instance.id not in batch.states:
                batch.bytes += len(data)
            batch.states[instance.id] = data
        if turn.rows is not None:
            batch.change_rows(instance.id, turn.rows.close())
        if mailbox.attempts or self._asks.by_caller or self._guard.is_wary:
            self._forget_attempts(instance, message)
        if not is_plain:
            self._apply(turn, emitted, at)
            if ask:
                self._asks.answer(ask, reply)
        elif emitted:  # A second emission would have made `effects`.
            what = emitted[0]
            if (to := instance.only_recipient.get(what[1])) is not None and message.ttl > 1:
                self._delivery.emit_to(to, message, instance.path, what, at)
            else:
                self._delivery.send_all(message, instance, emitted, (), 0, at)
        return now

    def _checked_reply(self, turn: Turn, handler: Handler, reply: object) -> tuple[Ask | None, object]:
        """Return the ask that the turn answers, and its reply. Raises if the turn may not commit."""
        if turn.effects and turn.effects.fatal:
            raise Undeliverable(*turn.effects.fatal)
        ask = None if turn.effects and turn.effects.deferred else self._open_asks.get(turn.message.id)
        return ask, ask and ask.value_of(handler, reply)

    def _prepare(self, instance: Instance, message: StoredMessage) -> Handler | None:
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
        if route == TUNE and instance.cell and instance.cell.tunable and are_related(sent or Tune, Tune):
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

    def _undecodable(self, turn: Turn, error: BaseException) -> None:
        instance, message = turn.instance, turn.message
        turn.close()
        del self.running[instance]
        self._guard.leave(message.id)
        detail = f"{instance.path} cannot read this {message.route}: {describe(error)}"
        self._dead_letter(instance, message, DeadLetterCode.UNDECODABLE, detail)

    def _convict(self, instance: Instance, message: StoredMessage, deaths: int) -> None:
        why = f"the process died {deaths} times while this message's turn was the only one under way"
        self._dead_letter(instance, message, DeadLetterCode.PROCESS_DIED, why)
        handler = instance.spec.handlers.get(message.route)
        if handler and handler.message is Started:  # Every boot has sent it another.
            self._lifecycle.stop(instance)
            instance.why_dormant = (
                "its handler of Started kills the process; it starts again at the next boot"
            )

    async def _wait_for_disk(self, turn: Turn) -> None:
        guard, message = self._guard, turn.message
        guard.note_turn(message.id)
        if guard.one_at_a_time or any(message.id in batch.waiting for batch in self._committer.unwritten):
            await self._committer.flush()
            turn.began = self._loop_time()

    def _forget_attempts(self, instance: Instance, message: StoredMessage) -> None:
        self._guard.leave(message.id)
        self._asks.forget_caller(message.id)
        instance.update_held()
        if instance.mailbox.attempts.pop(message.id, None):
            self._committer.batch.forget_attempts(message.id)
            self._stuck.clear(instance, message.id, f"its {message.route} has been handled")

    def _apply(self, turn: Turn, emitted: list[Outgoing], at: float) -> None:
        if (effects := turn.effects) is None:
            self._delivery.send_all(turn.message, turn.instance, emitted, (), 0, at)
            return
        services, instance, message, batch = (
            self._services,
            turn.instance,
            turn.message,
            self._committer.batch,
        )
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

    def abort(self, turn: Turn, error: BaseException | None) -> None:
        """Undo a turn that failed with `error`, or with None was interrupted, and settle its message."""
        instance, message, effects = turn.instance, turn.message, turn.effects
        turn.close()
        del self.running[instance]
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

"""The hot loop: take a ready cell, handle its next message, and record all of its effects or none.

The common path is inlined, since one function call costs about 5% of a hop. Everything else is behind a
condition, and in `Turns`. Functions held in attributes are copied to locals, which CPython calls much faster.
"""

from collections.abc import Callable
from itertools import repeat
from typing import Any

from colony.ledger.records import OVERHEAD
from colony.runtime.context import Context
from colony.runtime.directory import Instance
from colony.runtime.outgoing import Outgoing
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.turn import Services, Turn, Worker
from colony.runtime.turn_slow_paths import Turns

# A slice ends after this many turns or seconds, so that the rest of the program gets the event loop.
_SLICE_TURNS = 512
_SLICE_SECONDS = 0.001


class TurnLoop:
    def __init__(self, services: Services, ready: ReadyQueue, turns: Turns) -> None:
        self._services = services
        self._ready = ready
        self._turns = turns
        self._last_worker: Worker | None = None
        self._next_pause = 0.0

    async def run_slice(self, worker: Worker, may_start: Callable[[Instance], bool]) -> None:
        services, ready, turns = self._services, self._ready, self._turns
        committer, guard, asks, delivery = (
            services.committer,
            services.crash_guard,
            services.asks,
            services.delivery,
        )
        instances, open_asks, cap, keys = ready.instances, asks.open, committer.cap, services.keys
        loop_time, clock, emit_to = services.loop_time, services.clock, delivery.emit_to
        now, is_traced = loop_time(), services.tracing is not None
        slice_ends = now + _SLICE_SECONDS
        for _ in repeat(None, _SLICE_TURNS):
            if not instances or committer.batch.bytes >= cap or worker.cancelled:
                return
            instance = instances.popleft()
            if not ready.has_spare_worker and instances:
                ready.wake_spare_worker()
            cell = instance.owner
            is_restricted = instance.held or cell.paused or guard.is_active or ready.admits is not None
            if is_restricted and not may_start(instance):
                instance.busy = False
                ready.unblock(cell)
                continue
            self._last_worker, mailbox = worker, instance.mailbox
            if not mailbox.queue:
                await turns.load_mail(instance)
                now = loop_time()
                continue
            if (limits := cell.limits) is None:
                message = mailbox.queue.popleft()
            elif limits.only_counts and len(limits.running) < limits.concurrency and not limits.blocked:
                message = mailbox.queue.popleft()
                limits.running[message.id], instance.last_turn = instance, now
            elif (message := ready.begin_turn(limits, instance, now)) is None:  # type: ignore[assignment]
                continue
            handler = cell.spec.by_type_id.get(message.type_id)
            if handler is None or mailbox.attempts or message.cell != cell.id:
                handler = turns.prepare(instance, message)
                if handler is None:
                    ready.skip_turn(instance, message.id)
                    continue

            emitted: list[Outgoing] = []
            worker.turn = turn = Turn(services, worker, instance, message, now, emitted)
            decode, function, state, decoded = handler.decode, handler.function, instance.state, None
            if is_traced:
                function = turns.traced(turn, function)
            try:
                if message.after_commit or guard.is_active:
                    await turns.wait_for_disk(turn)
                decoded = decode(message.body)
                if handler.takes_context:
                    if state is None:
                        state = turns.load_state(instance)
                    ctx: Context[Any] = Context(state.value, turn)
                    reply = await function(cell.cell, decoded, ctx)
                else:
                    reply, state = await function(cell.cell, decoded), None
                if worker.abandoned:
                    return
                is_plain = turn.effects is None and message.id not in open_asks and not message.keeps_reply
                if not is_plain:
                    ask, reply = turns.checked_reply(turn, handler, reply)
                data = state.keep(ctx.state) if state is not None and state.value is not None else None
            except BaseException as error:
                if not turns.fail(turn, error, was_decoded=decoded is not None):
                    raise
                return

            # From here on nothing awaits and nothing fails, which is what makes the turn atomic.
            worker.turn = turn.emitted = None
            instance.failures_in_a_row = 0
            mailbox.bytes -= OVERHEAD + len(message.body)
            now, batch = loop_time(), committer.batch
            turns.last_at = at = clock()
            if batch.waiting.pop(message.id, None) is None:
                batch.consumed.add(message.id)
            batch.turns.append(
                (message.id, message.trace, cell.id, at, now - turn.began, handler.upkeep, False, message.at)
            )
            batch.bytes += OVERHEAD
            if committer.writer_idle:
                committer.wake_writer()
            if data is not None:
                if len(data) > OVERHEAD and instance.address not in batch.states:
                    batch.bytes += len(data)
                batch.states[instance.address] = data
                if limits is not None:
                    keys.room -= len(data)
            if turn.rows is not None:
                batch.change_rows(instance.address, turn.rows.close())
            if mailbox.attempts or asks.by_caller or guard.is_active:
                turns.forget_attempts(instance, message)
            if not is_plain:
                turns.apply(turn, emitted, at)
                if ask:
                    asks.answer(ask, reply)
            elif emitted:  # A second emission would have made `effects`.
                what = emitted[0]
                if (to := cell.only_recipient.get(what[1])) is not None and message.ttl > 1:
                    emit_to(to, message, cell.path, what, at)
                else:
                    delivery.send_all(message, instance, emitted, (), 0, at)
            if limits is not None and (limits.blocked or not limits.only_counts):
                ready.end_turn(instance, message.id)
            else:
                if limits is not None:
                    del limits.running[message.id]
                if mailbox.queue or (mailbox.overflow > 0 and mailbox.can_load):
                    instances.append(instance)
                else:
                    instance.busy = False

            if cell.paused:  # The door waits for this worker to park.
                return
            if now > slice_ends:
                if now > self._next_pause:
                    self._next_pause = now + _SLICE_SECONDS * 0.9
                    committer.let_writer_run()
                if self._last_worker is worker:
                    return
                slice_ends = now + _SLICE_SECONDS  # Its turn awaited, so the others have had the loop.

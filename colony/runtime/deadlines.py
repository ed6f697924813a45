"""Turn timeouts: a turn that runs too long is reported as stuck, and later cancelled.

A timer for each turn would cost more than most turns. So while any worker is active, one task checks them all
as often as the shortest deadline of any cell needs.
"""

import logging
import math

import anyio

from colony.ledger.records import DeadLetterCode
from colony.runtime.loop_clock import sleep_without_jumping
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.stuck import StuckCells
from colony.runtime.turn import Services, Turn
from colony.runtime.turn_slow_paths import Turns

logger = logging.getLogger("colony")

CANCEL_GRACE = 2.0
"""The seconds in which a cancelled turn must end."""

_RESOLUTION = 0.001


class Deadlines:
    def __init__(self, services: Services, ready: ReadyQueue, turns: Turns, stuck: StuckCells) -> None:
        self._directory = services.directory
        self._now = services.loop_time
        self._ready = ready
        self._turns = turns
        self._stuck = stuck
        self._next_check = math.inf
        self._sleep = anyio.CancelScope()

    def note_work(self, now: float) -> None:
        """Call when a worker wakes."""
        self._check_by(now + self._directory.shortest_deadline)

    def cancel(self, turn: Turn, dead_letter: tuple[DeadLetterCode, str] | None) -> None:
        """Cancel a turn, and go on without it if it does not end, as one that waits for a thread may not."""
        turn.cancel(dead_letter)
        turn.must_end_by = min(turn.must_end_by, self._now() + CANCEL_GRACE)
        self._check_by(turn.must_end_by)

    def _check_by(self, time: float) -> None:
        if time < self._next_check:
            self._next_check = time
            self._sleep.cancel()

    async def run(self) -> None:
        while True:
            with anyio.CancelScope() as self._sleep:
                if self._next_check == math.inf:
                    await anyio.sleep_forever()
                await sleep_without_jumping(max(self._next_check - self._now(), _RESOLUTION))
                now = self._now()
                self._next_check = (
                    now + self._directory.shortest_deadline if self._ready.active_workers else math.inf
                )
                for turn in self._turns.running():
                    self._check(turn, now)

    def _check(self, turn: Turn, now: float) -> None:
        instance, message, policy = turn.instance, turn.message, turn.spec.supervision
        if turn.must_end_by <= now:
            self._abandon(turn)
            return
        earlier = instance.mailbox.attempts.get(message.id)
        held, run = now - turn.began + (earlier.seconds if earlier else 0), turn.seconds_run(now)
        if held >= policy.stuck_after:
            awaited = turn.effects and turn.effects.asks_waiting
            cause = "its handler waits for a reply" if awaited else "its handler has not returned"
            self._stuck.report(instance, message, held, None if earlier and earlier.cause else cause)
        else:
            self._check_by(now + policy.stuck_after - held)
        if run >= policy.timeout:
            why = f"the handler ran for {policy.timeout:,g} s; if that is meant, raise Supervision(timeout=)"
            self.cancel(turn, (DeadLetterCode.HANDLER_TIMED_OUT, why))
        elif turn.effects and turn.effects.asks_waiting:  # Its timeout is paused, so check less often.
            self._check_by(now + max(policy.timeout - run, policy.timeout / 10))
        else:
            self._check_by(now + policy.timeout - run)
        self._check_by(turn.must_end_by)

    def _abandon(self, turn: Turn) -> None:
        logger.error("%s: a cancelled turn did not end; the cell goes on without it", turn.instance.name)
        turn.worker.abandoned = True
        self._turns.abort(turn, None)
        self._ready.active_workers -= 1
        self._ready.note_progress()

"""One turn: a letter is handled, and then all of its effects are recorded or none."""

from __future__ import annotations

import asyncio
import logging
import traceback
from typing import TYPE_CHECKING, Any

import anyio

from colony.cell import Cell, handler
from colony.codec import decoder, encode
from colony.kinds import Handler, handler_of
from colony.ledger.batch import storable
from colony.ledger.cellreads import read_mail
from colony.ledger.records import OVERHEAD, Dead, Letter, Turn
from colony.messages import MAX_STATE_BYTES, Tune
from colony.runtime.actor import MAILBOX_WEIGHT, Actor
from colony.runtime.asks import encode_reply
from colony.runtime.context import Context, Effects
from colony.runtime.resources import release
from colony.runtime.tuning import TUNE, Acknowledgement, retuned, tunables_of
from colony.supervision import rule

if TYPE_CHECKING:
    from colony.runtime.engine import Runtime

logger = logging.getLogger("colony")

MAX_UNCLEAN_EXITS = 2


class _TuneRefused(Exception):
    pass


class Turns:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._journal = runtime.journal
        self._post = runtime.post
        self._asks = runtime.asks
        self._clock = runtime.clock
        self.last_at: float | None = None
        """When a turn was last completed."""

    async def take(self, actor: Actor, began: float) -> float:
        if not actor.mailbox or (letter := actor.mailbox[0]).after_commit:
            await self._fetch(actor)
            letter, began = actor.mailbox[0], self._clock()
        handler = actor.kind.handlers.get(letter.route) or _other_handler(actor, letter.route)
        if handler is None:
            return self._set_aside(actor, Dead.NO_HANDLER, f"{actor.path} has no handler for {letter.route}")
        if actor.unclean_exits >= MAX_UNCLEAN_EXITS:
            detail = f"the process died {actor.unclean_exits} times while this message was with a model"
            return self._set_aside(actor, Dead.PROCESS_DIED, detail)
        try:
            message = handler.decode(letter.body)
        except Exception as error:  # A message's own `__post_init__` may raise anything.
            return self._set_aside(
                actor, Dead.UNDECODABLE, f"{actor.path} cannot read this {letter.route}: {error}"
            )

        ctx: Context[Any] = Context(actor.state, self._runtime, actor, letter, [])
        try:
            try:
                if handler.takes_context:
                    reply = await handler.function(actor.cell, message, ctx)
                else:
                    reply = await handler.function(actor.cell, message)
            finally:
                emitted, effects, ctx._emitted = ctx._emitted, ctx._effects, None
                if effects and effects.called_model:
                    self._note_exits(actor, actor.unclean_exits)
            ask = None if effects and effects.deferred else self._asks.open.get(letter.id)
            if ask and ask.row:
                reply = encode_reply(handler, reply)
            if handler.takes_context and actor.state is not None:
                self._keep_state(actor, ctx.state)
        except BaseException as error:
            actor.roll_back()
            release(actor)
            if not is_failure(error):
                raise
            if isinstance(error, _TuneRefused):  # No fault of the cell's, and a retry would fare the same.
                return self._set_aside(actor, Dead.HANDLER_FAILED, str(error))
            await self._supervise(actor, error)
            return self._clock()

        # From here on nothing awaits and nothing fails, which is what makes the turn atomic.
        now = self.last_at = self._clock()
        self._consume(actor)
        self._journal.batch.turns.append(
            Turn(letter.id, letter.trace, actor.id, now, now - began, handler.upkeep)
        )
        actor.failures_in_a_row = 0
        if emitted:
            self._post.emit(letter, actor.path, emitted, now)
        if effects:
            self._apply(actor, letter, effects, now)
        if ask:
            self._asks.answer(ask, reply)
        return now

    async def _fetch(self, actor: Actor) -> None:
        """See to it that the next letter is in memory and, if it asks for that, on disk."""
        if not actor.mailbox:
            await self._journal.flush()
            letters = await read_mail(self._runtime.database, actor.id, MAILBOX_WEIGHT // 2)
            actor.mailbox.extend(letters)
            actor.mailbox_weight = sum(OVERHEAD + len(letter.body) for letter in letters)
            actor.overflow -= actor.mailbox_weight
            self._runtime.intake.note_room()
        elif actor.mailbox[0].id > self._journal.committed_id:
            await self._journal.flush()

    def _keep_state(self, actor: Actor, state: object) -> None:
        data = encode(state)
        if actor.unread:
            data = encode(decoder(Any)(data) | actor.unread)
        if data == actor.stored_state:
            return
        if len(data) > MAX_STATE_BYTES:
            raise ValueError(
                f"the state takes {len(data):,} bytes and the limit is {MAX_STATE_BYTES:,}; use a table"
            )
        # Reading it back fails this turn over an ill-typed field, and not some boot months from now.
        actor.state = actor.kind.decode_state(data)
        actor.stored_state = data
        batch = self._journal.batch
        if actor.id not in batch.states:
            batch.weight += len(data)
        batch.states[actor.id] = data

    def _consume(self, actor: Actor) -> None:
        letter, journal = actor.mailbox.popleft(), self._journal
        actor.mailbox_weight -= OVERHEAD + len(letter.body)
        batch = journal.batch
        if batch.waiting.pop(letter.id, None) is None:
            batch.consumed.append(letter.id)
        batch.weight += OVERHEAD
        if journal.asleep:
            journal.nudge()
        if actor.attempts or actor.asks or actor.unclean_exits:
            self.forget_head(actor)

    def forget_head(self, actor: Actor) -> None:
        """Drop what was kept for the retries of a letter that is gone."""
        actor.attempts = 0
        self._asks.forget(actor)
        if actor.unclean_exits:
            self._note_exits(actor, 0)

    def _note_exits(self, actor: Actor, count: int) -> None:
        actor.unclean_exits = count
        self._journal.edit().set("attempts", (actor.id,), (count,) if count else None)

    def _apply(self, actor: Actor, cause: Letter, effects: Effects, now: float) -> None:
        for name, value in effects.scores.items():
            self._journal.batch.append("scores", now, actor.id, cause.id, name, value)
        if effects.rows:
            self._journal.batch.change_rows(actor.id, effects.rows)
        for key, timer in effects.timers.items():
            self._runtime.timers.set(actor.id, key, timer)
        for to, emission in effects.told:
            letter = self._post.letter(cause, actor.path, to, emission)
            if to.removed:
                self._post.bury(letter, Dead.CELL_REMOVED, f"{to.path} was removed")
            else:
                self._post.deliver(letter, to)
        for action in effects.at_end:
            action()
        for route, body in effects.after_commit:
            letter = self._post.letter(cause, actor.path, actor, (route, body, cause.context, None))
            letter.after_commit = True
            self._post.deliver(letter, actor)
        if effects.overlay is not None and actor.declared and effects.overlay != (actor.overlay or {}):
            self._runtime.lives.set_overlay(actor, effects.overlay)
            self._runtime.lives.start(actor, actor.declared)

    def _set_aside(self, actor: Actor, code: Dead, detail: str) -> float:
        letter = actor.mailbox[0]
        logger.error("%s: a %s is a dead letter (%s): %s", actor.path, letter.route, code, detail)
        self._consume(actor)
        self._post.bury(letter, code, detail)
        self._asks.fail(letter.id, code, detail)
        return self._clock()

    async def _supervise(self, actor: Actor, error: BaseException) -> None:
        assert actor.cell is not None
        actor.attempts += 1
        actor.failures_in_a_row += 1
        ruling = rule(
            actor.cell.supervision, attempts=actor.attempts, failures_in_a_row=actor.failures_in_a_row
        )
        report = self.record_failure(actor, actor.mailbox[0].id, error)
        if ruling.give_up:
            self._set_aside(actor, Dead.HANDLER_FAILED, report)
        if ruling.rest:
            logger.error(
                "%s failed %d times in a row, and rests for %g s",
                actor.path,
                actor.failures_in_a_row,
                ruling.wait,
            )
            self._runtime.lives.rest(actor, ruling.wait)
        elif ruling.wait:
            await anyio.sleep(ruling.wait)

    def record_failure(self, actor: Actor, letter: int | None, error: BaseException) -> str:
        report = "".join(traceback.format_exception(error)).rstrip()
        report = storable(self._runtime.door.scrubbed(actor.id, report))
        self._journal.edit().append("failures", self._clock(), actor.id, letter, report)
        return report


@handler
async def _tune(cell: Cell, tune: Tune, ctx: Context[None]) -> Acknowledgement:
    try:
        ctx._open().overlay = retuned(ctx._actor.declared or cell, ctx._actor.overlay or {}, tune)
    except ValueError as error:
        if ctx._letter.id not in ctx._runtime.asks.open:  # With nobody to tell, a dead letter says it.
            raise _TuneRefused(error) from None
        return Acknowledgement(tunables_of(cell), str(error))
    return Acknowledgement(tunables_of(cell))


def _other_handler(actor: Actor, route: str) -> Handler | None:
    return (
        handler_of(_tune)
        if route == TUNE and actor.cell and actor.cell.tunable
        else actor.kind.handler_for(route)
    )


def is_failure(error: BaseException) -> bool:
    """Whether a cell's own code went wrong, as opposed to being cancelled or interrupted."""
    if (
        isinstance(error, asyncio.CancelledError)
        and anyio.get_cancelled_exc_class() is asyncio.CancelledError
    ):
        # Awaiting a future that someone else cancelled raises this too. Let through, it would end the colony.
        task = asyncio.current_task()
        return task is not None and not task.cancelling()
    # Libraries such as argparse exit on bad input. The same message would end the colony at every boot.
    return isinstance(error, Exception | SystemExit)

"""Starting, resting, stopping and evicting cells."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio

from colony.cell import Cell
from colony.codec import encode
from colony.errors import ColonyClosed
from colony.kinds import Method
from colony.ledger.records import Dead
from colony.messages import Started
from colony.runtime.actor import Actor
from colony.runtime.refs import Ref
from colony.runtime.resources import release
from colony.runtime.tuning import overlaid
from colony.runtime.turns import is_failure
from colony.supervision import backoff

if TYPE_CHECKING:
    from colony.runtime.engine import Runtime

logger = logging.getLogger("colony")


class Lives:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def start(self, actor: Actor, cell: Cell) -> None:
        """Give a cell its behaviour, in place of any that it had. It must be between turns."""
        runtime = self._runtime
        self.stop(actor)
        actor.removed = False
        actor.declared = cell
        try:
            cell = overlaid(cell, actor.overlay or {})
        except ValueError as error:
            logger.warning("%s drops its tuned params, which no longer fit: %s", actor.path, error)
            self.set_overlay(actor, {})
        actor.become(cell)
        if not runtime.runs_cells:
            return
        if Started.__name__ in actor.kind.handlers:
            runtime.post.send_self(actor, Started.__name__, encode(Started()))
        for method in actor.kind.tasks:
            self._spawn(actor, partial(self._keep_running, actor, cell, method))
        runtime.workers.wake(actor)

    def stop(self, actor: Actor) -> None:
        self.cancel_tasks(actor)
        release(actor)
        self._end_rest(actor)
        actor.declared = None
        actor.become(None)

    def set_overlay(self, actor: Actor, overlay: dict[str, Any]) -> None:
        """It takes effect when the cell is next started."""
        if overlay or actor.overlay:
            actor.overlay = overlay or None
            self._runtime.journal.edit().set("overlays", (actor.id,), (encode(overlay),) if overlay else None)

    def cancel_tasks(self, actor: Actor) -> None:
        for scope in actor.tasks:
            scope.cancel()
        actor.tasks = ()

    def evict(self, actor: Actor) -> None:
        """Remove a cell that is between turns. Its state and tables stay; its mail becomes dead letters."""
        runtime, detail = self._runtime, f"{actor.path} was removed"
        self.stop(actor)
        actor.removed = True
        self.set_overlay(actor, {})
        runtime.timers.cancel_all(actor.id)
        runtime.turns.forget_head(actor)
        for ask in [ask for ask in runtime.asks.open.values() if ask.callee is actor]:
            runtime.asks.fail(ask.letter, Dead.CELL_REMOVED, detail)
        if actor.mailbox or actor.overflow:
            its_mail, bounds = "FROM mail WHERE cell = ? AND id <= ?", (actor.id, runtime.journal.last_id)
            bury = f"""INSERT INTO dead_letters (at, code, detail, cell, trace, letter)
                       SELECT ?, ?, ?, cell, trace, letter {its_mail} ORDER BY id"""
            cause = runtime.clock(), Dead.CELL_REMOVED.value, detail
            runtime.journal.edit().finish_with([(bury, cause + bounds), (f"DELETE {its_mail}", bounds)])
        actor.mailbox.clear()
        actor.mailbox_weight = actor.overflow = 0
        runtime.intake.note_room()

    def rest(self, actor: Actor, seconds: float) -> None:
        async def sleep() -> None:
            await anyio.sleep(seconds)
            self._end_rest(actor)
            self._runtime.workers.wake(actor)

        actor.resting = True
        actor.holds += 1
        self._spawn(actor, sleep)

    def _end_rest(self, actor: Actor) -> None:
        actor.holds -= actor.resting
        actor.resting = False

    def _spawn(self, actor: Actor, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            with scope:
                await work()
            actor.tasks = tuple(each for each in actor.tasks if each is not scope)

        scope = anyio.CancelScope()
        actor.tasks += (scope,)
        self._runtime.tasks.start_soon(run, name=f"colony task of {actor.path}")

    async def _keep_running(self, actor: Actor, cell: Cell, method: Method) -> None:
        runtime, failures = self._runtime, 0
        await runtime.journal.flush()  # It may act on the world, so the cell's birth goes on disk first.
        while True:
            began = anyio.current_time()
            try:
                await method(cell, Ref(runtime.intake, actor, own=True))
                return
            except BaseException as error:
                if not is_failure(error):
                    raise
                if isinstance(error, ColonyClosed) and runtime.stopping:
                    return
                report = runtime.turns.record_failure(actor, None, error)
            logger.error("%s: %s failed, and will be run again: %s", actor.path, method.__name__, report)
            failures = 1 if anyio.current_time() - began > cell.supervision.rest else failures + 1
            await anyio.sleep(backoff(cell.supervision, failures))

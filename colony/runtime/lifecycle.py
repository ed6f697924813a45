"""Starting, stopping, replacing and removing cells, all between turns."""

import logging
from typing import Any

import anyio

from colony.cell import Cell
from colony.cellspec import Method
from colony.errors import ColonyClosed, Undeliverable
from colony.forks import exit_if_forked
from colony.ledger.records import DeadLetterCode
from colony.messages import Started
from colony.retry import SHORTEST_WAIT, backoff, requested_wait
from colony.runtime.directory import Instance
from colony.runtime.failures import is_failure
from colony.runtime.mailbox import Mailbox
from colony.runtime.ready import ReadyQueue
from colony.runtime.refs import Ref
from colony.runtime.state import CellState
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.tuning import overlaid
from colony.runtime.turn import Services

logger = logging.getLogger("colony")


class Lifecycle:
    def __init__(
        self,
        services: Services,
        ready: ReadyQueue,
        supervisor: Supervisor,
        stuck: StuckCells,
        runs_cells: bool,
    ) -> None:
        self._services = services
        self._ready = ready
        self._supervisor = supervisor
        self._stuck = stuck
        self._runs_cells = runs_cells

    def start(self, instance: Instance, cell: Cell) -> None:
        """Give a cell its behaviour, in place of any that it had. What waited for a retry is tried now."""
        services = self._services
        self.stop(instance)
        instance.declared, instance.why_dormant = cell, None
        try:
            cell = overlaid(cell, instance.overlay or {})
        except ValueError as error:
            logger.warning("%s drops its tuned params, which no longer fit: %s", instance.path, error)
            self.set_overlay(instance, {})
        services.directory.learn(type(cell))
        instance.become(cell)
        self._ready.note_progress()
        if not self._runs_cells:
            return
        services.crash_guard.note_start(instance)
        self._stuck.note_start(instance)
        services.delivery.notify(instance, Started())
        for method in instance.spec.tasks:
            instance.tasks += (scope := anyio.CancelScope(),)
            name = f"colony task of {instance.path}"
            services.tasks.start_soon(self._keep_running, scope, instance, cell, method, name=name)
        self._ready.wake(instance)

    def stop(self, instance: Instance) -> None:
        self.cancel_tasks(instance)
        instance.close_resources()
        instance.declared = None
        instance.become(None)
        self._supervisor.end_rest(instance)
        self._supervisor.resume_all(instance)

    def set_overlay(self, instance: Instance, overlay: dict[str, Any]) -> None:
        """It takes effect when the cell is next started."""
        if overlay or instance.overlay:
            instance.overlay = overlay or None
            self._services.committer.edit().set_overlay(instance.id, overlay)

    def cancel_tasks(self, instance: Instance) -> None:
        for scope in instance.tasks:
            scope.cancel()
        instance.tasks = ()

    def remove(self, instance: Instance, successor: Instance | None) -> None:
        """Its state and tables stay on disk. Its mail goes to its successor, or becomes dead letters."""
        services, detail = self._services, f"{instance.path} was removed"
        self.stop(instance)
        self.set_overlay(instance, {})
        services.timers.cancel_all(instance.id)
        instance.removed, instance.state = True, CellState(None)  # A `Ref` may keep the instance.
        del services.directory.instances[instance.id]
        mailbox, instance.mailbox = instance.mailbox, Mailbox()
        has_mail = bool(mailbox.queue or mailbox.overflow)
        for ask in services.asks.of_callee(instance):
            if successor and services.reader.is_waiting(ask.message):
                ask.callee = successor
            else:
                services.asks.fail(ask.message, Undeliverable(DeadLetterCode.CELL_REMOVED.value, detail))
        if successor and has_mail:
            successor.mailbox = mailbox
            services.committer.edit().move_mail(instance.id, successor.id)
            self._stuck.hand_over(instance, successor)
        elif has_mail:
            services.committer.edit().dead_letter_mail(instance.id, instance.path, services.clock(), detail)
            self._stuck.clear_all(instance, "it was removed")
        services.sender.note_room()

    async def _keep_running(
        self, scope: anyio.CancelScope, instance: Instance, cell: Cell, method: Method
    ) -> None:
        services, policy, failures = self._services, cell.supervision, 0
        with scope:
            # It may act on the world, so the cell's birth goes on disk first.
            await services.committer.flush()
            while True:
                began = anyio.current_time()
                try:
                    await method(cell, Ref(services.sender, instance, own=True))
                    return
                except BaseException as error:
                    exit_if_forked(services.process, error)
                    if not is_failure(error):
                        raise
                    if isinstance(error, ColonyClosed) and services.sender.closed:
                        return
                    report = self._supervisor.record_failure(instance, None, error)
                    wait = requested_wait(error)
                logger.error(
                    "%s: %s failed, and will be run again: %s", instance.path, method.__name__, report
                )
                failures = 1 if anyio.current_time() - began > policy.rest else failures + 1
                await anyio.sleep(
                    max(wait or 0, backoff(failures, policy.backoff, policy.rest), SHORTEST_WAIT)
                )

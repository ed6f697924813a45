"""Starting, stopping, replacing and removing cells, all between turns."""

import logging
from collections.abc import Collection
from typing import Any

import anyio

from colony.cell import Cell
from colony.cellspec import Method
from colony.codec import encode, is_same
from colony.errors import ColonyClosed, Undeliverable
from colony.forks import exit_if_forked
from colony.ledger.records import DeadLetterCode
from colony.messages import Started
from colony.retry import SHORTEST_WAIT, backoff, requested_wait
from colony.runtime.directory import LiveCell
from colony.runtime.handler_errors import is_failure
from colony.runtime.key_cache import KeyCache
from colony.runtime.mailbox import Mailbox
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.refs import Ref
from colony.runtime.state import CellState
from colony.runtime.stuck import StuckCells
from colony.runtime.supervisor import Supervisor
from colony.runtime.tuning import AdmittedTune, fitting, overlaid, previous_overlay_key
from colony.runtime.turn import Services

logger = logging.getLogger("colony")


class Lifecycle:
    def __init__(
        self,
        services: Services,
        ready: ReadyQueue,
        supervisor: Supervisor,
        stuck: StuckCells,
        cache: KeyCache,
        runs_cells: bool,
    ) -> None:
        self._services = services
        self._ready = ready
        self._supervisor = supervisor
        self._stuck = stuck
        self._cache = cache
        self._runs_cells = runs_cells

    def start(self, live: LiveCell, cell: Cell) -> None:
        """Start a cell, replacing any earlier cell object. Messages that await a retry are tried now."""
        services = self._services
        self.stop(live)
        live.declared, live.why_dormant = cell, None
        if live.overlay:
            overlay, causes = fitting(cell, live.overlay)
            for name, why in causes.items():
                logger.warning(
                    "%s drops its tuned value of %s, which no longer fits: %s", live.path, name, why
                )
            if causes:
                self.set_overlay(live, overlay)
                services.directory.provisional.discard(services.committer.edit(), live.id, causes)
            cell = overlaid(cell, overlay)
        services.directory.learn(type(cell))
        live.set_cell(cell)
        self._ready.note_progress()
        if not self._runs_cells:
            return
        services.crash_guard.note_start(live)
        self._stuck.note_start(live)
        services.delivery.notify(live, Started())
        for method in live.spec.tasks:
            live.tasks += (scope := anyio.CancelScope(),)
            name = f"colony task of {live.path}"
            services.tasks.start_soon(self._keep_running, scope, live, cell, method, name=name)
        self._ready.wake_all(live)
        self._cache.read_backlog(live)

    def stop(self, live: LiveCell) -> None:
        self.cancel_tasks(live)
        live.retire_resources()
        live.declared = None
        live.set_cell(None)
        for instance in live.instances():
            self._supervisor.end_rest(instance)
            self._supervisor.resume_all(instance)

    def set_overlay(self, live: LiveCell, overlay: dict[str, Any]) -> None:
        """Store an overlay. It takes effect when the cell is next started."""
        if overlay or live.overlay:
            live.overlay = overlay or None
            self._services.committer.edit().set_overlay(live.id, overlay)

    def tune(self, live: LiveCell, tune: AdmittedTune) -> None:
        provisional, batch = self._services.directory.provisional, self._services.committer.edit()
        if tune.provisional_sender is None:
            provisional.discard(batch, live.id, tune.params)
        else:
            provisional.add(batch, live.id, tune.params, tune.provisional_sender, live.overlay or {})
        self._retune(live, tune.overlay)

    def undo_provisional(self, senders: Collection[int]) -> list[str]:
        """Undo the provisional values of cells that were removed, and describe each."""
        directory, overlays, notes = self._services.directory, dict[int, dict[str, Any]](), []
        for value in directory.provisional.sent_by(senders):
            live = directory.cells[value.cell]
            overlay = overlays.setdefault(live.id, dict(live.overlay or {}))
            overlay.pop(value.param, None)
            overlay |= value.before
            directory.provisional.discard(self._services.committer.edit(), live.id, [value.param])
            notes.append(f"undo the provisional value of {value.param} in {live.path}")
        for number, overlay in overlays.items():
            live = directory.cells[number]
            (self._retune if live.cell else self.set_overlay)(live, overlay)
        return notes

    def _retune(self, live: LiveCell, overlay: dict[str, Any]) -> None:
        """Restart a running cell with another overlay. Turns in progress keep the old values."""
        old, previous = live.cell, live.overlay
        if not (old and live.declared) or is_same(overlay, previous or {}):
            return
        self.set_overlay(live, overlay)
        self.start(live, live.declared)
        if live.cell and set(live.cell.models()) != set(old.models()):
            self._set_previous_overlay(live, previous)
            kept = (spec for spec in old.models() if spec.idle_seconds is None and spec.endpoint is None)
            live.kept_models = tuple(dict.fromkeys((*live.kept_models, *kept)))

    def _set_previous_overlay(self, live: LiveCell, overlay: dict[str, Any] | None) -> None:
        if overlay or live.previous_overlay:
            live.previous_overlay, key = overlay, previous_overlay_key(live.id)
            self._services.committer.edit().set_meta(key, encode(overlay) if overlay else None)

    def cancel_tasks(self, live: LiveCell) -> None:
        for scope in live.tasks:
            scope.cancel()
        live.tasks = ()

    def remove(self, live: LiveCell, successor: LiveCell | None) -> None:
        """Its state and tables stay on disk. Its mail goes to its successor, or becomes dead letters."""
        services, detail = self._services, f"{live.path} was removed"
        self.stop(live)
        self.set_overlay(live, {})
        self._set_previous_overlay(live, None)
        provisional = services.directory.provisional
        provisional.discard(services.committer.edit(), live.id, provisional.params_of(live.id))
        live.removed, live.own.state = True, CellState(None)  # A `Ref` may keep the cell.
        for instance in list(live.keys.values()):
            self._cache.unload(instance)
        del services.directory.cells[live.id]
        if services.timers.forget_cell(live.id, keyed=bool(live.keyed_by)) or live.keyed_by or live.awaits:
            services.committer.edit().empty_node(live.id, live.path, services.clock(), detail)
        mailbox, live.own.mailbox = live.own.mailbox, Mailbox()
        # Its waits were deleted with its timers. The successor's turns begin them again.
        mailbox.queue.extendleft(mailbox.postponed.pop(x) for x in sorted(mailbox.postponed, reverse=True))
        has_mail = bool(mailbox.queue or mailbox.overflow or live.keyed_by)
        if successor and successor.keyed_by != live.keyed_by:
            successor = None
        for ask in services.asks.of_callee(live):
            if successor and services.reader.is_waiting(ask.message):
                services.asks.move_to_successor(ask, successor)
            else:
                services.asks.fail(ask.message, Undeliverable(DeadLetterCode.CELL_REMOVED.value, detail))
        if successor and has_mail:
            successor.own.mailbox = mailbox
            services.committer.edit().move_mail(live.id, successor.id)
            if live.keyed_by:
                services.keys.add_backlog(successor, max(live.backlog, 1), 1)
            self._stuck.move_to_successor(live, successor)
        elif has_mail:
            services.committer.edit().dead_letter_mail(live.id, live.path, services.clock(), detail)
            self._stuck.clear_all(live, "it was removed")
        services.sender.note_room()

    async def _keep_running(
        self, scope: anyio.CancelScope, live: LiveCell, cell: Cell, method: Method
    ) -> None:
        services, policy, failures = self._services, cell.supervision, 0
        with scope:
            # The task may have external effects, so commit the cell's creation first.
            await services.committer.flush()
            while True:
                began = anyio.current_time()
                try:
                    await method(cell, Ref(services.sender, live, own=True))
                    return
                except BaseException as error:
                    exit_if_forked(services.process, error)
                    if not is_failure(error):
                        raise
                    if isinstance(error, ColonyClosed) and services.sender.closed:
                        return
                    report = self._supervisor.record_failure(live, None, error)
                    wait = requested_wait(error)
                logger.error("%s: %s failed, and will be run again: %s", live.path, method.__name__, report)
                failures = 1 if anyio.current_time() - began > policy.rest else failures + 1
                await anyio.sleep(
                    max(wait or 0, backoff(failures, policy.backoff, policy.rest), SHORTEST_WAIT)
                )

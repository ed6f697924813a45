"""A durable outbox with a queue for each target. An item is marked sent only once the service has it.

Retries use timers and not `Retry`, which would block all of the cell's mail because of one target,
and would give up after a day. The names of the table, of the fields and of `Attempt` are in stored files.
"""

import logging
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from cells.alerts.outbox_order import first_to_drop, sending_order
from colony import Context, Message, State, Table, backoff

logger = logging.getLogger("colony")

MAX_WAITING = 1000
MAX_FINISHED = 1000
MAX_ITEMS = MAX_WAITING + MAX_FINISHED

_FIRST_WAIT, _LONGEST_WAIT = 5.0, 600.0
_LONGEST_URGENT_WAIT = 60.0
_LONGEST_REQUESTED_WAIT = 86400.0


class OutboxItem(Struct, kw_only=True):
    """A row of an outbox. A subclass adds what is sent, and to whom."""

    serial: int = 0
    status: Literal["waiting", "sent", "refused"] = "waiting"
    attempts: int = 0
    detail: str = ""
    delivered: list[str] = []
    """While it waits: the pieces that have arrived, as the last `AttemptResult` named them."""

    def queue(self) -> str:
        """Return the name of its target. It is logged, so it must contain no secret."""
        raise NotImplementedError

    def is_urgent(self) -> bool:
        return False

    def incidents(self) -> Collection[str] | None:
        """Return the keys of the incidents that it is about, or None if it may be about any."""
        return None


class AttemptResult(Struct, frozen=True):
    """How one attempt ended."""

    outcome: Literal["sent", "retry", "refused"]
    detail: str = ""
    wait: float = 0.0
    """The seconds that the service asked for."""
    pauses_all: bool = False
    """The wait holds for every target, because they share the service."""
    delivered: list[str] = []
    """The pieces that have arrived so far, if the item has several parts or recipients."""
    missed: list[str] = []
    """The recipients that do not have all of it."""


class OutboxState(State):
    serials: int = 0
    waiting: dict[str, list[int]] = {}
    """By target, oldest first. A target stays here when its queue is empty."""
    finished: list[int] = []
    due: dict[str, float] = {}
    """When to try again, for each target whose last attempt failed."""
    requested: list[str] = []
    """The targets whose service asked for that wait."""
    missed: dict[str, list[str]] = {}
    """By target, the recipients that its wait is for. Its other recipients get their items meanwhile."""
    not_before: float = 0.0
    """The end of a pause for all targets."""
    last_failure: float = 0.0
    """When the latest wait began. A clock that shows an earlier time has been set back."""
    dropped: dict[str, int] = {}
    """By target, how many items were dropped that no successful send has reported."""
    reporting: dict[str, int] = {}
    """By target, how many of those the item that is being sent reports. More may be dropped meanwhile."""


class Attempt(Message):
    """From the cell to itself. An extra one is harmless, and so is one for an unknown target."""

    target: str = ""


ItemT = TypeVar("ItemT", bound=OutboxItem)


class Outbox(Generic[ItemT]):
    """A cell's outbox during one turn. The cell's state is an `OutboxState`.

    The cell calls `resume` when it gets `Started`, and `attempt` when it gets an `Attempt`. A cell that
    sends outside its turns calls `take` and later `record` instead, for one item of a target at a time.
    """

    def __init__(self, table: Table[ItemT], ctx: Context[Any]) -> None:
        self._ctx = ctx
        self._rows = ctx.table(table)
        self._state: OutboxState = ctx.state

    async def add(self, item: ItemT) -> None:
        """Queue the item. If too many wait, the longest queue loses one."""
        state = self._state
        item.serial = state.serials = state.serials + 1
        self._rows.put(item)
        state.waiting.setdefault(item.queue(), []).append(item.serial)
        self._ctx.after_commit(Attempt(item.queue()))
        if item.is_urgent() and item.queue() not in (*state.requested, *state.missed):
            state.due.pop(item.queue(), None)  # The service may be back by now.
        if sum(map(len, state.waiting.values())) > MAX_WAITING:
            target = max(state.waiting, key=lambda name: len(state.waiting[name]))
            state.dropped[target] = state.dropped.get(target, 0) + 1
            serial = first_to_drop(await self._waiting(target)).serial
            state.waiting[target].remove(serial)
            await self._abandon(serial, f"dropped: over {MAX_WAITING:,} were waiting")

    async def resume(self) -> None:
        """Rebuild the queues from the table, which is the source of truth, and start an attempt for each."""
        state = self._state
        state.waiting, state.finished = {target: [] for target in state.waiting}, []
        async for item in self._rows:
            if item.status == "waiting":
                state.waiting.setdefault(item.queue(), []).append(item.serial)
            else:
                state.finished.append(item.serial)
        for target, queue in state.waiting.items():
            if queue:
                self._ctx.after_commit(Attempt(target))

    async def attempt(self, target: str, send: Callable[[ItemT], Awaitable[AttemptResult]]) -> ItemT | None:
        """Try the target's next item if that is due, and return it as it is afterwards."""
        if (taken := await self.take(target)) is None:
            return None
        try:
            result = await send(taken[0])
        except Exception as error:
            # A failed turn would set no timer, and the queue would stall. The error's text may hold a secret.
            result = AttemptResult("retry", f"sending failed ({type(error).__name__})")
        return await self.record(taken[0].serial, result)

    async def take(self, target: str) -> tuple[ItemT, list[str]] | None:
        """Return the item to send now, and the recipients to leave out. If one is due later, set a timer."""
        state, now, leave_out = self._state, self._now(), list[str]()
        if not state.waiting.get(target):
            return None
        if (wait := max(state.due.get(target, 0.0), state.not_before) - now) > 0:
            self._ctx.schedule(Attempt(target), after=wait, key=target)
            if not (leave_out := state.missed.get(target, [])):
                return None
        queue = await self._waiting(target)
        if len(queue) < len(state.waiting[target]):
            await self.resume()
            return None
        item = next((x for x in sending_order(queue) if not (leave_out and x.delivered)), None)
        if item is None:
            return None
        if target in state.dropped and not item.delivered:
            state.reporting[target] = state.dropped[target]
        return item, leave_out

    async def record(self, serial: int, result: AttemptResult) -> ItemT | None:
        """Note how an attempt ended, and return the item, unless that has been dropped meanwhile."""
        ctx, state, item = self._ctx, self._state, await self._rows.get(serial)
        if item is None or item.status != "waiting":
            return None
        target = item.queue()
        item.attempts, item.detail = item.attempts + 1, result.detail
        if result.outcome == "refused" or (result.outcome == "retry" and item.attempts == 1):
            logger.warning("%s cannot send to %s: %s", ctx.path, target, result.detail)
        if result.outcome == "retry":
            item.delivered = sorted({*item.delivered, *result.delivered})
            self._rows.put(item)
            await self._postpone(item, result)
            return item
        item.status = result.outcome
        state.waiting[target].remove(serial)
        self._end_wait(target)
        reported = state.reporting.pop(target, 0)
        if result.outcome == "sent" and (unreported := state.dropped.pop(target, 0) - reported) > 0:
            state.dropped[target] = unreported
        self._finish(item)
        if state.waiting[target]:
            ctx.after_commit(Attempt(target))
        return item

    async def move(self, old: str, new: str, readdress: Callable[[ItemT, str], ItemT]) -> None:
        """Remove a target, and move its waiting items to another."""
        state = self._state
        if dropped := state.dropped.get(old):
            state.dropped[new] = state.dropped.get(new, 0) + dropped
        moved = self._forget(old)
        for serial in moved:
            if item := await self._rows.get(serial):
                item.delivered = []
                self._rows.put(readdress(item, new))
        state.waiting[new] = sorted(state.waiting.get(new, []) + moved)
        self._ctx.after_commit(Attempt(new))

    async def remove(self, target: str, why: str) -> None:
        """Remove a target, and mark its waiting items as refused."""
        for serial in self._forget(target):
            await self._abandon(serial, why)

    async def _waiting(self, target: str) -> list[ItemT]:
        serials = self._state.waiting[target]
        if len(serials) == 1:
            return [item] if (item := await self._rows.get(serials[0])) else []
        rows = await self._rows.scan(after=serials[0] - 1, limit=MAX_ITEMS + 1)
        return [item for item in rows if item.status == "waiting" and item.queue() == target]

    def _end_wait(self, target: str) -> None:
        state = self._state
        state.due.pop(target, None)
        state.missed.pop(target, None)
        state.requested = [name for name in state.requested if name != target]

    def _forget(self, target: str) -> list[int]:
        self._end_wait(target)
        self._state.dropped.pop(target, None)
        self._state.reporting.pop(target, None)
        self._ctx.unschedule(target)
        return self._state.waiting.pop(target)

    def _now(self) -> float:
        """Return the time. If the clock has been set back, move the ends of all waits back with it."""
        state, now = self._state, self._ctx.now()
        if (set_back := state.last_failure - now) > 0:
            state.due = {target: due - set_back for target, due in state.due.items()}
            state.not_before -= set_back
            state.last_failure = now
        return now

    async def _postpone(self, item: ItemT, result: AttemptResult) -> None:
        ctx, state, target, now = self._ctx, self._state, item.queue(), self._now()
        requested, left = min(result.wait, _LONGEST_REQUESTED_WAIT), state.due.get(target, 0.0) - now
        urgent = any(each.is_urgent() for each in await self._waiting(target))
        wait = backoff(item.attempts, _FIRST_WAIT, _LONGEST_URGENT_WAIT if urgent else _LONGEST_WAIT)
        # Time is left if the item went to some recipients while the others wait.
        wait = max(left if left > 0 else wait, requested)
        self._end_wait(target)
        if requested:
            state.requested.append(target)
        elif item.delivered and result.missed:
            state.missed[target] = result.missed
            ctx.after_commit(Attempt(target))
        if result.pauses_all:
            state.not_before = now + requested
        state.due[target], state.last_failure = now + wait, now
        ctx.schedule(Attempt(target), after=wait, key=target)

    async def _abandon(self, serial: int, why: str) -> None:
        if item := await self._rows.get(serial):
            logger.error("%s will not send item %d to %s: %s", self._ctx.path, serial, item.queue(), why)
            item.status, item.detail = "refused", why
            self._finish(item)

    def _finish(self, item: ItemT) -> None:
        finished, item.delivered = self._state.finished, []
        self._rows.put(item)
        finished.append(item.serial)
        while len(finished) > MAX_FINISHED:
            self._rows.delete(finished.pop(0))

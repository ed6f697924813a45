"""A durable outbox with a queue for each target. An item is marked sent only once the service has it.

The waits are timers and not `Retry`, which would hold up all of the cell's mail for the sake of one target,
and would give up after a day. The names of the table, of the fields and of `Attempt` are in stored files.
"""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from colony import Context, Message, State, Table, backoff

logger = logging.getLogger("colony")

MAX_WAITING = 1000
MAX_FINISHED = 1000
MAX_ITEMS = MAX_WAITING + MAX_FINISHED

_FIRST_WAIT, _LONGEST_WAIT = 5.0, 600.0
_LONGEST_REQUESTED_WAIT = 86400.0


class OutboxItem(Struct, kw_only=True):
    """A row of an outbox. A subclass adds what is sent, and to whom."""

    serial: int = 0
    status: Literal["waiting", "sent", "refused"] = "waiting"
    attempts: int = 0
    detail: str = ""

    def queue(self) -> str:
        """Return the name of its target. That goes into the log, so it is no secret."""
        raise NotImplementedError


class Result(Struct, frozen=True):
    """How one attempt ended."""

    outcome: Literal["sent", "retry", "refused"]
    detail: str = ""
    wait: float = 0.0
    """The seconds that the service asked for."""
    pauses_all: bool = False
    """The wait holds for every target, because they share the service."""


class OutboxState(State):
    serials: int = 0
    waiting: dict[str, list[int]] = {}
    """By target, oldest first. A target stays here when its queue is empty."""
    finished: list[int] = []
    due: dict[str, float] = {}
    """When to try again, for each target whose last attempt failed."""
    not_before: float = 0.0
    """The end of a pause for all targets."""
    last_failure: float = 0.0
    """When the latest wait began. A clock that shows an earlier time has been set back."""
    dropped: dict[str, int] = {}
    """By target, the items that were dropped since it last took one."""


class Attempt(Message):
    """From the cell to itself. One too many does no harm, nor does one for no known target."""

    target: str = ""


ItemT = TypeVar("ItemT", bound=OutboxItem)


class Outbox(Generic[ItemT]):
    """A cell's outbox during one turn. The cell's state is an `OutboxState`.

    The cell calls `resume` when it gets `Started`, and `attempt` when it gets an `Attempt`.
    """

    def __init__(self, table: Table[ItemT], ctx: Context[Any]) -> None:
        self._ctx = ctx
        self._rows = ctx.table(table)
        self._state: OutboxState = ctx.state

    async def add(self, item: ItemT) -> None:
        """Queue the item. If too many wait, the longest queue loses its oldest."""
        state = self._state
        item.serial = state.serials = state.serials + 1
        self._rows.put(item)
        state.waiting.setdefault(item.queue(), []).append(item.serial)
        self._ctx.after_commit(Attempt(item.queue()))
        if sum(map(len, state.waiting.values())) > MAX_WAITING:
            target = max(state.waiting, key=lambda name: len(state.waiting[name]))
            state.dropped[target] = state.dropped.get(target, 0) + 1
            await self._abandon(state.waiting[target].pop(0), f"dropped: over {MAX_WAITING:,} were waiting")

    async def resume(self) -> None:
        """Build the queues from the rows, which are the record, and see to an attempt for each."""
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

    async def attempt(self, target: str, send: Callable[[ItemT], Awaitable[Result]]) -> ItemT | None:
        """Try the target's oldest item if that is due, and return it as it is afterwards."""
        ctx, state = self._ctx, self._state
        if not (queue := state.waiting.get(target)):
            return None
        now = self._now()
        if (wait := max(state.due.get(target, 0.0), state.not_before) - now) > 0:
            ctx.schedule(Attempt(target), after=wait, key=target)
            return None
        if (item := await self._rows.get(queue[0])) is None:
            await self.resume()
            return None
        try:
            result = await send(item)
        except Exception as error:
            # A failed turn would set no timer, and the queue would stand still. The text may hold a secret.
            result = Result("retry", f"sending failed ({type(error).__name__})")
        item.attempts, item.detail = item.attempts + 1, result.detail
        if result.outcome == "refused" or (result.outcome == "retry" and item.attempts == 1):
            logger.warning("%s cannot send to %s: %s", ctx.path, target, result.detail)
        if result.outcome == "retry":
            self._postpone(item, result)
            return item
        item.status = result.outcome
        del queue[0]
        state.due.pop(target, None)
        if result.outcome == "sent":
            state.dropped.pop(target, None)
        self._finish(item)
        if queue:
            ctx.after_commit(Attempt(target))
        return item

    async def move(self, old: str, new: str, readdress: Callable[[ItemT, str], ItemT]) -> None:
        """Forget a target, and give what waits for it to another."""
        state = self._state
        if dropped := state.dropped.get(old):
            state.dropped[new] = state.dropped.get(new, 0) + dropped
        moved = self._forget(old)
        for serial in moved:
            if item := await self._rows.get(serial):
                self._rows.put(readdress(item, new))
        state.waiting[new] = sorted(state.waiting.get(new, []) + moved)
        self._ctx.after_commit(Attempt(new))

    async def remove(self, target: str, why: str) -> None:
        """Forget a target, and mark what waits for it as refused."""
        for serial in self._forget(target):
            await self._abandon(serial, why)

    def _forget(self, target: str) -> list[int]:
        self._state.due.pop(target, None)
        self._state.dropped.pop(target, None)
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

    def _postpone(self, item: ItemT, result: Result) -> None:
        ctx, state, target = self._ctx, self._state, item.queue()
        requested = min(result.wait, _LONGEST_REQUESTED_WAIT)
        wait = max(backoff(item.attempts, _FIRST_WAIT, _LONGEST_WAIT), requested)
        state.last_failure = now = self._now()
        if result.pauses_all:
            state.not_before = now + requested
        state.due[target] = now + wait
        ctx.schedule(Attempt(target), after=wait, key=target)
        self._rows.put(item)

    async def _abandon(self, serial: int, why: str) -> None:
        if item := await self._rows.get(serial):
            logger.error("%s will not send item %d to %s: %s", self._ctx.path, serial, item.queue(), why)
            item.status, item.detail = "refused", why
            self._finish(item)

    def _finish(self, item: ItemT) -> None:
        finished = self._state.finished
        self._rows.put(item)
        finished.append(item.serial)
        while len(finished) > MAX_FINISHED:
            self._rows.delete(finished.pop(0))

"""Messages that cells scheduled for themselves. One that fell due while the colony was down fires at boot.

Timers follow the colony's clock, which jumps when it is set and when the machine wakes. When it goes back,
a timer that was set for a wait is brought forward, so that it never has longer to go than that wait.

A million keys may each have a timer, so of the keys' timers only the earliest are in memory.
"""

import heapq
import math
from collections.abc import Callable, Mapping

import anyio
import anyio.lowlevel
from msgspec.structs import replace

from colony.ledger.boot_snapshot import BootSnapshot
from colony.ledger.committer import Committer
from colony.ledger.key_timers import KeyTimers, TimerPosition
from colony.ledger.records import CELL_TIMERS, Address, TimerRecord
from colony.ledger.runtime_reader import RuntimeReader
from colony.runtime.delivery import MessageDelivery
from colony.runtime.directory import Directory, LiveCell
from colony.runtime.outgoing import Outgoing

MAX_TIMERS_A_CELL = 100_000
MAX_TIMERS_A_KEY = 1000
MAX_TIMER_BYTES = 64 << 10
SHORTEST_PERIOD = 0.001

MOST_IN_MEMORY = 16_384
"""The most key timers kept in memory, not counting those that are not yet on disk."""

_LONGEST_SLEEP = 60.0
_FIRED_AT_ONCE = 1024
_FIRST_PLACE = -math.inf, 0, "", ""


def timer_name(key: str) -> str:
    """A timer that was given no key is named for its turn's message, and begins with `#`."""
    if len(key.encode()) > 1024:
        raise ValueError("a timer's key may take at most 1,024 bytes")
    return f"={key}"


def new_timer(
    payload: Outgoing,
    now: float,
    after: float | None,
    at: float | None,
    every: float | None,
    before: TimerRecord | None,
) -> TimerRecord:
    """Check what `ctx.schedule` was given. `before` is the timer that this one replaces."""
    route, type_id, body, *_ = payload
    if (after is not None and at is not None) or (after is None and at is None and every is None):
        raise TypeError("schedule takes after= or at=, or every= with or without one of them")
    if every is not None and not SHORTEST_PERIOD <= every < math.inf:
        raise ValueError(f"every is a finite number of seconds, at least {SHORTEST_PERIOD}; not {every!r}")
    if len(body) > MAX_TIMER_BYTES:
        raise ValueError(f"a scheduled message may take at most {MAX_TIMER_BYTES:,} bytes")
    if after is None and at is None and before and before.every == every:
        return replace(before, route=route, type_id=type_id, body=body)
    wait = None if at is not None else max(float(after if after is not None else every or 0), 0.0)
    if not math.isfinite(due := float(now + (wait or 0) if at is None else at)):
        raise ValueError(f"a timer needs a finite time, not {due}")
    return TimerRecord(due, route, type_id, body, wait, None if every is None else float(every))


class Timers:
    def __init__(
        self,
        committer: Committer,
        reader: RuntimeReader,
        on_disk: KeyTimers,
        directory: Directory,
        delivery: MessageDelivery,
        clock: Callable[[], float],
        stored: BootSnapshot,
        on_due: Callable[[LiveCell, str, str], None],
    ) -> None:
        """`on_due` takes the cell, key and name of each of the runtime's own timers when it fires."""
        self._committer = committer
        self._reader = reader
        self._on_disk = on_disk
        self._directory = directory
        self._delivery = delivery
        self._clock = clock
        self._on_due = on_due
        self._set: dict[Address, dict[str, TimerRecord]] = {}
        self._count = self._key_timer_count = 0
        self._horizon: TimerPosition | None = _FIRST_PLACE if stored.has_key_timers else None
        """Keys' timers beyond this are only on disk. With None, all are in memory."""
        self._max_key_timers = MOST_IN_MEMORY
        self._disk_is_changing = False
        # Replaced and cancelled timers stay in the heap until they reach the top or outnumber the rest.
        self._heap: list[tuple[float, int, Address, str, TimerRecord]] = []
        self._serial = 0
        self._sleep = anyio.CancelScope()
        self._latest = math.inf
        """The latest time seen. What the clock said before this boot is unknown."""
        for node, name, timer in stored.timers:
            self._remember((node, ""), name, timer)

    def of(self, address: Address) -> Mapping[str, TimerRecord]:
        if address[1] and self._horizon:
            return self._on_disk.of(address)
        return self._set.get(address, {})

    def set(self, address: Address, name: str, timer: TimerRecord | None) -> None:
        """Replace the instance's timer with this name, or with None cancel it."""
        self._forget(address, name)
        self._committer.edit().set_timer(address, name, timer)
        if timer is None:
            return
        if timer.after is not None:
            self._latest = max(self._latest, timer.due - timer.after - SHORTEST_PERIOD)
        if not address[1] or self._horizon is None or (timer.due, *address, name) <= self._horizon:
            self._remember(address, name, timer)
            if self._heap[0][-1] is timer:
                self._sleep.cancel()
            if self._key_timer_count > self._max_key_timers:
                self._drop_key_timers()

    def forget_cell(self, node: int, *, keyed: bool) -> bool:
        """Drop a cell's timers from memory alone, and return whether there were any."""
        before = self._count
        for address in [x for x in self._set if x[0] == node] if keyed else [(node, "")]:
            for name in list(self._set.get(address, ())):
                self._forget(address, name)
        return self._count < before

    def _remember(self, address: Address, name: str, timer: TimerRecord) -> None:
        self._set.setdefault(address, {})[name] = timer
        self._count += 1
        self._key_timer_count += bool(address[1])
        self._serial += 1
        if len(self._heap) > 2 * self._count + 64:
            self._heap = sorted(entry for entry in self._heap if self._is_current(*entry[2:]))
        heapq.heappush(self._heap, (timer.due, self._serial, address, name, timer))

    def _forget(self, address: Address, name: str) -> None:
        if (timers := self._set.get(address)) and timers.pop(name, None):
            self._count -= 1
            self._key_timer_count -= bool(address[1])
            if not timers:
                del self._set[address]

    def _is_current(self, address: Address, name: str, timer: TimerRecord) -> bool:
        return self._set.get(address, {}).get(name) is timer

    def _drop_key_timers(self) -> None:
        """Drop the keys' timers from memory. The earliest are read when they are next needed."""
        self._set = {address: timers for address, timers in self._set.items() if not address[1]}
        self._heap = sorted(entry for entry in self._heap if self._is_current(*entry[2:]))
        self._count, self._key_timer_count, self._horizon = (
            self._count - self._key_timer_count,
            0,
            _FIRST_PLACE,
        )
        self._sleep.cancel()

    @property
    def next_due(self) -> float:
        while self._horizon and not self._key_timer_count and not self._disk_is_changing:
            page, self._horizon = self._on_disk.page(self._horizon, MOST_IN_MEMORY // 16 + 1)
            for (_, node, key, name), timer in page:
                self._remember((node, key), name, timer)
            self._max_key_timers = self._key_timer_count + MOST_IN_MEMORY
        while self._heap and not self._is_current(*self._heap[0][2:]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    async def fire_due(self) -> None:
        while True:
            if (now := self._clock()) < self._latest or self._disk_is_changing:
                await self._bring_forward(now)
            self._latest = now
            for _ in range(_FIRED_AT_ONCE):
                if self.next_due > now:
                    return
                _, _, address, name, timer = self._heap[0]
                self._fire(address, name, timer, now)
            await self._committer.wait_for_room()
            await anyio.lowlevel.checkpoint()

    def _fire(self, address: Address, name: str, timer: TimerRecord, now: float) -> None:
        cell, sent = self._directory.cells[address[0]], timer.last_sent
        self.set(address, name, None)
        if name[0] not in CELL_TIMERS:
            self._on_due(cell, address[1], name)
            return
        # A cell that is behind gets one message of a series.
        if not (sent and self._reader.is_waiting(sent)):
            payload = timer.route, timer.type_id, timer.body, None, None
            sent = self._delivery.send_self(cell, payload, address[1])
        if timer.every is not None:
            due = timer.due + timer.every * ((now - timer.due) // timer.every + 1)
            due = due if due > now else now + timer.every
            self.set(address, name, replace(timer, due=due, after=timer.every, last_sent=sent))

    async def _bring_forward(self, now: float) -> None:
        for address, timers in list(self._set.items()):
            for name, timer in list(timers.items()):
                if timer.after is not None and timer.due > now + timer.after:
                    self.set(address, name, replace(timer, due=now + timer.after))
        if self._horizon:
            self._disk_is_changing = True
            await self._committer.flush()
            self._committer.edit().bring_timers_forward(now)
            await self._committer.flush()
            self._disk_is_changing = False
            self._drop_key_timers()

    async def run(self) -> None:
        while True:
            await self.fire_due()
            wait = self.next_due - self._latest
            with anyio.CancelScope() as self._sleep:
                await anyio.sleep(
                    wait if wait == math.inf else min(max(wait, SHORTEST_PERIOD), _LONGEST_SLEEP)
                )

"""Messages that cells scheduled for themselves. One that fell due while the colony was down fires at boot."""

import heapq
import math
from collections.abc import Callable, Iterable

import anyio
from msgspec import Struct
from msgspec.structs import astuple

from colony.ledger.drivers import Row
from colony.ledger.journal import Journal
from colony.runtime.actor import Actor
from colony.runtime.post import Post

MAX_TIMERS_A_CELL = 100_000
MAX_TIMER_BYTES = 64 << 10

# Timers follow the wall clock, which jumps when it is set and when the machine wakes: never sleep long.
_LONGEST_SLEEP = 60.0
_SHORTEST_SLEEP = 0.001


class Timer(Struct, frozen=True):
    due: float
    route: str
    body: bytes


class Timers:
    def __init__(
        self,
        journal: Journal,
        post: Post,
        actors: dict[int, Actor],
        clock: Callable[[], float],
        stored: Iterable[Row],
    ) -> None:
        self._journal = journal
        self._post = post
        self._actors = actors
        self._clock = clock
        self._set: dict[int, dict[str, Timer]] = {}
        self._count = 0
        # Replaced and cancelled timers stay in the heap until they surface or outnumber the rest.
        self._heap: list[tuple[float, int, int, str, Timer]] = []
        self._serial = 0
        self._sleep = anyio.CancelScope()
        for cell, key, *timer in stored:
            self._remember(cell, key, Timer(*timer))

    def count(self, cell: int) -> int:
        return len(self._set.get(cell, ()))

    def set(self, cell: int, key: str, timer: Timer | None) -> None:
        """Replace the cell's timer with this key, or with None cancel it."""
        if self._set.get(cell, {}).pop(key, None):
            self._count -= 1
        self._journal.edit().set("timers", (cell, key), astuple(timer) if timer else None)
        if timer:
            self._remember(cell, key, timer)
            if self._heap[0][-1] is timer:
                self._sleep.cancel()

    def cancel_all(self, cell: int) -> None:
        for key in list(self._set.get(cell, ())):
            self.set(cell, key, None)

    def _remember(self, cell: int, key: str, timer: Timer) -> None:
        self._set.setdefault(cell, {})[key] = timer
        self._count += 1
        self._serial += 1
        if len(self._heap) > 2 * self._count + 64:
            self._heap = sorted(entry for entry in self._heap if self._stands(*entry[2:]))
        heapq.heappush(self._heap, (timer.due, self._serial, cell, key, timer))

    def _stands(self, cell: int, key: str, timer: Timer) -> bool:
        return self._set[cell].get(key) is timer

    @property
    def next_due(self) -> float:
        while self._heap and not self._stands(*self._heap[0][2:]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def fire_due(self) -> None:
        now = self._clock()
        while self.next_due <= now:
            _, _, cell, key, timer = self._heap[0]
            self.set(cell, key, None)
            self._post.send_self(self._actors[cell], timer.route, timer.body)

    async def run(self) -> None:
        while True:
            self.fire_due()
            wait = self.next_due - self._clock()
            with anyio.CancelScope() as self._sleep:
                await anyio.sleep(
                    wait if wait == math.inf else min(max(wait, _SHORTEST_SLEEP), _LONGEST_SLEEP)
                )

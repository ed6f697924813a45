"""Messages that cells scheduled for themselves. One that fell due while the colony was down fires at boot.

Timers follow the colony's clock, which jumps when it is set and when the machine wakes. When it goes back,
a timer that was set for a wait is brought forward, so that it never has longer to go than that wait.
"""

import heapq
import math
from collections.abc import Callable, Iterable

import anyio
from msgspec.structs import replace

from colony.ledger.committer import Committer
from colony.ledger.reader import Reader
from colony.ledger.records import Timer
from colony.runtime.delivery import Delivery
from colony.runtime.directory import Directory
from colony.runtime.outgoing import Outgoing

MAX_TIMERS_A_CELL = 100_000
MAX_TIMER_BYTES = 64 << 10
SHORTEST_PERIOD = 0.001

_LONGEST_SLEEP = 60.0


def timer_name(key: str) -> str:
    """A timer that was given no key is named for its turn's message, and begins with `#`."""
    if len(key.encode()) > 1024:
        raise ValueError("a timer's key may take at most 1,024 bytes")
    return f"={key}"


def new_timer(
    what: Outgoing,
    now: float,
    after: float | None,
    at: float | None,
    every: float | None,
    before: Timer | None,
) -> Timer:
    """Check what `ctx.schedule` was given. `before` is the timer that this one replaces."""
    route, type_id, body, *_ = what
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
    return Timer(due, route, type_id, body, wait, None if every is None else float(every))


class Timers:
    def __init__(
        self,
        committer: Committer,
        reader: Reader,
        directory: Directory,
        delivery: Delivery,
        clock: Callable[[], float],
        stored: Iterable[tuple[int, str, Timer]],
    ) -> None:
        self._committer = committer
        self._reader = reader
        self._directory = directory
        self._delivery = delivery
        self._clock = clock
        self._set: dict[int, dict[str, Timer]] = {}
        self._count = 0
        # Replaced and cancelled timers stay in the heap until they surface or outnumber the rest.
        self._heap: list[tuple[float, int, int, str, Timer]] = []
        self._serial = 0
        self._sleep = anyio.CancelScope()
        self._latest = math.inf
        """The latest time seen. What the clock said before this boot is unknown."""
        for node, name, timer in stored:
            self._remember(node, name, timer)

    def count(self, node: int) -> int:
        return len(self._set.get(node, ()))

    def get(self, node: int, name: str) -> Timer | None:
        return self._set.get(node, {}).get(name)

    def set(self, node: int, name: str, timer: Timer | None) -> None:
        """Replace the cell's timer with this name, or with None cancel it."""
        if self._set.get(node, {}).pop(name, None):
            self._count -= 1
        self._committer.edit().set_timer(node, name, timer)
        if timer:
            self._remember(node, name, timer)
            if timer.after is not None:
                self._latest = max(self._latest, timer.due - timer.after - SHORTEST_PERIOD)
            if self._heap[0][-1] is timer:
                self._sleep.cancel()

    def cancel_all(self, node: int) -> None:
        for name in list(self._set.get(node, ())):
            self.set(node, name, None)
        self._set.pop(node, None)

    def _remember(self, node: int, name: str, timer: Timer) -> None:
        self._set.setdefault(node, {})[name] = timer
        self._count += 1
        self._serial += 1
        if len(self._heap) > 2 * self._count + 64:
            self._heap = sorted(entry for entry in self._heap if self._stands(*entry[2:]))
        heapq.heappush(self._heap, (timer.due, self._serial, node, name, timer))

    def _stands(self, node: int, name: str, timer: Timer) -> bool:
        return self.get(node, name) is timer

    @property
    def next_due(self) -> float:
        while self._heap and not self._stands(*self._heap[0][2:]):
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def fire_due(self) -> None:
        now = self._clock()
        if now < self._latest:
            self._bring_forward(now)
        self._latest = now
        while self.next_due <= now:
            _, _, node, name, timer = self._heap[0]
            self.set(node, name, self._fire(node, timer, now))

    def _fire(self, node: int, timer: Timer, now: float) -> Timer | None:
        """Return what takes the timer's place."""
        sent = timer.last_sent
        # A cell that is behind gets one message of a series.
        if not (sent and self._reader.is_waiting(sent)):
            what = timer.route, timer.type_id, timer.body, None, None
            sent = self._delivery.send_self(self._directory.instances[node], what)
        if timer.every is None:
            return None
        due = timer.due + timer.every * ((now - timer.due) // timer.every + 1)
        return replace(timer, due=due if due > now else now + timer.every, after=timer.every, last_sent=sent)

    def _bring_forward(self, now: float) -> None:
        for node, timers in self._set.items():
            for name, timer in list(timers.items()):
                if timer.after is not None and timer.due > now + timer.after:
                    self.set(node, name, replace(timer, due=now + timer.after))

    async def run(self) -> None:
        while True:
            self.fire_due()
            wait = self.next_due - self._latest
            with anyio.CancelScope() as self._sleep:
                await anyio.sleep(
                    wait if wait == math.inf else min(max(wait, SHORTEST_PERIOD), _LONGEST_SLEEP)
                )

"""How many turns of one cell may run at once, and how many may start in a period. No I/O."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

from colony.cellspec import CellSpec

T = TypeVar("T")


class Limits(Generic[T]):
    """`T` is an instance of the cell."""

    def __init__(self, spec: CellSpec) -> None:
        self.concurrency, self.overlaps, rate = spec.concurrency, spec.overlaps, spec.rate_limit
        self.only_counts = not (self.overlaps or rate)
        """Whether a turn below the concurrency limit only needs to be counted."""
        self.running: dict[int, T] = {}
        """The instances with a running turn, by message id."""
        self.blocked: OrderedDict[T, None] = OrderedDict()
        """The instances that are ready but blocked by a limit, in order."""
        self.exempt: dict[int, str] = {}
        """By message, the keys of the asks that a running turn waits for, and that may exceed the limit."""
        self.starts: deque[float] | None = deque(maxlen=rate[0]) if rate else None
        self.seconds = rate[1] if rate else 0.0
        self.is_timed = False
        """Whether a callback is set for when the rate allows the next turn."""

    def seconds_to_wait(self, now: float) -> float:
        starts = self.starts
        return starts[0] + self.seconds - now if starts and len(starts) == starts.maxlen else 0.0

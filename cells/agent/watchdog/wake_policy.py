"""When to wake an agent, and when to give up. No I/O."""

from enum import Enum, auto

from msgspec import Struct

MAX_UNANSWERED = 2


class Timing(Struct, frozen=True):
    after: float
    echo: float
    longest_sleep: float


class WakeStep(Enum):
    WAIT = auto()
    WAKE = auto()
    GIVE_UP = auto()


class WakeState(Struct):
    alive_at: float | None = None
    """The last sign of life, or else when the watchdog started."""
    next_wake: float | None = None
    wakes: int = 0
    unanswered: int = 0
    sent_at: float = 0.0
    stopped: bool = False

    def mark_alive(self, now: float) -> None:
        self.alive_at, self.unanswered, self.stopped = now, 0, False

    def set_next_wake(self, timing: Timing, next_wake: float | None, now: float) -> None:
        # One wrong date must not switch the watchdog off.
        self.next_wake = None if next_wake is None else min(now + timing.longest_sleep, next_wake)

    def clamp_times(self, timing: Timing, now: float) -> None:
        """If the clock was set back, stored times in the future must not delay the next wake."""
        self.alive_at, self.sent_at = self.alive_at and min(self.alive_at, now), min(self.sent_at, now)
        self.set_next_wake(timing, self.next_wake, now)

    def due(self, timing: Timing) -> float:
        """Return when the next step is due. A scheduled wake that the agent missed counts as none."""
        since = self.sent_at if self.unanswered else max(self.alive_at or 0.0, self.next_wake or 0.0)
        return since + timing.after

    def step(self, timing: Timing, now: float) -> WakeStep:
        if self.stopped or now < self.due(timing):
            return WakeStep.WAIT
        return WakeStep.WAKE if self.unanswered < MAX_UNANSWERED else WakeStep.GIVE_UP

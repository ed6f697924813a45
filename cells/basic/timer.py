"""A cell that emits ticks at an interval or on a cron schedule."""

import math
from zoneinfo import ZoneInfo

from cronsim import CronSimError

from cells.basic.cron import is_fixed_time, next_time
from colony import Cell, Context, Message, Started, State, handler, seconds

SHORTEST_PERIOD = 0.01
_LONGEST_CRON_WAIT = 60.0
"""A cron timer reads the clock this often, to notice that it has been set back."""
_MAX_CLOCK_CORRECTION = 3 * 3600.0
"""As in Vixie cron, a clock that is set back by less than this repeats no fixed-time job."""


class Tick(Message):
    at: float = 0.0
    """When it was due, in seconds since the epoch."""


class _Due(Message):
    at: float


class _Schedule(State):
    rule: str = ""
    """The params that `due` was worked out from."""
    due: float | None = None
    set_at: float = math.inf
    """What the clock said when the timer was last set. If that is unknown, `due` is checked."""


class Timer(Cell):
    """Emits a Tick on a period or a cron schedule. Ticks missed while the colony was down come as one."""

    every: str | None = None
    """A duration; 1m unless `cron` is given."""
    cron: str | None = None
    timezone: str | None = None
    """For `cron`, a name such as Europe/Berlin. The default is the machine's."""
    at_start: bool = False
    """Also tick whenever the cell starts, and count the period from there."""

    emits = (Tick,)

    def __post_init__(self) -> None:
        if self.cron is None:
            if self.timezone is not None:
                raise ValueError("timezone goes with cron")
            if self._period < SHORTEST_PERIOD:
                raise ValueError(f"every must be {SHORTEST_PERIOD * 1000:g}ms or longer")
        elif self.every is not None:
            raise ValueError("give every or cron, not both")
        else:
            try:
                self._next_tick(0, 0)
            except CronSimError as error:
                raise ValueError(
                    f"{self.cron!r} is not a cron schedule ({error}); try '30 7 * * mon-fri'"
                ) from None
            except (LookupError, OSError, ValueError):
                raise ValueError(
                    f"{self.timezone!r} is not a time zone; write one like Europe/Berlin"
                ) from None

    @property
    def _period(self) -> float:
        return seconds("1m" if self.every is None else self.every)

    def _next_tick(self, last: float, now: float) -> float | None:
        """Return the first tick after `now`, aligned with the one that was due at `last`."""
        if self.cron is None:
            return last + self._period * (max(now - last, 0) // self._period + 1)
        return next_time(self.cron, None if self.timezone is None else ZoneInfo(self.timezone), now)

    @handler
    async def start(self, _: Started, ctx: Context[_Schedule]) -> None:
        state, rule, now = ctx.state, repr((self.every, self.cron, self.timezone)), ctx.now()
        if self.at_start:
            ctx.emit(Tick(now))
        if rule != state.rule or self.at_start or state.due is None:
            due = self._next_tick(now, now)
        elif self.cron is None:
            due = min(state.due, now + self._period)
        else:
            due = self._corrected(state.due, state.set_at, now)
        state.rule = rule
        self._set(due, now, ctx)

    @handler
    async def _tick(self, fired: _Due, ctx: Context[_Schedule]) -> None:
        state, now, due = ctx.state, ctx.now(), fired.at
        if due != state.due:  # Outdated: it fired just before a start that set a new time.
            return
        if self.cron is None:
            due = min(due, now)  # It is early if the clock has gone back.
        elif now < state.set_at:
            # The wait restarted when the clock went back.
            due = self._corrected(due, state.set_at, now - self._wait(due, state.set_at))
        if due <= now:
            ctx.emit(Tick(due))
        self._set(self._next_tick(due, now) if due <= now else due, now, ctx)

    def _corrected(self, due: float, set_at: float, since: float) -> float:
        """Return when a cron timer is due, given that the clock went from `set_at` to `since`."""
        if set_at - since <= (_MAX_CLOCK_CORRECTION if is_fixed_time(self.cron or "") else 0):
            return due
        return min(due, self._next_tick(since, since) or due)

    def _wait(self, due: float, now: float) -> float:
        return min(max(due - now, 0), self._longest_wait)

    @property
    def _longest_wait(self) -> float:
        return self._period if self.cron is None else _LONGEST_CRON_WAIT

    def _set(self, due: float | None, now: float, ctx: Context[_Schedule]) -> None:
        ctx.state.due, ctx.state.set_at = due, now
        if due is None:
            ctx.unschedule("tick")
        else:
            # Use a delay, which the runtime shortens when the clock goes back. Repeat in case a turn is lost.
            ctx.schedule(_Due(due), after=self._wait(due, now), every=self._longest_wait, key="tick")

from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from colony import Cell, Context, Message, Started, State, handler, seconds

SHORTEST_PERIOD = 0.01


class Tick(Message):
    at: float = 0.0
    """When it was due, in seconds since the epoch."""


class _Due(Message):
    at: float


class _Schedule(State):
    rule: str = ""
    """The params that `due` was worked out from."""
    due: float | None = None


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
                self._after(0, 0)
            except CronSimError as error:
                raise ValueError(
                    f"{self.cron!r} is no cron schedule ({error}); try '30 7 * * mon-fri'"
                ) from None
            except (LookupError, OSError, ValueError):
                raise ValueError(f"{self.timezone!r} is no time zone; write one like Europe/Berlin") from None

    @property
    def _period(self) -> float:
        return seconds("1m" if self.every is None else self.every)

    def _after(self, last: float, now: float) -> float | None:
        """Return the first tick after `now`, in step with the one that was due at `last`."""
        if self.cron is None:
            return last + self._period * (max(now - last, 0) // self._period + 1)
        zone = None if self.timezone is None else ZoneInfo(self.timezone)
        tick = next(CronSim(self.cron, datetime.fromtimestamp(max(last, now), zone)), None)
        return tick.timestamp() if tick else None

    @handler
    async def start(self, _: Started, ctx: Context[_Schedule]) -> None:
        rule, now = repr((self.every, self.cron, self.timezone)), ctx.now()
        if self.at_start:
            ctx.emit(Tick(now))
        unchanged = rule == ctx.state.rule and not self.at_start
        ctx.state.rule = rule
        _set(ctx, ctx.state.due if unchanged else self._after(now, now))

    @handler
    async def _tick(self, due: _Due, ctx: Context[_Schedule]) -> None:
        if due.at == ctx.state.due:  # Otherwise it fired just before a start that set another.
            ctx.emit(Tick(due.at))
            _set(ctx, self._after(due.at, ctx.now()))


def _set(ctx: Context[_Schedule], due: float | None) -> None:
    ctx.state.due = due
    if due is not None:
        ctx.schedule(_Due(due), at=due, key="tick")

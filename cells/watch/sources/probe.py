"""The base class of the sources that run checks periodically."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, ClassVar, Literal

import anyio
from msgspec import Meta
from msgspec.structs import replace

from cells.alerts.messages import Readings, SourceReading
from cells.alerts.redaction import redact
from cells.host import TIMEOUT, in_thread
from cells.watch.supervision import FAIL_FAST_SUPERVISION
from colony import Cell, Context, Message, Started, State, handler, seconds

HEARTBEAT = 60.0

Name = Annotated[str, Meta(min_length=1, max_length=500)]
CheckSeverity = Literal["warning", "critical"]
"""The severity that an owner can give a check."""
Kept = dict[str, float]


class PollingState(State):
    """Numbers that a probe keeps between checks, by source."""

    kept: dict[str, dict[str, float]] = {}
    guests: dict[str, float] = {}
    """Temporary sources that are not in the params, each with its expiry time."""


class Look(Message):
    pass


Sensor = Callable[[str, Kept, float], Awaitable[SourceReading | None]]
"""Takes the source's name, its kept numbers and the time. Returns None on timeout."""


def period(every: str) -> float:
    if not 0.1 <= (length := seconds(every)) <= 86400:
        raise ValueError(f"every is {every}; it must be from 100ms to 1d")
    return length


def threaded(
    look: Callable[[str, Kept, float], SourceReading], severity: CheckSeverity | None = None
) -> Sensor:
    """A `severity` replaces that of each check."""

    def with_severity(source: str, kept: Kept, now: float) -> SourceReading:
        reading = look(source, kept, now)
        return replace(reading, checks=[replace(x, severity=severity or x.severity) for x in reading.checks])

    return lambda source, kept, now: in_thread(with_severity, source, kept, now)


async def take_readings(
    sensors: Mapping[str, Sensor], kept: dict[str, Kept], now: float, timeout: float = TIMEOUT
) -> list[SourceReading]:
    """Run each sensor in its own task. An error or a timeout makes only that source blind."""
    readings = {source: SourceReading(source, f"no answer within {timeout:g} seconds") for source in sensors}

    async def run_sensor(source: str) -> None:
        try:
            reading = await sensors[source](source, kept[source], now)
        except Exception as error:
            reading = SourceReading(
                source, getattr(error, "strerror", None) or str(error) or type(error).__name__
            )
        if reading:
            checks = [replace(check, summary=redact(check.summary)[:300]) for check in reading.checks]
            readings[source] = replace(
                reading, blind=reading.blind and redact(reading.blind)[:300], checks=checks
            )

    with anyio.move_on_after(timeout):
        async with anyio.create_task_group() as tasks:
            for source in sensors:
                tasks.start_soon(run_sensor, source)
    return list(readings.values())


class PollingSource(Cell):
    every: str = "1m"

    emits = (Readings,)
    supervision = FAIL_FAST_SUPERVISION
    touches_host = True
    longest_look: ClassVar[float] = TIMEOUT

    def __post_init__(self) -> None:
        period(self.every)

    def sensors(self) -> Mapping[str, Sensor]:
        raise NotImplementedError

    def temporary_sensor(self, source: str) -> Sensor:
        raise NotImplementedError

    @handler
    async def _started(self, _: Started, ctx: Context[PollingState]) -> None:
        ctx.schedule(Look(), after=0, every=period(self.every), key="look")

    @handler
    async def _look(self, _: Look, ctx: Context[PollingState]) -> None:
        await self.look(ctx)

    async def look(self, ctx: Context[PollingState]) -> None:
        now = ctx.now()
        guests = ctx.state.guests = {
            source: until for source, until in ctx.state.guests.items() if until > now
        }
        sensors = {**self.sensors(), **{source: self.temporary_sensor(source) for source in guests}}
        kept = ctx.state.kept = {source: ctx.state.kept.get(source, {}) for source in sensors}
        ctx.emit(Readings(await take_readings(sensors, kept, now, self.longest_look), period(self.every)))
        if sensors:
            ctx.schedule(Look(), every=period(self.every), key="look")
        else:
            ctx.unschedule("look")

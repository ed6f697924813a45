"""The `pulse` cell: heartbeats to a dead-man URL, systemd's watchdog or a file."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from msgspec import Meta, Struct, field

from cells.liveness.urls import check_url, why_failed
from cells.systemd import is_listening, notify, watchdog_pid_warning, watchdog_seconds
from colony import Cell, ColonyError, Context, Message, Started, State, Table, handler, seconds

logger = logging.getLogger("colony")

_SEND_TIMEOUT = 10.0


class Outlet(Struct, frozen=True):
    name: str
    at: float
    trouble: str | None


OUTLETS = Table("outlets", Outlet, key="name")


class PulseState(State):
    checked: float = 0.0
    worked: dict[str, float] = {}
    """When each cell of `of` was last found to have completed a turn."""
    sent: float = 0.0


class Due(Message):
    pass


class Beat(Message):
    pass


class Pulse(Cell):
    """Tells a dead-man URL, systemd or a file that the colony completes turns."""

    every: str = "1m"
    url: str | None = None
    file: Annotated[str, Meta(pattern=r"\A[^\x00]{1,4000}\Z")] | None = None
    systemd: bool = False
    """Feed the watchdog of the unit, twice in each of its periods."""
    of: Annotated[list[str], Meta(max_length=32)] = field(default_factory=list)
    """Cells that must each have completed a turn `within`, or there is no beat."""
    within: str = "20m"

    guarded = True
    touches_host = True

    def __post_init__(self) -> None:
        check_url("url", self.url)
        if not 0.1 <= seconds(self.every) <= min(seconds(self.within), 86400):
            raise ValueError(f"every is {self.every}; it must be from 100ms to within ({self.within}) or 1d")

    def addressees(self) -> list[str]:
        return self.of

    @property
    def _period(self) -> float:
        every, limit = seconds(self.every), self.systemd and watchdog_seconds()
        return min(every, max(limit / 2, 0.1)) if limit else every

    @handler
    async def _started(self, _: Started, ctx: Context[PulseState]) -> None:
        ctx.state = PulseState(ctx.now(), dict.fromkeys(self.of, ctx.now()))
        for name in "work", "systemd", "file", "url":
            ctx.table(OUTLETS).delete(name)
        ctx.schedule(Due(), after=0, every=self._period, key="due")

    @handler
    async def _due(self, _: Due, ctx: Context[PulseState]) -> None:
        state, now = ctx.state, ctx.now()
        for path in self.of:
            # A time from a clock that has since gone back must not keep the beat going.
            state.worked[path] = min(state.worked.get(path, 0), now)
            with suppress(ColonyError):  # A missing cell counts as idle.
                if (await ctx.stats(path, since=state.checked)).turns:
                    state.worked[path] = now
        state.checked = now
        idle = [path for path in self.of if now - state.worked[path] > seconds(self.within)]
        why = f"no beat is sent: {', '.join(idle)} completed no turn within {self.within}" if idle else None
        await _record_status("work", why, ctx)
        if not idle:
            ctx.after_commit(Beat())  # So a colony that cannot commit sends no heartbeat.

    @handler
    async def _beat(self, _: Beat, ctx: Context[PulseState]) -> None:
        if self.systemd and is_listening():
            warning = watchdog_pid_warning()
            await _record_status(
                "systemd", notify("READY=1" if warning else "READY=1\nWATCHDOG=1") or warning, ctx
            )
        if abs(ctx.now() - ctx.state.sent) < seconds(self.every) - self._period / 2:
            return
        ctx.state.sent = ctx.now()
        for name, where, send in ("file", self.file, _touch), ("url", self.url, _ping):
            if where:
                # A slow host must not make systemd's beat late.
                trouble: str | None = (
                    f"no answer within {(wait := min(_SEND_TIMEOUT, self._period / 2)):g} seconds"
                )
                with anyio.move_on_after(wait):
                    trouble = await send(where)
                await _record_status(name, trouble, ctx)


async def _record_status(name: str, trouble: str | None, ctx: Context[PulseState]) -> None:
    outlets = ctx.table(OUTLETS)
    if trouble and trouble != getattr(await outlets.get(name), "trouble", None):
        logger.warning("%s, %s: %s", ctx.path, name, trouble)
    outlets.put(Outlet(name, ctx.now(), trouble))


async def _touch(path: str) -> str | None:
    try:
        await anyio.to_thread.run_sync(
            lambda: Path(path).expanduser().touch(), abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
    except OSError as error:
        return f"{path}: {error.strerror}"
    return None


async def _ping(url: str) -> str | None:
    import httpx

    try:
        async with (
            httpx.AsyncClient(follow_redirects=True, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            return None if response.is_success else f"status {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return why_failed(error)[0]

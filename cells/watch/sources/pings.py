"""The cell for jobs that must call a URL after each run (a dead man's switch)."""

import re
from functools import partial
from typing import Annotated

import anyio
from anyio.abc import SocketListener, SocketStream
from anyio.streams.stapled import MultiListener
from msgspec import Meta, field

from cells.alerts.messages import Readings, SourceReading
from cells.watch.sources import ping_server
from cells.watch.sources.addresses import host_and_port, why_failed
from cells.watch.sources.ping_jobs import PingHistory, PingJob, judge
from cells.watch.sources.ping_server import Pinged
from cells.watch.sources.probe import Look, Name, period
from cells.watch.supervision import FAIL_FAST_SUPERVISION
from colony import Cell, Context, Message, Ref, Started, State, background, handler

SOURCE = "pings"
_RETRY_SECONDS = 5.0


class PingsState(State):
    jobs: dict[str, PingHistory] = {}
    blind: str | None = None


class Listening(Message):
    blind: str | None


class Pings(Cell):
    """Listens for the pings of jobs, and checks that each comes in time."""

    jobs: Annotated[dict[str, str | PingJob], Meta(max_length=100)] = field(default_factory=dict)
    """Each name, with how often it must ping."""
    listen: Name = "127.0.0.1:7778"
    key: str | None = None
    """A secret that every path must begin with. Jobs need it: any local user can reach a loopback port."""
    every: str = "1m"

    emits = (Readings,)
    supervision = FAIL_FAST_SUPERVISION
    touches_host = True

    def __post_init__(self) -> None:
        period(self.every)
        for name in self.all_jobs():
            if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
                raise ValueError(
                    f"{name!r} cannot be in a URL; name a job with up to 100 of a-z, 0-9, - and _"
                )
        if self.key is not None and not re.fullmatch(r"[\w-]{16,200}", self.key, re.ASCII):
            raise ValueError("key must be 16 to 200 of a-z, A-Z, 0-9, - and _; try `openssl rand -hex 16`")
        host_and_port(self.listen)
        if self.jobs and self.key is None:
            raise ValueError(
                f"others could ping {self.listen} in a job's name; set key, as from `openssl rand -hex 16`"
            )

    def all_jobs(self) -> dict[str, PingJob]:
        return {name: PingJob(each) if isinstance(each, str) else each for name, each in self.jobs.items()}

    async def open_port(self) -> MultiListener[SocketStream]:
        host, port = host_and_port(self.listen)
        return await anyio.create_tcp_listener(local_host=host, local_port=port)

    @background
    async def serve(self, me: Ref["Pings"]) -> None:
        blind, record = None, partial(_record, me)
        while self.jobs:
            try:
                async with await self.open_port() as port, anyio.create_task_group() as tasks:
                    blind = None
                    await me.ask(Pings._listening, Listening(None))
                    for each in port.listeners:
                        assert isinstance(each, SocketListener)
                        tasks.start_soon(ping_server.serve, each, self.key, self.jobs, record)
            except* OSError as error:
                if blind != (blind := f"cannot listen on {self.listen}: {why_failed(error)}"):
                    await me.ask(Pings._listening, Listening(blind))
            await anyio.sleep(_RETRY_SECONDS)

    @handler
    async def _started(self, _: Started, ctx: Context[PingsState]) -> None:
        ctx.schedule(Look(), after=0, every=period(self.every), key="look")

    @handler
    async def _look(self, _: Look, ctx: Context[PingsState]) -> None:
        self._report(ctx)
        if not self.jobs:
            ctx.unschedule("look")

    @handler
    async def _listening(self, listening: Listening, ctx: Context[PingsState]) -> None:
        ctx.state.blind = listening.blind
        self._report(ctx)

    @handler
    async def _pinged(self, ping: Pinged, ctx: Context[PingsState]) -> None:
        ctx.state.jobs.setdefault(ping.job, PingHistory(ctx.now())).note(ping.status, ping.output, ctx.now())
        self._report(ctx)

    def _report(self, ctx: Context[PingsState]) -> None:
        state, now = ctx.state, ctx.now()
        state.jobs = {name: state.jobs.get(name) or PingHistory(now) for name in self.jobs}
        readings = [SourceReading(SOURCE, state.blind)] if self.jobs else []
        for name, job in self.all_jobs().items():
            state.jobs[name].clamp(now)
            readings.append(SourceReading(f"ping:{name}", None, [judge(name, job, state.jobs[name], now)]))
        ctx.emit(Readings(readings, period(self.every)))


async def _record(me: Ref[Pings], ping: Pinged) -> None:
    await me.ask(Pings._pinged, ping)

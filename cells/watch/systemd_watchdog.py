"""Send heartbeats to systemd's watchdog while the watch is working."""

import logging

from cells import systemd
from cells.alerts.gate.cell import Gate
from cells.alerts.messages import Ping
from cells.watch.sentinel.cell import Sentinel
from colony import Cell, Context, DiskAlarm, Message, Started, State, Undeliverable, handler

logger = logging.getLogger("colony")


class WatchdogState(State):
    paused: bool = False


class Beat(Message):
    pass


class Notify(Message):
    state: str


class Watchdog(Cell):
    """Feeds systemd's watchdog while the sentinel and the gate answer and the ledger commits."""

    guarded = True

    @handler
    async def _disk(self, alarm: DiskAlarm, ctx: Context[WatchdogState]) -> None:
        """On a full disk the sentinel pauses by design, and a restart would not help."""
        ctx.state.paused = alarm.full

    @handler
    async def _started(self, _: Started, ctx: Context[WatchdogState]) -> None:
        ctx.state.paused = False
        if systemd.is_listening():
            ctx.after_commit(Notify("READY=1"))
            if warning := systemd.watchdog_pid_warning():
                logger.warning("%s", warning)
        if systemd.is_listening() and (limit := systemd.watchdog_seconds()):
            ctx.schedule(Beat(), after=0, every=max(limit / 3, 0.1), key="beat")
        else:
            ctx.unschedule("beat")

    @handler
    async def _beat(self, _: Beat, ctx: Context[WatchdogState]) -> None:
        try:
            if not ctx.state.paused:
                await ctx.ask("sentinel", Sentinel.ping, Ping())
            await ctx.ask("gate", Gate.ping, Ping())
        except Undeliverable as error:  # The next beat asks again, sooner than a retry would.
            logger.warning("no heartbeat was sent to systemd's watchdog: %s", error)
        else:
            ctx.after_commit(Notify("WATCHDOG=1"))

    @handler
    async def _notify(self, message: Notify) -> None:
        if failure := systemd.notify(message.state):
            logger.warning("%s", failure)

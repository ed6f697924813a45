"""Prints alerts to standard output, which under systemd is the journal."""

import sys

from cells.alerts.messages import Alert
from cells.alerts.sinks.base import AlertSink, headline
from colony import Context, Message, handler

MARK = "colony| "
"""Prefixes each line unless the output is a terminal, so that a watch can skip its own output in a log."""


class Print(Message):
    alert: Alert


class Console(AlertSink):
    """Prints the gate's alerts."""

    enabled: bool = True

    async def send(self, alert: Alert, ctx: Context[None]) -> None:
        if self.enabled:
            ctx.after_commit(Print(alert))

    @handler
    async def accept(self, alert: Alert, ctx: Context[None]) -> None:
        await self.send_if_from_gate(alert, ctx)

    @handler
    async def _print(self, job: Print) -> None:
        mark = "" if sys.stdout.isatty() else MARK
        lines = [headline(job.alert), *(f"  {line}" for line in job.alert.text.split("\n"))]
        print("\n".join(mark + line for line in lines), flush=True)

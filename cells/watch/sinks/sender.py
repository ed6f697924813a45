"""What all sinks share: they listen to the gate alone."""

from typing import Any

from cells.watch.messages import Alert
from colony import Cell, Context


class Sender(Cell):
    gate: str = "gate"
    """The gate's path. With no leading `/` it names a cell of this hive."""

    guarded = True

    def check_origin(self, ctx: Context[Any]) -> None:
        """Raise unless the gate sent the envelope, which makes it a dead letter, on record."""
        gate = self.gate if self.gate.startswith("/") else f"{ctx.path.rpartition('/')[0]}/{self.gate}"
        if ctx.sender != gate:
            raise PermissionError(f"{ctx.path} sends for {gate} alone, not for {ctx.sender or 'an outsider'}")


def headline(alert: Alert) -> str:
    return f"[{alert.severity.upper()} {alert.number}] {alert.teaser}"

"""Lets any cell report its own health checks to the gate. A failing check is flagged until it recovers."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import field

from cells.alerts.messages import Check, Flag, Quote, Recovered, SourceReading, changed
from cells.alerts.source_status import SourceStatus, take_reading
from colony import Context, State

ALARMS = (Flag, Recovered)


class AlarmState(State):
    sense: SourceStatus = field(default_factory=lambda: SourceStatus("", ""))


def alarms(ctx: Context[Any], *checks: Check, blind: str | None = None) -> list[Flag | Recovered]:
    """Return the new flags and recoveries, given all the cell's checks. Its state is an `AlarmState`."""
    return list(take_reading(ctx.state.sense, SourceReading(ctx.path, blind, list(checks)), "", ctx.now()))


def report(
    ctx: Context[Any],
    *checks: Check,
    blind: str | None = None,
    quotes: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """Emit the `alarms`. `quotes` has the evidence for each kind of check, with the key line last."""
    for message in alarms(ctx, *checks, blind=blind):
        lines = (quotes or {}).get(message.kind) if isinstance(message, Flag) else None
        ctx.emit(changed(message, quotes=[Quote(0, line) for line in lines]) if lines else message)

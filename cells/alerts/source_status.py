"""Turns a source's readings into flags. A failing check is flagged and refreshed until it recovers."""

import re
from collections.abc import Iterator

from msgspec import Struct

from cells.alerts.incident_keys import blind_key, service_key, source_key
from cells.alerts.messages import RANK, Check, Flag, Quote, Recovered, Severity, SourceReading

_REFRESH = 3600.0


class FailingCheck(Struct):
    key: str
    looks: int = 0
    flagged: Severity | None = None
    summary: str = ""
    flagged_at: float = 0.0


class SourceStatus(Struct):
    """The status of one source. `colony status` shows it."""

    source: str
    cell: str
    looked: float = 0.0
    every: float = 60.0
    blind: str | None = None
    failing: dict[str, FailingCheck] = {}
    lines: int = 0
    stamped: bool = True
    learning: bool = False
    series: list[str] = []


def take_reading(
    sense: SourceStatus, reading: SourceReading, host: str, now: float
) -> Iterator[Flag | Recovered]:
    sense.looked, sense.blind = now, reading.blind
    source = reading.source
    said = f"BLIND: {source}: {reading.blind}" if reading.blind else f"{source} can be read again"
    readable = Check("blind", source, reading.blind is not None, said)
    checks = {f"{check.kind} {check.subject}": check for check in (readable, *reading.checks)}
    for name, check in checks.items():
        if not check.failing:
            if (past := sense.failing.pop(name, None)) and past.flagged:
                yield Recovered(past.key, now, check.summary, True, [check.kind])
            continue
        state = sense.failing.setdefault(name, FailingCheck(_key(source, check, host)))
        differs = (
            _without_numbers(check.summary) != _without_numbers(state.summary)
            or check.severity != state.flagged
        )
        state.looks, state.summary = state.looks + 1, check.summary
        worse = state.looks >= check.patience and RANK[check.severity] > RANK[state.flagged]
        if worse or (state.flagged and (differs or abs(now - state.flagged_at) >= _REFRESH)):
            state.flagged, state.flagged_at = check.severity, now
            facts = check.kind, check.subject, check.severity, state.key, check.summary
            yield Flag(
                source, 0, now, *facts, [Quote(0, check.summary)], "alert", lasting=True, count=int(worse)
            )
    # If the source could not be read, a missing check does not mean that it has ended.
    if reading.blind is None:
        yield from stop_watching(sense, [name for name in sense.failing if name not in checks], now)


def stop_watching(sense: SourceStatus, names: list[str], now: float) -> Iterator[Recovered]:
    for name in names:
        if (past := sense.failing.pop(name)).flagged:
            kind, _, subject = name.partition(" ")
            yield Recovered(past.key, now, f"{subject} is no longer watched", True, [kind], unproven=True)


def _without_numbers(summary: str) -> str:
    """Mask numbers, so that a new cause is flagged at once and a new number only at the next refresh."""
    return re.sub(r"[\d.,]+", "0", summary)


def _key(source: str, check: Check, host: str) -> str:
    if check.kind == "blind":
        return blind_key(source)
    return (
        service_key(host, check.subject)
        if check.service
        else source_key(source, f"{check.kind} {check.subject}")
    )

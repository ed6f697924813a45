"""What the watch adds to /metrics."""

from typing import Any, get_args, get_type_hints

from cells.alerts.messages import Alert, Finding, Outcome
from cells.alerts.outbox import MAX_ITEMS
from cells.alerts.sinks.push import OUTBOX
from cells.watch.sentinel.cell import SENSES
from colony.page import Count, Gauge, Record

_SEVERITIES = get_args(get_type_hints(Alert)["severity"])


async def _sources_by_state(record: Record) -> dict[tuple[str, ...], float]:
    sources = [x for path in record.paths_of("sentinel") for x in await record.ledger.scan(path, SENSES)]
    blind = [source.blind is not None for source in sources]
    return {("blind",): blind.count(True), ("read",): blind.count(False)}


async def _pushes_by_status(record: Record) -> dict[tuple[str, ...], float]:
    statuses = [
        push.status
        for path in record.paths_of("push")
        for push in await record.ledger.scan(path, OUTBOX, limit=MAX_ITEMS)
    ]
    return {(status,): statuses.count(status) for status in ("waiting", "sent", "refused")}


def _outcome(finding: Finding) -> str:
    return finding.outcome


def _severity(alert: Alert) -> str:
    return alert.severity


counts: list[Count[Any]] = [
    Count(
        "colony_council_exits", "Council sittings", ("council",), Finding, "exit", get_args(Outcome), _outcome
    ),
    Count(
        "colony_deliveries",
        "Alerts that passed the gate",
        ("gate",),
        Alert,
        "severity",
        _SEVERITIES,
        _severity,
    ),
]
gauges = [
    Gauge("colony_sources", "Sources of the watch", "sentinel", ["state"], _sources_by_state),
    Gauge("colony_outbox_messages", "The latest pushes", "push", ["status"], _pushes_by_status),
]

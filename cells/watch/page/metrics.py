"""What the watch adds to /metrics."""

from typing import Any, get_args, get_type_hints

from cells.alerts.messages import Alert, Finding, Outcome
from cells.alerts.outbox import MAX_ITEMS
from cells.alerts.sinks.push import OUTBOX
from cells.watch.sentinel.cell import SENSES
from colony.page import Count, Gauge, Record

_SEVERITIES = get_args(get_type_hints(Alert)["severity"])


async def _sight(record: Record) -> dict[tuple[str, ...], float]:
    senses = [x for path in record.paths_of("sentinel") for x in await record.ledger.scan(path, SENSES)]
    blind = [sense.blind is not None for sense in senses]
    return {("blind",): blind.count(True), ("read",): blind.count(False)}


async def _outbox(record: Record) -> dict[tuple[str, ...], float]:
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
    Count("colony_council_exits", "Sittings", ("council",), Finding, "exit", get_args(Outcome), _outcome),
    Count("colony_deliveries", "Alerts let through", ("gate",), Alert, "severity", _SEVERITIES, _severity),
]
gauges = [
    Gauge("colony_sources", "Sources of the watch", "sentinel", ["state"], _sight),
    Gauge("colony_outbox_messages", "The latest pushes", "push", ["status"], _outbox),
]

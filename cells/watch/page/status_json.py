"""The watch's keys of `colony status --json`."""

from msgspec.structs import asdict

from cells.alerts.gate.incidents import Incident
from cells.watch.page.gates import (
    GateView,
    is_acknowledged_fault,
    is_open_and_unacknowledged,
    is_uncleared,
    read_gate_views,
)
from cells.watch.page.sources import read_sources
from colony.page import Record


async def status_json(record: Record) -> dict[str, object]:
    gates, now = await read_gate_views(record), record.now

    def data(gate: GateView, incident: Incident) -> dict[str, object]:
        delivery = gate.deliveries.of_incident(incident, now)
        return {
            **asdict(incident),
            "trail": incident.steps(),
            "gate": gate.records.gate,
            "delivery": delivery,
        }

    incidents = [(gate, x) for gate in gates for x in gate.records.incidents]
    return {
        "sources": [{"status": x.health, **asdict(x.status)} for x in await read_sources(record)],
        "incidents": [
            data(gate, x)
            for gate, x in incidents
            if record.everything or is_open_and_unacknowledged(x, now) or is_uncleared(x, now)
        ],
        "acknowledged": [data(gate, x) for gate, x in incidents if is_acknowledged_fault(x)],
        "undelivered": [x for gate in gates for x in gate.records.pushes if x.status != "sent"],
        "mutes": {pattern: until for gate in gates for pattern, until in gate.mutes.items()},
        "ignored": [rule for gate in gates for rule in gate.records.ignored],
    }

"""The panel of incidents. It ranks every incident that the gates have stored."""

from collections import Counter

from msgspec.structs import replace

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.store import MUTES
from cells.alerts.messages import weight
from cells.watch.gate_records import incident_pages
from cells.watch.page.evidence import summary_blocks
from cells.watch.page.gates import (
    GateView,
    is_acknowledged_fault,
    is_muted,
    is_open_and_unacknowledged,
    is_uncleared,
    read_gate_view,
)
from colony.page import Entry, Link, Listing, Panel, Record

_CRITICAL, _WARNINGS = "open and critical", "open as warnings"
_MUTED = "muted warnings"
_ACKNOWLEDGED, _LESSER, _REST = "acknowledged and not over", "lesser", "past or settled"
_MAX_SHOWN = {_CRITICAL: 150, _WARNINGS: 20, _MUTED: 10, _ACKNOWLEDGED: 10, _LESSER: 5, _REST: 0}
_MAX_WITH_EVIDENCE = 10

_GateIncident = tuple[str, Incident]
"""A gate's path, and one of its incidents."""


async def _read(record: Record) -> Listing:
    groups, totals, successors = await _most_severe(record)
    if any(totals[name] > len(groups[name]) for name in (_CRITICAL, _WARNINGS)):
        # The note follows the last entry, and must appear next to the open incidents.
        groups |= {_MUTED: [], _ACKNOWLEDGED: [], _LESSER: []}
    shown, gates = [x for group in groups.values() for x in group], dict[str, GateView]()
    for path in record.paths_of("gate"):
        by_number = {x.number: x for gate, x in (*shown, *successors) if gate == path}
        gates[path] = await read_gate_view(record, path, [by_number[number] for number in sorted(by_number)])
    entries = [_entry(gates[path], x, index, record.now) for index, (path, x) in enumerate(shown)]
    left_out = [f"{totals[name] - len(x):,} {name}" for name, x in groups.items() if totals[name] > len(x)]
    if not left_out:
        return Listing(entries)
    everything = Link("All incidents", {"find": "incidents"})
    return Listing(entries, f"Left out: {', '.join(left_out)}.", everything, "colony status --all")


async def _most_severe(
    record: Record,
) -> tuple[dict[str, list[_GateIncident]], Counter[str], list[_GateIncident]]:
    """Return the top incidents of each group, the groups' sizes, and the top incidents' successors.

    The others are dropped page by page. Holding thousands makes the garbage collector work hard.
    """
    groups, totals, successors = (
        {name: list[_GateIncident]() for name in _MAX_SHOWN},
        Counter[str](),
        list[_GateIncident](),
    )
    for path in record.paths_of("gate"):
        mutes = [x.pattern for x in await record.ledger.scan(path, MUTES) if x.until > record.now]
        async for page in incident_pages(record.ledger, path):
            for incident in page:
                groups[name := _group_of(incident, mutes, record.now)].append((path, incident))
                totals[name] += 1
            for name, group in groups.items():
                group.sort(key=lambda x: _rank(x[1]), reverse=True)
                if not record.everything:
                    del group[_MAX_SHOWN[name] :]
            kept = {x.number for group in groups.values() for gate, x in group if gate == path}
            successors += [(path, x) for x in page if x.follows in kept]
    return groups, totals, successors


def _group_of(incident: Incident, mutes: list[str], now: float) -> str:
    if is_open_and_unacknowledged(incident, now):
        if incident.severity == "critical":
            return _CRITICAL
        return _MUTED if is_muted(incident, mutes) else _WARNINGS
    if is_acknowledged_fault(incident):
        return _ACKNOWLEDGED
    return _LESSER if is_uncleared(incident, now) else _REST


def _rank(incident: Incident) -> tuple[object, ...]:
    """A repeated flag does not change the rank, so that an entry does not move while someone reads it."""
    return weight(incident.flag), incident.began, incident.number


def _entry(gate: GateView, incident: Incident, index: int, now: float) -> Entry:
    unacknowledged = is_open_and_unacknowledged(incident, now)
    return replace(
        gate.entry(incident, *(summary_blocks(incident) if index < _MAX_WITH_EVIDENCE else ())),
        opened=unacknowledged and index == 0,
        buttons=gate.buttons(incident) if unacknowledged else (),
        needs_operator=unacknowledged
        and (incident.severity == "critical" or not is_muted(incident, gate.mutes)),
    )


panel = Panel("Incidents", "gate", _read, "No incident is open.")

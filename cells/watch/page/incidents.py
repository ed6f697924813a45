"""The panel of incidents. It ranks all that the gates have on record."""

from collections import Counter

from msgspec.structs import replace

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.store import MUTES
from cells.alerts.messages import weight
from cells.watch.gate_records import incident_pages
from cells.watch.page.evidence import summary_blocks
from cells.watch.page.gates import (
    GateView,
    is_known_fault,
    is_muted,
    is_unanswered,
    is_unsettled,
    read_gate_view,
)
from colony.page import Entry, Link, Listing, Panel, Record

_CRITICAL, _WARNINGS = "open and critical", "open as warnings"
_MUTED = "muted warnings"
_KNOWN, _LESSER, _REST = "acknowledged and not over", "lesser", "past or settled"
_MOST_SHOWN = {_CRITICAL: 150, _WARNINGS: 20, _MUTED: 10, _KNOWN: 10, _LESSER: 5, _REST: 0}
_WITH_EVIDENCE = 10

_Filed = tuple[str, Incident]
"""With the path of its gate."""


async def _read(record: Record) -> Listing:
    groups, totals, successors = await _gravest(record)
    if any(totals[name] > len(groups[name]) for name in (_CRITICAL, _WARNINGS)):
        # The note follows the last entry, and must stand with the open ones.
        groups |= {_MUTED: [], _KNOWN: [], _LESSER: []}
    shown, gates = [x for group in groups.values() for x in group], dict[str, GateView]()
    for path in record.paths_of("gate"):
        its = {x.number: x for gate, x in (*shown, *successors) if gate == path}
        gates[path] = await read_gate_view(record, path, [its[number] for number in sorted(its)])
    entries = [_entry(gates[path], x, place, record.now) for place, (path, x) in enumerate(shown)]
    left_out = [f"{totals[name] - len(x):,} {name}" for name, x in groups.items() if totals[name] > len(x)]
    if not left_out:
        return Listing(entries)
    everything = Link("All incidents", {"find": "incidents"})
    return Listing(entries, f"Left out: {', '.join(left_out)}.", everything, "colony status --all")


async def _gravest(record: Record) -> tuple[dict[str, list[_Filed]], Counter[str], list[_Filed]]:
    """Return the first of each group, the groups' sizes, and the incidents that took over from those.

    The others are dropped page by page. Holding thousands makes the garbage collector work hard.
    """
    groups, totals, successors = (
        {name: list[_Filed]() for name in _MOST_SHOWN},
        Counter[str](),
        list[_Filed](),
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
                    del group[_MOST_SHOWN[name] :]
            kept = {x.number for group in groups.values() for gate, x in group if gate == path}
            successors += [(path, x) for x in page if x.follows in kept]
    return groups, totals, successors


def _group_of(incident: Incident, mutes: list[str], now: float) -> str:
    if is_unanswered(incident, now):
        return (
            _CRITICAL
            if incident.severity == "critical"
            else _MUTED
            if is_muted(incident, mutes)
            else _WARNINGS
        )
    return _KNOWN if is_known_fault(incident) else _LESSER if is_unsettled(incident, now) else _REST


def _rank(incident: Incident) -> tuple[object, ...]:
    """More of the same flag leaves this as it is, so that an entry stays in its place while it is read."""
    return weight(incident.flag), incident.began, incident.number


def _entry(gate: GateView, incident: Incident, place: int, now: float) -> Entry:
    unanswered = is_unanswered(incident, now)
    return replace(
        gate.entry(incident, *(summary_blocks(incident) if place < _WITH_EVIDENCE else ())),
        opened=unanswered and place == 0,
        buttons=gate.buttons(incident) if unanswered else (),
        needs_operator=unanswered and (incident.severity == "critical" or not is_muted(incident, gate.mutes)),
    )


panel = Panel("Incidents", "gate", _read, "No incident is open.")

"""The panel of incidents. It ranks all that the gates have on record."""

from msgspec.structs import replace

from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import weight
from cells.watch.page.evidence import summary_blocks
from cells.watch.page.gates import GateView, is_known_fault, is_unanswered, is_unsettled, read_gate_views
from colony.page import Entry, Link, Listing, Panel, Record

_MAX_CRITICAL = 150
_MAX_WARNINGS = 20
_MAX_KNOWN = 10
_MAX_LESSER = 5
_WITH_EVIDENCE = 10

_Filed = tuple[GateView, Incident]


async def _read(record: Record) -> Listing:
    now = record.now
    critical, warnings, known, lesser, rest = groups = [list[_Filed]() for _ in range(5)]
    for gate in await read_gate_views(record):
        for x in gate.records.incidents:
            if is_unanswered(x, now):
                group = critical if x.severity == "critical" else warnings
            else:
                group = known if is_known_fault(x) else lesser if is_unsettled(x, now) else rest
            group.append((gate, x))
    # By what further flags leave as it is, so that an entry stays in its place while it is read.
    for group in critical, warnings, known:
        group.sort(key=lambda x: (x[1].severity == "critical", x[1].began, x[1].number), reverse=True)
    lesser.sort(key=lambda x: (weight(x[1].flag), x[1].opened, x[1].number), reverse=True)
    rest.sort(key=lambda x: x[1].last, reverse=True)

    limits = [_MAX_CRITICAL, _MAX_WARNINGS, _MAX_KNOWN, _MAX_LESSER, 0]
    if record.everything:
        limits = list(map(len, groups))
    elif len(critical) > _MAX_CRITICAL or len(warnings) > _MAX_WARNINGS:
        limits[2:] = 0, 0, 0  # The note follows the last entry, and must stand with the open ones.
    shown = [x for group, limit in zip(groups, limits, strict=True) for x in group[:limit]]
    entries = [_entry(gate, x, place, now) for place, (gate, x) in enumerate(shown)]
    kinds = "open and critical", "open as warnings", "acknowledged and not over", "lesser", "past or settled"
    left_out = [
        f"{len(group) - limit:,} {kind}"
        for group, limit, kind in zip(groups, limits, kinds, strict=True)
        if len(group) > limit
    ]
    if not left_out:
        return Listing(entries)
    everything = Link("All incidents", {"find": "incidents"})
    return Listing(entries, f"Left out: {', '.join(left_out)}.", everything, "colony status --all")


def _entry(gate: GateView, incident: Incident, place: int, now: float) -> Entry:
    unanswered = is_unanswered(incident, now)
    return replace(
        gate.entry(incident, *(summary_blocks(incident) if place < _WITH_EVIDENCE else ())),
        opened=unanswered and place == 0,
        buttons=gate.buttons(incident) if unanswered else (),
        needs_operator=unanswered and (incident.severity == "critical" or not gate.is_muted(incident)),
    )


panel = Panel("Incidents", "gate", _read, "No incident is open.")

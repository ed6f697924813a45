"""Search incidents."""

from typing import get_args

import anyio.lowlevel

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import as_pattern, is_a_name, normal
from cells.alerts.gate.store import KEPT
from cells.text import hint
from cells.watch.formatting import searchable_text
from cells.watch.page.gates import GateView, IncidentState, read_gate_views, state_of
from colony import ColonyError
from colony.page import Finder, Listing, Record, Search
from colony.words import counted

_KINDS = *get_args(IncidentState), "notice", "open", "muted", "not delivered"
_INCIDENTS_PER_CHECKPOINT = 100

_SortKey = tuple[float, int, str]
"""When an incident was opened, its number and its gate."""


async def _find(record: Record, search: Search) -> Listing:
    kind = normal(search.type.replace("_", " "))
    if kind and kind not in _KINDS:
        raise ColonyError(f"{search.type!r:.80} is not a severity or standing; {hint(kind, _KINDS)}")
    before = _parse_cursor(search.after) if search.after else None
    found: list[tuple[_SortKey, GateView, Incident]] = []
    for gate in await read_gate_views(record):
        for tested, x in enumerate(gate.records.incidents):
            if _matches(gate, x, search) and (not kind or _is_of_kind(gate, x, kind, record.now)):
                found.append(((x.opened, x.number, gate.records.gate), gate, x))
            if tested % _INCIDENTS_PER_CHECKPOINT == 0:
                await anyio.lowlevel.checkpoint()
    older = sorted((x for x in found if before is None or x[0] < before), key=lambda x: x[0], reverse=True)
    shown = older[: search.limit]
    return Listing(
        [gate.entry(x) for _, gate, x in shown],
        f"{counted(len(found), 'incident')} found. {KEPT}",
        cursor=" ".join(map(str, shown[-1][0])) if len(older) > len(shown) else None,
    )


def _matches(gate: GateView, incident: Incident, search: Search) -> bool:
    if not (search.since <= incident.last and incident.opened < search.until):
        return False
    if search.key and search.key != incident.flag.key:
        return False
    if search.cell and not f"{gate.records.gate}/".startswith(f"{search.cell.rstrip('/')}/"):
        name = as_pattern(search.cell)
        if not any(is_a_name(name, fact.flag) for fact in incident.facts):
            return False
    is_its_number = search.text.removeprefix("#") == str(incident.number)
    return not search.text or is_its_number or normal(search.text) in searchable_text(incident)


def _is_of_kind(gate: GateView, incident: Incident, kind: str, now: float) -> bool:
    match kind:
        case "open":
            return incident.is_open(now)
        case "muted":
            return bool(gate.mutes_of(incident))
        case "not delivered":
            return gate.deliveries.of_incident(incident, now).state in ("not delivered", "partly delivered")
    return kind in (state_of(incident, now), incident.flag.severity)


def _parse_cursor(cursor: str) -> _SortKey:
    try:
        opened, number, gate = cursor.split(" ", 2)
        return float(opened), int(number), gate
    except ValueError:
        raise ColonyError("this URL has an invalid `after` value; search again") from None


finder = Finder(
    "incidents",
    "Incidents",
    "gate",
    _find,
    {"cell": "Source or service", "type": "Severity or standing", "key": "Key"},
)

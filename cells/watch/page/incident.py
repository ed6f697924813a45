"""The page of an incident, a digest or a merged push."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from cells.alerts.gate.facts import Fact
from cells.alerts.gate.incidents import MAX_TRAIL, Incident
from cells.alerts.gate.labels import LABELS
from cells.alerts.gate.store import KEPT
from cells.alerts.messages import Alert
from cells.watch.gate_commands import Acknowledge, IncidentNumber, SayItMattered
from cells.watch.gate_records import read_alerts, read_neighbours
from cells.watch.page.evidence import evidence_block, investigation_blocks, verdict_blocks
from cells.watch.page.gates import GateView, address_of, badge_of, delivery_values, read_gate_view
from cells.watch.page.pushes import acknowledge_button, pushes_block
from colony.page import (
    Badge,
    Block,
    Button,
    Entry,
    Link,
    Listing,
    NotFound,
    Page,
    Record,
    Section,
    Time,
    Value,
    Verbatim,
    View,
)
from colony.words import counted

_MAX_LISTED = 100


class _IncidentQuery(Struct, frozen=True):
    incident: IncidentNumber
    gate: str = ""


async def _read(record: Record, query: _IncidentQuery) -> Page:
    number, pages = query.incident, dict[str, Page]()
    for path in record.paths_of("gate"):
        if query.gate in ("", path) and (page := await _page_at(record, path, number)):
            pages[path] = page
    if not pages:
        where = f" at {query.gate!r:.200}" * bool(query.gate)
        raise NotFound(f"there is no incident or digest {number}{where}. {KEPT}")
    if len(pages) == 1:
        return next(iter(pages.values()))
    choices = [
        Entry(path, x.badge or Badge(""), x.title, path, link=address_of(number, path))
        for path, x in pages.items()
    ]
    return Page(f"Number {number}", [Section("Several gates have this number", [Listing(choices)])])


async def _page_at(record: Record, path: str, number: int) -> Page | None:
    gate = await read_gate_view(record, path, await read_neighbours(record.ledger, path, number))
    if incident := next((x for x in gate.records.incidents if x.number == number), None):
        return await _incident_page(record, gate, incident)
    alert = next((x for x in reversed(await read_alerts(record.ledger, path)) if x.number == number), None)
    return _alert_page(gate, alert, record.now) if alert else None


async def _incident_page(record: Record, gate: GateView, incident: Incident) -> Page:
    finding, number = incident.finding, incident.number
    found = finding.investigation if finding else None
    cause = list(investigation_blocks(found)) if found else []
    if found and found.cause:
        ratings = [
            Button("The cause is right", Acknowledge(number, "right", gate=gate.name)),
            Button("The cause is wrong", Acknowledge(number, "wrong", gate=gate.name)),
        ]
        rating = [Listing([], "Rating the cause also acknowledges the incident.", buttons=ratings)]
    else:
        rating = []
    buttons = gate.buttons(incident, on_incident_page=True)
    if any(x.order == f"mattered {number}" for x in await record.ledger.scan(gate.records.gate, LABELS)):
        buttons.append(Button("Take back that it mattered", SayItMattered(number, True, gate=gate.name)))
    elif not incident.ignored:
        buttons.append(Button("It mattered", SayItMattered(number, gate=gate.name)))
    pushes = gate.deliveries.pushes_of(incident)
    delivery = gate.deliveries.of_incident(incident, record.now)
    return Page(
        incident.flag.summary,
        [
            Section("Evidence", [evidence_block(incident.flag)], "The flag quotes no line."),
            Section("Cause", [*cause, *rating]),
            Section(
                "Council",
                list(verdict_blocks(finding, incident.flag)) if finding else [],
                "The council has not judged it.",
            ),
            Section("Facts", [_facts(incident, record.now)]),
            Section(
                "Pushes",
                [pushes_block(pushes, gate.name)] if pushes else [],
                f"None is on record; {delivery}.",
            ),
            Section("Trail", [_trail(incident)]),
            Section("About", [Block("", (), list(_about(gate, incident)))]),
        ],
        badge_of(incident, record.now),
        gate.note(incident),
        buttons,
    )


def _about(gate: GateView, incident: Incident) -> Iterator[Sequence[Value]]:
    flag, path, incidents = incident.flag, gate.records.gate, gate.records.incidents
    yield "Opened", Time(incident.opened)
    yield "Last flag", Time(incident.last)
    if over := incident.recovered:
        yield "Closed" if over.unproven else "Over", Time(over.at)
        yield "How it ended", over.summary
    yield "Key", Link(flag.key, {"find": "incidents", "key": flag.key})
    if before := incident.follows:
        is_kept = any(x.number == before for x in incidents)
        link = Link(f"incident {before}", address_of(before, gate.name))
        yield "Before it", link if is_kept else f"incident {before}, which is no longer on record"
    if after := next((x.number for x in incidents if x.follows == incident.number), None):
        yield "After it", Link(f"incident {after}", address_of(after, gate.name))
    yield "Gate", Link(path, {"cell": path})
    yield "Traces", Link("Find its traces", {"find": "traces", "cell": path, "text": flag.key})


def _facts(incident: Incident, now: float) -> Listing:
    def badge(fact: Fact) -> Badge:
        if fact.ignored or fact.ended:
            return Badge("ignored") if fact.ignored else Badge("over", "good")
        if not fact.alerts:
            return Badge("lesser")
        if incident.is_past(fact, now):
            return Badge("past")
        return Badge(fact.level, "bad" if fact.level == "critical" else "warn")

    entries = [
        Entry(
            f"{x.flag.fact_name}-{bool(x.flag.line)}",
            badge(x),
            x.flag.summary,
            (x.flag.kind, counted(x.count, "time"), Time(x.first, "first")),
            x.last,
            [] if x.flag == incident.flag else [evidence_block(x.flag)],
        )
        for x in incident.facts
    ]
    lost = f"{counted(incident.unlisted, 'more fact')} had to be dropped to make room for these."
    return Listing(entries, lost * bool(incident.unlisted))


def _trail(incident: Incident) -> Block:
    cut = f"The gate keeps {MAX_TRAIL} steps: the first {MAX_TRAIL // 3} and the latest."
    rows: list[Sequence[Value]] = [(Time(at), what) for at, what in incident.steps()]
    return Block("", (), rows, [cut] * (len(rows) >= MAX_TRAIL))


def _alert_page(gate: GateView, alert: Alert, now: float) -> Page:
    incidents, pushes = gate.deliveries.incidents_in(alert), gate.deliveries.copies_of(alert)
    entries, delivery = [gate.entry(x) for x in incidents[:_MAX_LISTED]], gate.deliveries.of_alert(alert, now)
    cut = f"These are {len(entries):,} of the {len(alert.keys):,} that it reported."
    unacknowledged = gate.deliveries.unacknowledged(alert)
    return Page(
        alert.teaser,
        [
            Section("Text", [Block("", (), [(Verbatim(alert.text, whole=True),)])]),
            Section("Incidents in it", [Listing(entries, cut * (len(entries) < len(alert.keys)))]),
            Section(
                "Pushes",
                [pushes_block(pushes, gate.name)] if pushes else [],
                f"None is on record; {delivery}.",
            ),
        ],
        Badge("digest" if alert.severity == "digest" else f"push: {alert.severity}"),
        [f"#{alert.number}", gate.name or "", Time(alert.at), *delivery_values(delivery)],
        [acknowledge_button(alert, unacknowledged, gate.name)] if unacknowledged else [],
    )


view = View("incident", _IncidentQuery, _read)

"""A gate's records as the page uses them: each incident's state and buttons."""

from collections.abc import Collection
from typing import Literal

from cells.alerts.gate.incidents import Incident
from cells.alerts.gate.mute_patterns import matches
from cells.watch.delivery_status import Deliveries, DeliveryState, DeliveryStatus
from cells.watch.gate_commands import Acknowledge, IgnoreAlerts, MuteAlerts, SendFullText
from cells.watch.gate_records import Records, read_gate, read_incidents
from colony.page import Badge, Block, Button, Entry, Link, Record, Time, Tone, Value
from colony.words import counted

IncidentState = Literal[
    "critical",
    "warning",
    "flapping",
    "acknowledged",
    "past",
    "over",
    "ignored",
    "not judged",
    "inconclusive",
    "keeps coming",
    "nothing wrong",
]

WEEK = 7 * 86400
_UNDELIVERED = "not delivered", "partly delivered"
_STATE_TONES: dict[IncidentState, Tone] = {"over": "good", "nothing wrong": "good"}
_DELIVERY_TONES: dict[DeliveryState, Tone] = {
    "delivered": "good",
    "not delivered": "bad",
    "partly delivered": "warn",
    "delivery unknown": "warn",
}


def is_open_and_unacknowledged(incident: Incident, now: float) -> bool:
    return incident.is_open(now) and not incident.acked


def is_acknowledged_fault(incident: Incident) -> bool:
    """Whether the incident is acknowledged and has a lasting fault that has not recovered."""
    return incident.acked and any(x.is_open and x.flag.lasting for x in incident.facts)


def is_uncleared(incident: Incident, now: float) -> bool:
    """Whether it was flagged this week, and nobody has cleared it."""
    settled = incident.acked or incident.recovered or incident.ignored
    return now - incident.last < WEEK and incident.flags > incident.cleared and not settled


def is_muted(incident: Incident, mutes: Collection[str]) -> bool:
    """Whether these patterns match every fact that the incident could alert about."""
    facts = [x for x in incident.facts if x.is_open] or incident.facts
    return all(any(matches(x, fact.flag, incident.number) for x in mutes) for fact in facts)


def state_of(incident: Incident, now: float) -> IncidentState:
    if incident.ignored:
        return "ignored"
    if is_open_and_unacknowledged(incident, now):
        return "flapping" if incident.is_flapping(now) else incident.severity
    if incident.recovered and not incident.is_open(now):
        return "over"
    if incident.acked:
        return "acknowledged"
    if any(fact.alerts and not fact.ignored for fact in incident.facts):
        return "past"
    if incident.cleared >= incident.flags:
        return "nothing wrong"
    if incident.finding is None:
        return "not judged"
    return "keeps coming" if incident.finding.reopened else "inconclusive"


def badge_of(incident: Incident, now: float) -> Badge:
    state = state_of(incident, now)
    if is_open_and_unacknowledged(incident, now):
        return Badge(state, "bad" if incident.severity == "critical" else "warn")
    return Badge(state, _STATE_TONES.get(state, "plain"))


def delivery_values(delivery: DeliveryStatus) -> list[Value]:
    return [Badge(delivery.state, _DELIVERY_TONES.get(delivery.state, "plain")), delivery.why]


def cut_off_entry(key: str, fault: str, path: str) -> Entry:
    advice = "if a mutation removed the edge, `colony revert N` undoes that"
    note: list[Value] = [advice, Link("its mutations", {"find": "mutations", "cell": path})]
    return Entry(key, Badge("CUT OFF", "bad"), fault, note, link={"cell": path}, needs_operator=True)


def gate_if_several(record: Record, gate: str) -> str | None:
    """Return the gate's path, or None if it is the only gate. Links and commands then need not name it."""
    return gate if len(record.paths_of("gate")) > 1 else None


def address_of(number: int, gate: str | None) -> dict[str, str | int]:
    return {"incident": number, "gate": gate} if gate else {"incident": number}


class GateView:
    def __init__(self, record: Record, records: Records) -> None:
        self.records = records
        self.deliveries = Deliveries(records)
        self.name = gate_if_several(record, records.gate)
        self.mutes = {pattern: until for pattern, until in records.mutes.items() if until > record.now}
        self._now = record.now

    def mutes_of(self, incident: Incident) -> dict[str, float]:
        return {
            pattern: until
            for pattern, until in self.mutes.items()
            if any(matches(pattern, fact.flag, incident.number) for fact in incident.facts)
        }

    def note(self, incident: Incident) -> list[Value]:
        note: list[Value] = [f"#{incident.number}", self.name or "", counted(incident.flags, "flag")]
        if state_of(incident, self._now) in ("flapping", "acknowledged", "past"):
            note.append(incident.flag.severity)
        if mutes := self.mutes_of(incident):
            how = "Muted" if is_muted(incident, self.mutes) else "Muted in part"
            note += Badge(how, "warn"), Time(max(mutes.values()), "until")
        delivery = self.deliveries.of_incident(incident, self._now)
        return [*note, str(delivery)] if delivery.state == "not sent" else [*note, *delivery_values(delivery)]

    def buttons(self, incident: Incident, *, on_incident_page: bool = False) -> list[Button]:
        gate, number, buttons = self.name, incident.number, list[Button]()
        rules = [x for x in self.records.ignored if any(x.catches(fact.flag) for fact in incident.facts)]
        if not incident.ignored:
            if not incident.acked and (incident.is_open(self._now) or not incident.recovered):
                buttons.append(Button("Acknowledge", Acknowledge(number, gate=gate)))
            if not incident.closed and not is_muted(incident, self.mutes):
                buttons.append(Button("Mute 1 hour", MuteAlerts(str(number), "1h", gate=gate)))
                buttons += [Button("Mute 1 day", MuteAlerts(str(number), "1d", gate=gate))] * on_incident_page
            question = (
                f"Ignore the problem of incident {number}, now and whenever it happens again? "
                "You will get no alert and no line in a digest, until you undo it."
            )
            buttons.append(Button("Ignore", IgnoreAlerts(str(number), gate=gate), question))
        undelivered = self.deliveries.of_incident(incident, self._now).state in _UNDELIVERED
        retrying = any(x.status == "waiting" for x in self.deliveries.pushes_of(incident))
        if undelivered and self.records.sinks.outboxes and not retrying:
            question = f"Send the full text of incident {number}, with its log lines, to every sink?"
            buttons.append(Button("Send again", SendFullText(number, gate=gate), question))
        for pattern in self.mutes_of(incident):
            label = "Unmute" if pattern == str(number) else f"Unmute {pattern}"
            buttons.append(Button(label, MuteAlerts(pattern, off=True, gate=gate)))
        for rule in rules:
            label = "Stop ignoring" if rule.key else f"Stop ignoring {rule.pattern}"
            buttons.append(Button(label, IgnoreAlerts(rule.pattern, off=True, gate=gate)))
        return buttons

    def entry(self, incident: Incident, *blocks: Block) -> Entry:
        return Entry(
            f"{self.records.gate}-{incident.number}",
            badge_of(incident, self._now),
            incident.flag.summary,
            self.note(incident),
            incident.last,
            blocks,
            link=address_of(incident.number, self.name),
        )


async def read_gate_view(record: Record, gate: str, incidents: list[Incident]) -> GateView:
    return GateView(record, await read_gate(record.ledger, record.graph, gate, incidents))


async def read_gate_views(record: Record) -> list[GateView]:
    return [
        await read_gate_view(record, gate, await read_incidents(record.ledger, gate))
        for gate in record.paths_of("gate")
    ]

"""The delivery status of alerts and incidents. No I/O.

The gate knows only that it handed an alert to its sinks. The result is in their outboxes.
"""

from collections import defaultdict
from math import inf
from typing import Literal

from msgspec import Struct

from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import Alert
from cells.alerts.outbox import MAX_FINISHED
from cells.alerts.sinks.push import PushItem
from cells.watch.gate_records import Records
from cells.watch.gate_wiring import faults_of
from colony.words import counted

_SECONDS_TO_REACH_AN_OUTBOX = 10.0

DeliveryState = Literal[
    "delivered",
    "partly delivered",
    "not delivered",
    "on its way",
    "not pushed",
    "delivery unknown",
    "news waits",
    "not sent yet",
    "not sent",
]


class DeliveryStatus(Struct, frozen=True):
    state: DeliveryState
    why: str = ""

    def __str__(self) -> str:
        return f"{self.state}: {self.why}" if self.why else self.state


class Deliveries:
    """One gate's incidents and pushes, indexed so that each can be found from the other."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self._numbers = {x.number: x for x in records.incidents}
        self._latest: dict[str, Incident] = {}
        self._replaced_at: dict[int, float] = {}
        for incident in records.incidents:
            if before := self._latest.get(incident.flag.key):
                self._replaced_at[before.number] = incident.opened
            self._latest[incident.flag.key] = incident
        self._own: defaultdict[int, list[PushItem]] = defaultdict(list)
        self._shared: defaultdict[str, list[PushItem]] = defaultdict(list)
        for push in records.pushes:
            if push.alert.number in self._numbers:
                self._own[push.alert.number].append(push)
            else:
                for key in push.alert.keys:
                    self._shared[key].append(push)
        finished = [x.alert.at for x in records.pushes if x.status != "waiting"]
        self._complete_after = sorted(finished)[-MAX_FINISHED] if len(finished) >= MAX_FINISHED else -inf

    def pushes_of(self, incident: Incident) -> list[PushItem]:
        """Return its own pushes, and the merged ones and digests that mention it, oldest first."""
        shared = (x for x in self._shared.get(incident.flag.key, ()) if self._was_current(incident, x.alert))
        return sorted([*self._own.get(incident.number, ()), *shared], key=lambda x: x.alert.at)

    def incidents_in(self, alert: Alert) -> list[Incident]:
        keys = set(alert.keys)
        return [x for x in self.records.incidents if x.flag.key in keys and self._was_current(x, alert)]

    def unacknowledged(self, alert: Alert) -> list[Incident]:
        """Return the incidents that `colony ack` with the alert's number would acknowledge."""
        if own := self._numbers.get(alert.number):
            return [] if own.acked else [own]
        current = (self._latest.get(key) for key in alert.keys)
        return [x for x in current if x and x.opened <= alert.at and not x.acked]

    def of_incident(self, incident: Incident, now: float) -> DeliveryStatus:
        """Return the status of the gate's last alert about it. A later message that names it counts too."""
        if not (incident.told or incident.digested):
            if incident.news:
                return DeliveryStatus("not sent yet", _why_held(incident))
            return DeliveryStatus("not sent", "it waits for the daily digest" * incident.needs_digest)
        since = max(incident.told_at if incident.told else incident.opened, incident.said_over_at or 0)
        status = self._status_of([x for x in self.pushes_of(incident) if x.alert.at >= since], since, now)
        if incident.news and status.state in ("delivered", "not pushed"):
            return DeliveryStatus("news waits", _why_held(incident))
        return status

    def of_alert(self, alert: Alert, now: float) -> DeliveryStatus:
        return self._status_of(self.copies_of(alert), alert.at, now)

    def copies_of(self, alert: Alert) -> list[PushItem]:
        about = alert.at, alert.severity, alert.keys
        return [x for x in self.records.pushes if (x.alert.at, x.alert.severity, x.alert.keys) == about]

    def _was_current(self, incident: Incident, alert: Alert) -> bool:
        return incident.opened <= alert.at < self._replaced_at.get(incident.number, inf)

    def _status_of(self, pushes: list[PushItem], since: float, now: float) -> DeliveryStatus:
        if not pushes:
            return self._status_without_push(since, now)
        arrived = {x.target: x for x in reversed(pushes) if x.status == "sent"}
        missing = {x.target: x for x in reversed(pushes) if x.target not in arrived}
        if not missing:
            in_a_digest = all(x.alert.severity == "digest" for x in arrived.values())
            return DeliveryStatus("delivered", "in a digest" * in_a_digest)
        why = "; ".join(push_line(missing[target]) for target in sorted(missing))
        if not any(x.attempts or x.status == "refused" for x in missing.values()):
            return DeliveryStatus("on its way", why)
        return DeliveryStatus("partly delivered" if arrived else "not delivered", why)

    def _status_without_push(self, since: float, now: float) -> DeliveryStatus:
        sinks = self.records.sinks
        if since <= self._complete_after:
            return DeliveryStatus(
                "delivery unknown", f"an outbox keeps only its last {MAX_FINISHED:,} finished pushes"
            )
        if faults := faults_of(sinks, self.records.gate):
            return DeliveryStatus("not delivered", "; ".join(faults))
        if not sinks.outboxes:
            return DeliveryStatus("not pushed", f"the gate's alerts go only to {', '.join(sinks.others)}")
        if 0 <= now - since < _SECONDS_TO_REACH_AN_OUTBOX:
            return DeliveryStatus("on its way")
        return DeliveryStatus(
            "not delivered", f"it has not reached the outbox of {', '.join(sinks.outboxes)}"
        )


def push_line(push: PushItem) -> str:
    detail = f" ({push.detail})" * bool(push.detail)
    return f"to {push.target}: {push.status} after {counted(push.attempts, 'attempt')}{detail}"


def _why_held(incident: Incident) -> str:
    held = next((note for _, note in reversed(incident.trail) if note.startswith("held until")), "")
    return held.partition(", because ")[2]

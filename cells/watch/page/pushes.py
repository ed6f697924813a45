"""The panel of pushes that have not arrived, by target, and of gates that cannot send alerts."""

from collections import defaultdict
from collections.abc import Sequence

from cells.alerts.gate.incidents import Incident
from cells.alerts.messages import Alert
from cells.alerts.sinks.base import headline
from cells.alerts.sinks.push import PushItem
from cells.watch.delivery_status import Deliveries, push_line
from cells.watch.gate_commands import Acknowledge
from cells.watch.gate_records import Records, read_incidents, read_pushes
from cells.watch.gate_wiring import faults_of, sinks_of_gate
from cells.watch.page.gates import WEEK, address_of, cut_off_entry, gate_if_several
from colony.page import Badge, Block, Button, Entry, Link, Panel, Record, Time, Value
from colony.words import counted

_FIRST_ATTEMPT_SECONDS = 60.0
_ROWS_IN_THE_PANEL = 5
_ROWS_ON_A_PAGE = 100


async def _read(record: Record) -> list[Entry]:
    return [entry for gate in record.paths_of("gate") for entry in await _gate_entries(record, gate)]


async def _gate_entries(record: Record, gate: str) -> list[Entry]:
    entries = [
        cut_off_entry(f"{gate}-{fault}", fault, gate)
        for fault in faults_of(sinks_of_gate(record.graph, gate), gate)
    ]
    by_target = defaultdict[str, list[PushItem]](list)
    for push in await read_pushes(record.ledger, record.graph, gate):
        by_target[push.target].append(push)
    deliveries, name = None, gate_if_several(record, gate)
    for target, pushes in by_target.items():
        if not (failed := [x for x in pushes if _has_failed(x, record)]):
            continue
        last, unacknowledged = failed[-1], list[Incident]()
        waiting = [x for x in failed if x.status == "waiting"]
        later_push_sent = any(x.status == "sent" and x.serial > last.serial for x in pushes)
        if not (waiting or later_push_sent or record.now - last.alert.at > WEEK):
            deliveries = deliveries or Deliveries(
                Records(incidents=await read_incidents(record.ledger, gate))
            )
            unacknowledged = deliveries.unacknowledged(last.alert)
        urgent = bool(waiting or unacknowledged)
        note: list[Value] = [
            name or "",
            next((x.detail for x in reversed(waiting or failed) if x.detail), "no attempt has ended yet"),
            f"{len(waiting):,} waiting to be tried again" * bool(waiting),
            f"{len(failed) - len(waiting):,} permanently refused" * (len(failed) > len(waiting)),
            "a later push got through" * (later_push_sent and not waiting),
            f"last: #{last.alert.number}" * bool(last.alert.number),
        ]
        entries.append(
            Entry(
                f"{gate}-{target}",
                Badge("NOT DELIVERED", "bad" if urgent else "plain"),
                f"{counted(len(failed), 'alert')} to {target}",
                note,
                last.alert.at,
                [pushes_block(failed, name, _ROWS_IN_THE_PANEL)],
                buttons=[acknowledge_button(last.alert, unacknowledged, name)] if unacknowledged else [],
                needs_operator=urgent,
            )
        )
        if record.everything:
            entries += [
                Entry(
                    f"{gate}-{target}-{x.serial}",
                    Badge(x.status),
                    headline(x.alert),
                    push_line(x),
                    x.alert.at,
                )
                for x in failed
            ]
    return entries


def _has_failed(push: PushItem, record: Record) -> bool:
    age = record.now - push.alert.at
    if push.status == "waiting":
        return bool(push.attempts) or age > _FIRST_ATTEMPT_SECONDS or record.health is None
    return push.status == "refused" and (age < WEEK or record.everything)


def acknowledge_button(alert: Alert, incidents: Sequence[Incident], gate: str | None) -> Button:
    if len(incidents) == 1 or not alert.number:
        return Button(f"Acknowledge #{incidents[0].number}", Acknowledge(incidents[0].number, gate=gate))
    question = f"Acknowledge all {len(incidents):,} incidents in push {alert.number}? Their reminders stop."
    return Button(f"Acknowledge all in #{alert.number}", Acknowledge(alert.number, gate=gate), question)


def pushes_block(pushes: Sequence[PushItem], gate: str | None, limit: int = _ROWS_ON_A_PAGE) -> Block:
    def row(x: PushItem) -> Sequence[Value]:
        alert = x.alert
        what = Link(f"{alert.severity} #{alert.number}", address_of(alert.number, gate))
        badge = {
            "sent": Badge("delivered", "good"),
            "waiting": Badge("waiting", "warn"),
            "refused": Badge("refused", "bad"),
        }[x.status]
        return Time(alert.at), what if alert.number else alert.severity, x.target, badge, x.attempts, x.detail

    cut = [f"These are the latest {limit:,} of {len(pushes):,}."] * (len(pushes) > limit)
    return Block(
        "", ("Created", "Alert", "To", "Status", "Attempts", "Why"), [*map(row, pushes[-limit:])], cut
    )


panel = Panel("Pushes", "gate", _read, "")

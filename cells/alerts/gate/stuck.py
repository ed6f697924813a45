"""How a stuck cell becomes an incident, and at which gate. No I/O."""

from collections.abc import Collection
from pathlib import PurePosixPath

from cells.alerts.incident_keys import source_key
from cells.alerts.messages import Flag, Quote, Recovered, changed
from cells.alerts.redaction import redact
from cells.text import short_line
from colony import StuckAlarm
from colony.views import GraphView

SINK_ECHO_SECONDS = 2 * 86400.0
"""How long after a sink recovers the gate may still send it an alert or a digest about that."""

_FORWARDING_TYPES = "hive", "relay"


def stuck_key(path: str) -> str:
    return source_key(path, "stuck")


def flag_for(alarm: StuckAlarm, now: float) -> Flag:
    """Only a warning: a service that is down for a night delays mail, but loses none."""
    # The command comes before the cause, which a teaser may cut off.
    return changed(_flag(alarm, now, "stuck", "is stuck (see `colony stuck`)"), lasting=True)


def dead_letter_flag(alarm: StuckAlarm, now: float) -> Flag:
    flag = _flag(alarm, now, "dead_letter", "did not handle a message (see `colony dead-letters`)")
    return changed(flag, fact=f"message {alarm.envelope}")


def _flag(alarm: StuckAlarm, now: float, kind: str, what: str) -> Flag:
    path, cause = alarm.path, redact(alarm.cause)
    quotes = [Quote(0, f"{path}, message {alarm.envelope}"), Quote(0, cause)]
    said = f"{short_line(path, 100)} {what}: {cause}"
    return Flag(path, 0, now, kind, path, "warning", source_key(path, kind), said, quotes, "alert")


def recovery_for(alarm: StuckAlarm, key: str, now: float, *, with_cause: bool) -> Recovered:
    cause = f": {redact(alarm.cause)}" * with_cause
    return Recovered(key, now, f"{short_line(alarm.path, 100)} is no longer stuck{cause}", probed=True)


def gates_of(graph: GraphView, own_path: str) -> set[str]:
    return {own_path, *(node.path for node in graph.nodes if node.type == "gate")}


def reporter(gates: Collection[str], stuck: str) -> str:
    """Return the gate that shares the most hives with the cell. On a tie, the first by path.

    A gate reports itself only if there is no other.
    """

    def rank(gate: str) -> tuple[bool, int, str]:
        shared = set(PurePosixPath(gate).parents) & set(PurePosixPath(stuck).parents)
        return gate == stuck, -len(shared), gate

    return min(gates, key=rank)


def sinks_of(graph: GraphView, gates: Collection[str]) -> set[str]:
    """Return the cells that the gates' edges lead to, also by way of hives and relays."""
    passing = {node.path for node in graph.nodes if node.type in _FORWARDING_TYPES}
    sinks, senders = set[str](), set(gates)
    while senders:
        reached = {edge.target for edge in graph.edges if edge.source in senders} - sinks
        sinks |= reached
        senders = reached & passing
    return sinks

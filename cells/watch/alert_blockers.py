"""Find what would block a real critical alert even though the drill's alert arrived. No I/O."""

from collections.abc import Iterator

from cells.alerts.gate.mute_patterns import matches
from cells.alerts.gate.stuck import sinks_of
from cells.alerts.incident_keys import DRILL, service_key, this_host
from cells.alerts.messages import Flag
from cells.text import moment, span
from cells.watch.formatting import sight
from cells.watch.gate_records import Records
from cells.watch.gate_wiring import faults_of, sinks_of_gate
from colony.views import GraphView

_SOURCE_TYPES = "log-file", "journal", "machine", "endpoints", "freshness", "commands", "pings"


def obstacles(records: Records, graph: GraphView, gate: str, now: float) -> Iterator[str]:
    yield from _missing_edges(graph, gate)
    for sense in (x for x in records.senses if DRILL not in x.source):
        if sight(sense, now) == "NOT LOOKING":
            yield f"{sense.source} has not been looked at for {span(now - sense.looked)}"
        # The sample names no service, so only a mute or ignore of the whole source or host matches it.
        host = this_host()
        sample = Flag(sense.source, 1, now, "", "", "critical", service_key(host, "(any)"), f"{host}:")
        for pattern, until in records.mutes.items():
            if until > now and matches(pattern, sample):
                yield f"the mute of {pattern!r} holds all of {sense.source} until {moment(until)}"
        for rule in records.ignored:
            if rule.catches(sample):
                yield f"{rule.pattern!r} is ignored, which hides all of {sense.source}"


def _missing_edges(graph: GraphView, gate: str) -> Iterator[str]:
    kinds = {node.path: node.type for node in graph.nodes}
    for node in graph.nodes:
        if node.type in _SOURCE_TYPES and "sentinel" not in map(kinds.get, sinks_of(graph, [node.path])):
            yield f"no edge leads from {node.path} to a sentinel"
    yield from faults_of(sinks_of_gate(graph, gate), gate)

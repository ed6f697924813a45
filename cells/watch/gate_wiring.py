"""Find a gate's sinks in the graph, and the missing edges that stop delivery. No I/O."""

from msgspec import Struct

from cells.alerts.gate.stuck import sinks_of
from colony.paths import seen_from
from colony.views import GraphView, NodeView

NOWHERE = "alerts go nowhere: set urls under [params.push], or turn the console on"
_BUILTIN_SINKS = "push", "telegram", "console"


class Sinks(Struct, frozen=True):
    """The cells that pass on one gate's alerts."""

    outboxes: list[str] = []
    """Sinks that keep a record of each delivery."""
    others: list[str] = []
    cut: list[str] = []
    """Sinks that have an outbox and are configured to send, but have no edge from the gate."""


def sends_for(node: NodeView, gate: str) -> bool:
    return node.type in _BUILTIN_SINKS and seen_from(node.path, node.params.get("gate", "gate")) == gate


def sinks_of_gate(graph: GraphView, gate: str) -> Sinks:
    reached, sinks = sinks_of(graph, [gate]), Sinks()
    for node in graph.nodes:
        if node.type not in _BUILTIN_SINKS:
            if node.path in reached and node.type not in ("hive", "relay"):
                sinks.others.append(node.path)
        elif not (sends_for(node, gate) and _is_on(node)):
            continue
        elif node.type != "console":
            (sinks.outboxes if node.path in reached else sinks.cut).append(node.path)
        elif node.path in reached:
            sinks.others.append(node.path)
    return sinks


def faults_of(sinks: Sinks, gate: str) -> list[str]:
    """Return the wiring faults that stop all alerts from reaching one sink, or any sink."""
    cut = [f"no edge leads from {gate} to {path}" for path in sinks.cut]
    return cut or [NOWHERE] * (not (sinks.outboxes or sinks.others))


def _is_on(sink: NodeView) -> bool:
    if sink.type == "push":
        return bool(sink.params.get("urls"))
    return sink.params.get("enabled") is not False

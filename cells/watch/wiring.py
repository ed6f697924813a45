"""What the graph says of the way from a source to the operator. No I/O."""

from msgspec import Struct

from cells.alerts.gate.stuck import sinks_of
from cells.paths import beside
from colony.views import GraphView, NodeView

NOWHERE = "alerts go nowhere: set urls under [params.push], or turn the console on"
_OWN_SINKS = "push", "telegram", "console"


class Sinks(Struct, frozen=True):
    """The cells that pass on one gate's alerts."""

    outboxes: list[str] = []
    """Those that keep a record of each delivery."""
    others: list[str] = []
    cut: list[str] = []
    """Those with an outbox that are set up to send, and that no edge from the gate leads to."""


def sends_for(node: NodeView, gate: str) -> bool:
    return node.type in _OWN_SINKS and beside(node.path, node.params.get("gate", "gate")) == gate


def sinks_of_gate(graph: GraphView, gate: str) -> Sinks:
    reached, sinks = sinks_of(graph, [gate]), Sinks()
    for node in graph.nodes:
        if node.type not in _OWN_SINKS:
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
    """Say what keeps every alert from a sink, or from all of them."""
    cut = [f"no edge leads from {gate} to {path}" for path in sinks.cut]
    return cut or [NOWHERE] * (not (sinks.outboxes or sinks.others))


def _is_on(sink: NodeView) -> bool:
    if sink.type == "push":
        return bool(sink.params.get("urls"))
    return sink.params.get("enabled") is not False

"""The part of the graph that the page draws. A large colony is drawn one hive at a time. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

from colony import paths
from colony.graph import HIVE
from colony.ledger.views import EdgeView, GraphView
from colony.server.graph_layout import GraphLayout, Pair, lay_out

MAX_FLAT = 48
"""Up to this many nodes, the cells of inner hives are drawn too."""
MAX_BOXES = 120
MAX_ARROWS = 240


@dataclass(frozen=True)
class DrawnGraph:
    scope: str
    revision: int
    types: Mapping[str, str]
    """The type of each box, by path."""
    box_of: Mapping[str, str]
    """The box that stands for each node: its own, or that of a hive that contains it."""
    edges: Mapping[Pair, list[EdgeView]]
    layout: GraphLayout
    left_out: str


def draw_graph(graph: GraphView, scope: str) -> DrawnGraph:
    inside = {node.path: node.type for node in graph.nodes if paths.is_inside(node.path, scope)}
    flat = len(inside) <= MAX_FLAT
    box_of = {
        path: path if flat else paths.join(scope, paths.relative(path, scope).partition("/")[0])
        for path in inside
    }
    box_of |= {scope: scope} | ({paths.DOOR: paths.DOOR} if scope == paths.ROOT else {})
    edges: dict[Pair, list[EdgeView]] = {}
    for edge in graph.edges:
        source, target = box_of.get(edge.source), box_of.get(edge.target)
        if source and target and (source != target or edge.source == edge.target):
            edges.setdefault((source, target), []).append(edge)
    connected = {end for pair in edges for end in pair}
    types = {paths.DOOR: "the door"} | inside
    # A hive whose cells are drawn needs a box only if an edge starts or ends at the hive itself.
    boxes = [
        box
        for box in dict.fromkeys(box_of.values())
        if box in connected or (box in inside and not (flat and inside[box] == HIVE))
    ]
    shown = {box: types.get(box, HIVE) for box in boxes[:MAX_BOXES]}
    pairs = [pair for pair in edges if pair[0] in shown and pair[1] in shown][:MAX_ARROWS]
    missing = len(boxes) - len(shown), len(edges) - len(pairs)
    left_out = "{:,} nodes and {:,} edges are not drawn; `colony graph` lists them all.".format(*missing)
    return DrawnGraph(
        scope,
        graph.revision,
        shown,
        box_of,
        {pair: edges[pair] for pair in pairs},
        lay_out(list(shown), pairs),
        left_out if any(missing) else "",
    )

"""A graph as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from colony import paths
from colony.graph import HIVE
from colony.ledger.views import GraphView, NodeView


def flowchart(graph: GraphView) -> Iterator[str]:
    ids = {node.path: f"n{number}" for number, node in enumerate(graph.nodes)}
    children: dict[str, list[NodeView]] = {}
    for node in graph.nodes:
        if node.path != paths.ROOT:
            children.setdefault(paths.parent(node.path), []).append(node)
    ends = {end for edge in graph.edges for end in (edge.source, edge.target)}

    def hive(path: str, indent: str) -> Iterator[str]:
        # Mermaid draws no edge from a subgraph to its own member, so the hive itself gets a node.
        if path in ends:
            yield f'{indent}{ids.setdefault(path, "root")}(("{_escape(path)}"))'
        for node in children.get(path, ()):
            name = _escape(node.path.rpartition("/")[2])
            if node.type == HIVE:
                yield f'{indent}subgraph {ids[node.path]}_hive ["{name}"]'
                yield from hive(node.path, indent + "  ")
                yield f"{indent}end"
            else:
                yield f'{indent}{ids[node.path]}["{name}<br>{_escape(node.type)}"]'

    yield "flowchart LR"
    yield from hive(paths.ROOT, "  ")
    if paths.DOOR in ends:
        yield f'  {ids.setdefault(paths.DOOR, "door")}[["{paths.DOOR}"]]'
    for edge in graph.edges:
        label = f'|"{_escape(edge.condition)}"|' if edge.condition else ""
        yield f"  {ids[edge.source]} {'-.->' if edge.default else '-->'}{label} {ids[edge.target]}"


def _escape(text: str) -> str:
    """Escape as entities the characters that Mermaid could parse as syntax, HTML or Markdown."""
    return re.sub(r"[^\w ./=!'-]|_", lambda found: f"#{ord(found[0])};", " ".join(text.split()))

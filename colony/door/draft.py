"""The planned graph, as a copy-on-write layer over the current one. Its cost grows with the changes only."""

from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from colony import paths
from colony.codec import is_same
from colony.graph import Edge, Graph, Node


class Removed(Protocol):
    def __call__(self, path: str, *, inside: bool = False) -> list[Node]:
        """Return the nodes that were removed from a path, or from inside it too, in the order of removal."""


class GraphChanges(Struct, frozen=True):
    """The net effect of a mutation. The log keeps it, so its fields are part of the file format."""

    nodes: list[tuple[Node | None, Node | None]]
    """Each node before and after. None is a node that is not live."""
    cut: list[Edge]
    drawn: list[Edge]
    resumed: list[str] = []
    templates: list[str] = []
    seeded: list[tuple[str, str, int]] = []
    """The path, table and number of rows of each `seed_rows` entry. A new cell's own seeds are not listed."""
    purged: list[str] = []


class GraphDraft:
    def __init__(self, graph: Graph, removed: Removed) -> None:
        self.base = graph
        self.retired: dict[int, Node] = {}
        """The nodes that the draft removes, as they last were."""
        self.purged: dict[int, Node] = {}
        self._removed = removed
        self._retired_at: dict[str, dict[str, Node]] = {}
        self._top = Graph()
        self._hidden: set[str] = set()
        self._cut: dict[Edge, None] = {}
        self._after: dict[int, Node | None] = {}

    def node(self, path: str) -> Node | None:
        return self._top.node(path) or (None if path in self._hidden else self.base.node(path))

    def after(self, number: int) -> Node | None:
        """Return the node with this id, if the draft has put it anywhere."""
        return self._after.get(number)

    def children(self, path: str) -> Iterator[str]:
        yield from (child for child in self.base.children(path) if child not in self._hidden)
        yield from self._top.children(path)

    def edges_from(self, path: str) -> Iterator[Edge]:
        yield from (edge for edge in self.base.edges_from(path) if edge not in self._cut)
        yield from self._top.edges_from(path)

    def edges_to(self, path: str) -> Iterator[Edge]:
        yield from (edge for edge in self.base.edges_to(path) if edge not in self._cut)
        yield from self._top.edges_to(path)

    def edges_at(self, path: str) -> list[Edge]:
        return list(dict.fromkeys((*self.edges_from(path), *self.edges_to(path))))

    def has(self, edge: Edge) -> bool:
        return edge in self._top.edges or (edge in self.base.edges and edge not in self._cut)

    def removed_at(self, path: str) -> dict[str, Node]:
        """Return the nodes that were removed from this path and are not live again, by type."""
        known = (*self._removed(path), *self._retired_at.get(path, {}).values())
        return {node.type: node for node in known if self._is_removed(node)}

    def removed_within(self, path: str) -> list[Node]:
        retired = (node for node in self.retired.values() if paths.is_within(node.path, path))
        return list(
            {x.id: x for x in (*self._removed(path, inside=True), *retired) if self._is_removed(x)}.values()
        )

    def _is_removed(self, node: Node) -> bool:
        return self._after.get(node.id) is None and node.id not in self.purged

    @property
    def node_count(self) -> int:
        own = self.base.node(paths.DOOR) is not None
        return len(self.base.nodes) - own - len(self._hidden) + len(self._top.nodes)

    @property
    def edge_count(self) -> int:
        return len(self.base.edges) - len(self._cut) + len(self._top.edges)

    def put(self, node: Node) -> None:
        """Add a node, or change the one with its id and path."""
        if self.base.node(node.path):
            self._hidden.add(node.path)
        self._top.put(node)
        self._after[node.id] = node
        if retired := self.retired.pop(node.id, None):
            self._retired_at[retired.path].pop(retired.type, None)

    def free_path(self, node: Node) -> None:
        """Free a node's path without removing the node, so that it can be put at another path."""
        if self._top.node(node.path):
            self._top.drop(node.path)
        else:
            self._hidden.add(node.path)
        self._after[node.id] = None

    def retire(self, node: Node) -> None:
        self.free_path(node)
        self.retired[node.id] = self._retired_at.setdefault(node.path, {})[node.type] = node

    def link(self, edge: Edge) -> None:
        if edge in self.base.edges:
            self._cut.pop(edge, None)
        else:
            self._top.link(edge)

    def unlink(self, edge: Edge) -> None:
        if edge in self._top.edges:
            self._top.unlink(edge)
        elif edge in self.base.edges:
            self._cut[edge] = None

    def changes(self) -> GraphChanges:
        pairs = [(self.base.by_id.get(number), after) for number, after in self._after.items()]
        changed = [(a, b) for a, b in pairs if a != b or (a and b and not is_same(a.params, b.params))]
        return GraphChanges(changed, list(self._cut), list(self._top.edges))

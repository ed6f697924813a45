"""Which message types an edge can carry. A hive's rim carries the same types as its inner edges."""

from colony.cellspec import spec_of
from colony.door.cell_types import CellTypes, with_interface
from colony.graph import ANY, Edge, Node, ReadableGraph

EVERYTHING = frozenset({ANY})


def includes(types: frozenset[str], route: str) -> bool:
    return route in types or ANY in types


class EdgeTypes:
    """Computes and caches the types for one graph. A renamed message type counts under all its names."""

    def __init__(self, shape: ReadableGraph, classes: CellTypes) -> None:
        self._shape = shape
        self._classes = classes
        self._known: dict[tuple[str, str], frozenset[str]] = {}

    def _node(self, path: str) -> Node:
        node = self._shape.node(path)
        assert node is not None
        # At boot the root document is planned first, so a cell that it does not change still has old names.
        if (cls := self._classes.loaded(node.type)) and spec_of(cls).renamed:
            return with_interface(node, cls)
        return node

    def offered(self, edge: Edge) -> frozenset[str]:
        return EVERYTHING if edge.enters else self.emits(edge.source)

    def taken(self, edge: Edge) -> frozenset[str]:
        return EVERYTHING if edge.leaves else self.handles(edge.target)

    def can_carry(self, edge: Edge) -> bool:
        offered, taken = self.offered(edge), self.taken(edge)
        return bool(offered and taken) and (ANY in offered or ANY in taken or not offered.isdisjoint(taken))

    def emits(self, path: str) -> frozenset[str]:
        if not (node := self._node(path)).is_hive:
            return node.with_old_names(node.emits)
        if (path, "emits") not in self._known:
            inner = (self.emits(edge.source) for edge in self._shape.edges_to(path) if edge.leaves)
            self._known[path, "emits"] = frozenset().union(*inner)
        return self._known[path, "emits"]

    def handles(self, path: str) -> frozenset[str]:
        if not (node := self._node(path)).is_hive:
            return node.with_old_names(node.handles)
        if (path, "handles") not in self._known:
            inner = (self.handles(edge.target) for edge in self._shape.edges_from(path) if edge.enters)
            self._known[path, "handles"] = frozenset().union(*inner)
        return self._known[path, "handles"]

    def delivered(self, edge: Edge) -> frozenset[str]:
        """Return the types that a cell finally handles, following the edge out through any number of rims."""
        if not edge.leaves:
            return self.handles(edge.target)
        if (edge.target, "onward") not in self._known:
            outer = (self.delivered(x) for x in self._shape.edges_from(edge.target) if not x.enters)
            self._known[edge.target, "onward"] = frozenset().union(*outer)
        return self._known[edge.target, "onward"]

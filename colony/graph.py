"""The colony's graph: nodes, and the edges between them. No I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from msgspec import Struct, field

from colony import paths
from colony.messages import HeaderValue

HIVE = "hive"
ANY = "*"
"""Stands for every message type among those that a cell handles or emits."""


INTERFACE = "handles", "emits", "private", "awaits", "keyed_by", "guarded", "renamed"
"""The fields of a `Node` that are copied from its class."""


class Contract(Struct, frozen=True, omit_defaults=True):
    """A hive's declared interface."""

    ports: tuple[str, ...] | None = None
    accepts: tuple[str, ...] = ()
    emits: tuple[str, ...] = ()
    required_drains: tuple[str, ...] = ()


class Successor(Struct, frozen=True):
    """The node that took a swapped node's edges. Work begun before the swap still leaves through them."""

    node: int
    last_trace: int


class Node(Struct, frozen=True, omit_defaults=True):
    id: int
    """Stays with the node through moves and upgrades. State, mail, rows and timers are stored under it."""
    path: str
    type: str
    params: dict[str, Any] = {}
    """As written: `${VAR}` is not resolved."""
    # A copy of what the class declares, so that a process without the class can still route and plan.
    handles: frozenset[str] = frozenset()
    emits: frozenset[str] = frozenset()
    private: frozenset[str] = frozenset()
    """For a cell that handles every type: the routes that it accepts only from itself."""
    awaits: frozenset[str] = frozenset()
    """The routes in `handles` that are kept for `ctx.wait_for`, with their old names."""
    keyed_by: str | None = None
    """The key's field, as it is named in an encoded message."""
    guarded: bool = False
    renamed: dict[str, str] = {}
    """The present name of its message types, by their old names."""
    contract: Contract = Contract()
    successor: Successor | None = field(default=None, name="heir")

    @property
    def is_hive(self) -> bool:
        return self.type == HIVE

    def takes(self, route: str) -> bool:
        route = self.renamed.get(route, route)
        return route in self.handles or (ANY in self.handles and route not in self.private)

    def with_old_names(self, routes: frozenset[str]) -> frozenset[str]:
        return (
            routes.union(old for old, new in self.renamed.items() if new in routes)
            if self.renamed
            else routes
        )


class EdgeModifier(Struct, frozen=True, omit_defaults=True):
    set_hop: tuple[tuple[str, HeaderValue], ...] = ()
    set_context: tuple[tuple[str, HeaderValue], ...] = ()
    delete_hop: tuple[str, ...] = ()
    delete_context: tuple[str, ...] = ()
    compute_hop: tuple[tuple[str, str], ...] = ()
    compute_context: tuple[tuple[str, str], ...] = ()


class Edge(Struct, frozen=True, omit_defaults=True):
    source: str
    target: str
    condition: str | None = None
    modifier: EdgeModifier | None = None
    default: bool = False

    def __str__(self) -> str:
        return f"{self.source} -> {self.target}"

    @property
    def enters(self) -> bool:
        """Whether the edge leads from a hive's rim to its inside."""
        return paths.is_inside(self.target, self.source)

    @property
    def leaves(self) -> bool:
        """Whether the edge leads from a hive's inside to its rim."""
        return paths.is_inside(self.source, self.target)


class ReadableGraph(Protocol):
    """Read access to a graph: the current one, or the planner's draft."""

    def node(self, path: str) -> Node | None: ...

    def children(self, path: str) -> Iterable[str]: ...

    def edges_from(self, path: str) -> Iterable[Edge]: ...

    def edges_to(self, path: str) -> Iterable[Edge]: ...


def subtree(graph: ReadableGraph, path: str) -> Iterator[Node]:
    """Yield the node at `path` and all inside it, each hive before its children."""
    if node := graph.node(path):
        yield node
        for child in list(graph.children(path)):
            yield from subtree(graph, child)


class Graph:
    """Every operation costs the same however large the graph is. Dicts with no values are ordered sets."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.edges: dict[Edge, None] = {}
        self.by_id: dict[int, Node] = {}
        self.renames: Counter[tuple[str, str]] = Counter()
        """How many nodes know each old name of a message type, with its present one."""
        self._children: dict[str, dict[str, None]] = {}
        self._from: dict[str, dict[Edge, None]] = {}
        self._to: dict[str, dict[Edge, None]] = {}

    def node(self, path: str) -> Node | None:
        return self.nodes.get(path)

    def children(self, path: str) -> Iterable[str]:
        return self._children.get(path, ())

    def edges_from(self, path: str) -> Iterable[Edge]:
        return self._from.get(path, ())

    def edges_to(self, path: str) -> Iterable[Edge]:
        return self._to.get(path, ())

    def put(self, node: Node) -> None:
        self._count_renames(self.by_id.get(node.id), node)
        self.nodes[node.path] = self.by_id[node.id] = node
        self._children.setdefault(paths.parent(node.path), {})[node.path] = None

    def drop(self, path: str) -> None:
        self._count_renames(self.by_id.pop(self.nodes.pop(path).id), None)
        _remove_from_index(self._children, paths.parent(path), path)

    def _count_renames(self, old: Node | None, new: Node | None) -> None:
        if old and old.renamed:
            self.renames -= Counter(old.renamed.items())
        if new and new.renamed:
            self.renames.update(new.renamed.items())

    def link(self, edge: Edge) -> None:
        self.edges[edge] = None
        self._from.setdefault(edge.source, {})[edge] = None
        self._to.setdefault(edge.target, {})[edge] = None

    def unlink(self, edge: Edge) -> None:
        del self.edges[edge]
        _remove_from_index(self._from, edge.source, edge)
        _remove_from_index(self._to, edge.target, edge)


def _remove_from_index(index: dict[str, dict[Any, None]], path: str, entry: object) -> None:
    del index[path][entry]
    if not index[path]:
        del index[path]

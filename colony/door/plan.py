"""A planned mutation: the next graph, the cells to start and the rows to seed. It has no side effects."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from colony import paths
from colony.cell import Cell
from colony.cellspec import spec_of
from colony.door.cell_types import why_unreadable
from colony.door.draft import GraphChanges, GraphDraft, Removed
from colony.door.error_codes import Code, DoorRefusal, Faults, at, refuse
from colony.door.template_expansion import PlannedEdge
from colony.door.template_registry import TemplateRegistry
from colony.door.templates import NodeTemplate
from colony.graph import Edge, Graph, Node, subtree
from colony.llm import ModelSpec
from colony.tables import Changes as RowChanges
from colony.words import did_you_mean


@dataclass
class DoorState:
    """The colony's current state, as far as the planner needs it."""

    graph: Graph
    removed: Removed
    registry: TemplateRegistry
    revision: int
    last_node: int
    environ: Mapping[str, str]
    state_of: Callable[[int], bytes | None]
    has_data: Callable[[int], bool]
    why_unusable: Callable[[ModelSpec], str | None]
    sample_of: Callable[[int], Iterable[tuple[str, bytes | None]]] = lambda _: ()
    """Returns a sample of a keyed cell's keys, with their states."""

    def why_unreadable(self, cls: type[Cell], node: Node) -> str | None:
        """Return why the class cannot read a node's stored data, or None if it can."""
        if bool(node.keyed_by) != bool(spec_of(cls).keyed_by) and self.has_data(node.id):
            was = f"keyed by {node.keyed_by!r}" if node.keyed_by else "not keyed"
            return f"its stored data is from when it was {was}, and `keyed_by` cannot be added or dropped"
        states = ("", self.state_of(node.id)), *(self.sample_of(node.id) if node.keyed_by else ())
        return next(filter(None, (why_unreadable(cls, state, key) for key, state in states)), None)


class MutationPlan:
    def __init__(self, state: DoorState) -> None:
        self.state = state
        self.draft = GraphDraft(state.graph, state.removed)
        self.registry = TemplateRegistry(state.registry.types, (), state.registry)
        self.faults = Faults()
        self.last_node = state.last_node
        self.cells: dict[int, Cell] = {}
        self.replaced: set[int] = set()
        """The cells that another type replaces at the same path. The new cell takes over their mail."""
        self.rows: dict[int, RowChanges] = {}
        self.templates: list[NodeTemplate] = []
        self.seeded: list[tuple[str, str, int]] = []
        self.root: bytes | None = None
        """If this plans a root document, its encoded form, to compare the next root document with."""
        self.notes: list[str] = []
        self.is_manifest = False
        self.failed_at: int | None = None

        self.edges_to_check: dict[Edge, PlannedEdge] = {}
        """The edges to check against the final graph."""
        self.places: dict[str | Edge, str] = {}
        """Where the document touches each path and edge."""
        self.failed_paths: set[str] = set()
        """Paths whose faults are already reported. Follow-on faults at or below them are suppressed."""
        self.authors: dict[str, None] = {}
        """The ways in which the plan adds behaviour to the host or reads its environment, in order."""

    def changes(self) -> GraphChanges:
        changes, known = self.draft.changes(), self.state.last_node
        resumed = [
            after.path for before, after in changes.nodes if after and not before and after.id <= known
        ]
        templates, purged = list(map(str, self.templates)), [x.path for x in self.draft.purged.values()]
        return replace(changes, resumed=resumed, templates=templates, seeded=self.seeded, purged=purged)

    def has_failed(self, path: str) -> bool:
        return bool(self.failed_paths) and not self.failed_paths.isdisjoint((path, *paths.ancestors(path)))

    def find(self, path: str, place: str, code: Code = Code.MATCH_NO_HIT) -> Node:
        self.places.setdefault(path, place)
        if node := self.draft.node(path):
            return node
        if self.has_failed(path):
            raise DoorRefusal
        if self.draft.removed_at(path):
            raise refuse(code, place, f"{path} is removed")
        hive = next(each for each in paths.ancestors(path) if each == paths.ROOT or self.draft.node(each))
        name = paths.relative(path, hive).partition("/")[0]
        hint = did_you_mean(name, (paths.relative(child, hive) for child in self.draft.children(hive)))
        raise refuse(code, place, f"there is no node at {path}{hint}")

    def draw(self, planned_edge: PlannedEdge) -> None:
        edge, found = planned_edge.edge, len(self.faults.found)
        if paths.ROOT in (edge.source, edge.target):
            raise refuse(
                Code.EDGE_SCHEMA, planned_edge.place, "the root hive has no rim; name a node in place of '.'"
            )
        for key, path in (("from", edge.source), ("to", edge.target)):
            with self.faults.collecting():
                self.find(path, at(planned_edge.place, key), Code.EDGE_SCHEMA)
        if len(self.faults.found) == found and self.draft.node(edge.source) and self.draft.node(edge.target):
            if not self.draft.has(edge):
                self.edges_to_check[edge] = planned_edge
            self.places[edge] = planned_edge.place
            self.draft.link(edge)

    def recheck(self, edge: Edge, place: str) -> None:
        """Queue a check of an edge that is not in the document, in the nearest hive that could declare it."""
        self.edges_to_check.setdefault(edge, PlannedEdge(edge, common_scope(edge), place))
        self.places.setdefault(edge, place)

    def cut(self, edge: Edge, place: str) -> None:
        self.places[edge] = place
        self.draft.unlink(edge)

    def remove(self, path: str, place: str) -> None:
        """Remove a node and its descendants, with their edges."""
        for node in list(subtree(self.draft, path)):
            for edge in self.draft.edges_at(node.path):
                self.cut(edge, place)
            self.retire(node, place)

    def retire(self, node: Node, place: str) -> None:
        self.places[node.path] = place
        self.cells.pop(node.id, None)
        self.draft.retire(replace(node, successor=None))


def common_scope(edge: Edge) -> str:
    if edge.enters or edge.leaves:
        return edge.source if edge.enters else edge.target
    if edge.target == paths.DOOR:
        return paths.parent(edge.source)
    return next(hive for hive in paths.ancestors(edge.source) if paths.is_inside(edge.target, hive))

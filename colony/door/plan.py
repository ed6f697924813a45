"""A mutation in the making: the next graph, the cells to start and the rows to seed. It changes nothing."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from colony import paths
from colony.cell import Cell
from colony.cellspec import spec_of
from colony.door.blueprint import PlannedEdge
from colony.door.celltypes import why_unreadable
from colony.door.codes import Code, Faults, Refusal, at, refuse
from colony.door.draft import Changes, Draft, Removed
from colony.door.template_registry import TemplateRegistry
from colony.door.templates import Template
from colony.errors import did_you_mean
from colony.graph import Edge, Graph, Node, subtree
from colony.llm import ModelSpec
from colony.tables import Changes as RowChanges


@dataclass
class Standing:
    """All that the planner knows of a colony."""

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
    """A few of a keyed cell's keys, with their states."""

    def why_unreadable(self, cls: type[Cell], node: Node) -> str | None:
        """Say why the class cannot take up what is stored for a node."""
        if bool(node.keyed_by) != bool(spec_of(cls).keyed_by) and self.has_data(node.id):
            was = f"keyed by {node.keyed_by!r}" if node.keyed_by else "not keyed"
            return f"its stored data is from when it was {was}, and `keyed_by` cannot be added or dropped"
        states = ("", self.state_of(node.id)), *(self.sample_of(node.id) if node.keyed_by else ())
        return next(filter(None, (why_unreadable(cls, state, key) for key, state in states)), None)


class Plan:
    def __init__(self, standing: Standing) -> None:
        self.standing = standing
        self.draft = Draft(standing.graph, standing.removed)
        self.registry = TemplateRegistry(standing.registry.types, (), standing.registry)
        self.faults = Faults()
        self.last_node = standing.last_node
        self.cells: dict[int, Cell] = {}
        self.replaced: set[int] = set()
        """The cells that give way to another type at their path, which takes over their mail."""
        self.rows: dict[int, RowChanges] = {}
        self.templates: list[Template] = []
        self.seeded: list[tuple[str, str, int]] = []
        self.root: bytes | None = None
        """What to compare the next root document with, if this plan is of one."""
        self.notes: list[str] = []
        self.is_manifest = False
        self.failed_at: int | None = None

        self.wires: dict[Edge, PlannedEdge] = {}
        """The edges to check against the final graph."""
        self.places: dict[str | Edge, str] = {}
        """Where the document touches each path and edge."""
        self.doubtful: set[str] = set()
        """Paths whose faults are reported, so that what depends on them need not be."""
        self.authors: dict[str, None] = {}

    def changes(self) -> Changes:
        changes, known = self.draft.changes(), self.standing.last_node
        resumed = [
            after.path for before, after in changes.nodes if after and not before and after.id <= known
        ]
        templates, purged = list(map(str, self.templates)), [x.path for x in self.draft.purged.values()]
        return replace(changes, resumed=resumed, templates=templates, seeded=self.seeded, purged=purged)

    def is_doubtful(self, path: str) -> bool:
        return bool(self.doubtful) and not self.doubtful.isdisjoint((path, *paths.ancestors(path)))

    def find(self, path: str, place: str, code: Code = Code.MATCH_NO_HIT) -> Node:
        self.places.setdefault(path, place)
        if node := self.draft.node(path):
            return node
        if self.is_doubtful(path):
            raise Refusal
        if self.draft.removed_at(path):
            raise refuse(code, place, f"{path} is removed")
        hive = next(each for each in paths.ancestors(path) if each == paths.ROOT or self.draft.node(each))
        name = paths.relative(path, hive).partition("/")[0]
        hint = did_you_mean(name, (paths.relative(child, hive) for child in self.draft.children(hive)))
        raise refuse(code, place, f"there is no node at {path}{hint}")

    def draw(self, wire: PlannedEdge) -> None:
        edge, found = wire.edge, len(self.faults.found)
        if paths.ROOT in (edge.source, edge.target):
            raise refuse(
                Code.EDGE_SCHEMA, wire.place, "the root hive has no rim; name a node in place of '.'"
            )
        for key, path in (("from", edge.source), ("to", edge.target)):
            with self.faults.gathering():
                self.find(path, at(wire.place, key), Code.EDGE_SCHEMA)
        if len(self.faults.found) == found and self.draft.node(edge.source) and self.draft.node(edge.target):
            if not self.draft.has(edge):
                self.wires[edge] = wire
            self.places[edge] = wire.place
            self.draft.link(edge)

    def recheck(self, edge: Edge, place: str) -> None:
        """Have an edge checked that the document did not write, in the nearest hive that could have."""
        self.wires.setdefault(edge, PlannedEdge(edge, common_scope(edge), place))
        self.places.setdefault(edge, place)

    def cut(self, edge: Edge, place: str) -> None:
        self.places[edge] = place
        self.draft.unlink(edge)

    def remove(self, path: str, place: str) -> None:
        """Retire a node and all inside it, with their edges."""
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

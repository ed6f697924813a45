"""Expanding a template into a flat list of nodes, edges and seed rows."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from colony import paths
from colony.diff import Modifier
from colony.door.error_codes import Code, DoorRefusal, Faults, at, fault, refuse
from colony.door.name_scope import NameScope
from colony.door.substitution import with_ctx
from colony.door.template_registry import TemplateRegistry, check_chain
from colony.door.templates import NodeDoc, NodeTemplate, Seed
from colony.graph import HIVE, Contract, Edge
from colony.words import did_you_mean


class PlannedNode(Struct):
    """A node that the plan will create or update."""

    path: str
    type: str
    place: str
    params: dict[str, Any] = {}
    params_place: str = ""
    contract: Contract = Contract()
    seeds: list[Seed] = []


class PlannedEdge(Struct, frozen=True):
    """An edge that the plan will add. `scope` is the hive that declares it."""

    edge: Edge
    scope: str
    place: str
    written_modifier: Modifier | None = None
    """Before substitution."""


class TemplateExpansion:
    """The nodes and edges that calls of `expand` have produced. A hive comes before its contents."""

    def __init__(self, registry: TemplateRegistry, faults: Faults) -> None:
        self.nodes: dict[str, PlannedNode] = {}
        self.edges: list[PlannedEdge] = []
        self.variables: set[str] = set()
        """The environment variables that `requires` names."""
        self.failed_paths: set[str] = set()
        """The paths of nodes that could not be expanded. Their faults are reported."""
        self._registry = registry
        self._faults = faults

    def expand(
        self,
        template: NodeTemplate,
        path: str,
        scope: NameScope,
        place: str,
        within: tuple[NodeTemplate, ...] = (),
    ) -> None:
        check_chain(template, within, place)
        self._node(template.node, path, scope, template.place or place, (*within, template))
        for seed in template.seeds:
            cell = paths.join(path, seed.cell)
            if cell in self.nodes:
                self.nodes[cell].seeds.append(seed)
            elif not self.has_failed(cell):
                why = f"{template} has seeds for {seed.cell!r}, and no such cell"
                self._faults.add(fault(Code.SEED_TARGET_NOT_A_STORE, place, why))

    def has_failed(self, path: str) -> bool:
        return bool(self.failed_paths) and not self.failed_paths.isdisjoint((path, *paths.ancestors(path)))

    def _node(
        self, node: NodeDoc, path: str, scope: NameScope, place: str, within: tuple[NodeTemplate, ...]
    ) -> None:
        try:
            self._check_requirements(node, scope, place)
            if path in self.nodes:
                raise refuse(Code.NAMING_COLLISION, place, f"{path} is claimed twice")
            if node.template is not None:
                where = at(place, "template")
                self.expand(
                    self._registry.resolve(scope.text(node.template, where), where),
                    path,
                    scope,
                    where,
                    within,
                )
            elif node.type is not None:
                self.nodes[path] = PlannedNode(path, scope.text(node.type, at(place, "type")), place)
            else:
                self._hive(node, replace(scope, hive=path), place, within)
            self.override(path, node.params, scope, at(place, "params"))
        except DoorRefusal as refusal:
            self.failed_paths.add(path)
            self._faults.add(*refusal.faults)

    def _check_requirements(self, node: NodeDoc, scope: NameScope, place: str) -> None:
        self.variables.update(node.requires.env)
        missing = [f"ctx.{key}" for key in node.requires.ctx if key not in scope.ctx]
        missing += [f"the variable {name}" for name in node.requires.env if name not in scope.environ]
        if missing:
            raise refuse(
                Code.REQUIREMENT_MISSING, at(place, "requires"), f"this needs {' and '.join(missing)}"
            )

    def _hive(self, node: NodeDoc, scope: NameScope, place: str, within: tuple[NodeTemplate, ...]) -> None:
        ports = node.ports and [
            paths.relative(scope.node(x, at(place, "ports")), scope.hive) for x in node.ports
        ]
        declared = tuple(node.accepts), tuple(node.emits), tuple(node.required_drains)
        contract = Contract(None if ports is None else tuple(ports), *declared)
        self.nodes[scope.hive] = PlannedNode(scope.hive, HIVE, place, contract=contract)
        for name, inner in sorted(node.cells.items(), key=lambda cell: cell[0].count("/")):
            where = at(at(place, "cells"), name)
            with self._faults.collecting():
                self._node(inner, scope.new_node(name, where), scope, where, within)
        for index, edge in enumerate(node.edges):
            where = at(at(place, "edges"), index)
            with self._faults.collecting():
                self.edges.append(PlannedEdge(scope.edge(edge, where), scope.hive, where, edge.modifier))

    def override(self, path: str, params: dict[str, Any], scope: NameScope, place: str) -> None:
        """Set a cell's params, or for a hive those of the cells that the keys name."""
        if not params or self.has_failed(path):
            return
        planned = self.nodes[path]
        if planned.type != HIVE:
            planned.params, planned.params_place = planned.params | with_ctx(params, scope.ctx, place), place
            return
        for name, inner in params.items():
            target = paths.join(path, name)
            if target != path and target in self.nodes and isinstance(inner, dict):
                self.override(target, inner, scope, at(place, name))
            elif not self.has_failed(target):
                cells = [paths.relative(each, path) for each in self.nodes if paths.is_inside(each, path)]
                hint = (
                    did_you_mean(name, set(cells) - {name}) or f"; it has {', '.join(cells[:20]) or 'none'}"
                )
                why = f"{path} is a hive, whose params are objects keyed by the names of its cells{hint}"
                self._faults.add(fault(Code.INVALID_PARAMS, at(place, name), why))

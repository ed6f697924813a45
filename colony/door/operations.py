"""The operations of a diff: `add_nodes`, `remove_edges`, `swap_nodes` and the others."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from colony import diff, paths
from colony.door.cel_literals import ambiguous_literals, ambiguous_literals_in
from colony.door.error_codes import Code, DoorRefusal, at, refuse
from colony.door.instantiate import cell_of, create_parent_hives, instantiate_all, seed_table
from colony.door.name_scope import NameScope, check_path
from colony.door.plan import MutationPlan
from colony.door.template_expansion import PlannedEdge, PlannedNode, TemplateExpansion
from colony.door.template_files import shipped
from colony.door.template_registry import SizeEstimator
from colony.door.templates import NodeTemplate, read_template
from colony.graph import HIVE, Edge, Node, Successor, subtree

EntryT = TypeVar("EntryT")

SET_AT_COMMIT = -1
"""A placeholder for a successor's `last_trace`, which is known only at the commit."""


class Operations:
    """Applies one diff to a plan. A fault aborts only its own entry."""

    def __init__(self, plan: MutationPlan, scope: NameScope, place: str) -> None:
        self._plan = plan
        self._draft = plan.draft
        self._scope = scope
        self._place = place
        self._claims: set[str] = set()

    def run(self, changes: diff.Diff) -> None:
        self._add_templates(changes.add_templates)
        self._each("remove_edges", enumerate(changes.remove_edges), self._remove_edge)
        # Inner nodes are removed before their hive and added after it, in whatever order they are written.
        removals = sorted(enumerate(changes.remove_nodes), key=lambda each: -_depth(each[1].match.name))
        self._each("remove_nodes", removals, self._remove_node)
        self._each("purge_nodes", enumerate(changes.purge_nodes), self._purge)
        self._each("move_nodes", enumerate(changes.move_nodes), self._move)
        self._each("replace_nodes", enumerate(changes.replace_nodes), self._replace)
        self._each(
            "add_nodes", sorted(enumerate(changes.add_nodes), key=lambda x: _depth(x[1].name)), self._add
        )
        self._each("swap_nodes", enumerate(changes.swap_nodes), self._swap)
        self._each("add_edges", enumerate(changes.add_edges), self._add_edge)
        self._each("seed_rows", enumerate(changes.seed_rows), self._seed)

    def _each(
        self, name: str, entries: Iterable[tuple[int, EntryT]], do: Callable[[EntryT, str], None]
    ) -> None:
        for index, entry in entries:
            with self._plan.faults.collecting():
                do(entry, at(at(self._place, name), index))

    def _add_templates(self, entries: Sequence[diff.AddTemplate]) -> None:
        plan, added = self._plan, list[tuple[NodeTemplate, str]]()

        def register(entry: diff.AddTemplate, place: str) -> None:
            plan.authors[f"registers the template {entry.name}"] = None
            template = read_template(entry.files, place, entry.name)
            if entry.name in (HIVE, *(each.name for each in shipped())) or entry.name in plan.registry.types:
                raise refuse(
                    Code.TEMPLATE_NAME_TAKEN, place, f"{entry.name!r} is installed; choose another name"
                )
            known = plan.registry.versions(template.name).get(template.version)
            if known and known.files != template.files:
                raise refuse(
                    Code.TEMPLATE_NAME_TAKEN, place, f"{template} holds other text; raise the version"
                )
            if not known:
                plan.faults.add(*ambiguous_literals_in(template.node, template.place))
                template = replace(template, place="")  # Later faults are reported where it is used.
                plan.registry.put(template)
                plan.templates.append(template)
                added.append((template, place))

        self._each("add_templates", enumerate(entries), register)
        sizes = SizeEstimator(plan.registry, self._scope)
        for template, place in added:
            with plan.faults.collecting():
                sizes.of_template(template, place)

    def _match(self, match: diff.NodeMatch, place: str) -> Node:
        place = at(place, "match.name")
        return self._plan.find(self._scope.node(match.name, place), place)

    def _claim(self, path: str, place: str) -> None:
        self._plan.places[path] = place
        if path in self._claims:
            raise refuse(Code.NAMING_COLLISION, place, f"{path} is claimed twice")
        self._claims.add(path)

    def _expand(
        self, path: str, reference: str, params: dict[str, Any], place: str, key: str
    ) -> TemplateExpansion:
        expansion, where = TemplateExpansion(self._plan.registry, self._plan.faults), at(place, "template")
        try:
            template = self._plan.registry.resolve(self._scope.text(reference, where), where)
            expansion.expand(template, path, self._scope, place)
            expansion.override(path, params, self._scope, at(place, key))
        except DoorRefusal:
            self._plan.failed_paths.add(path)
            raise
        self._claims.update(expansion.nodes)
        return expansion

    def _remove_edge(self, entry: diff.RemoveEdge, place: str) -> None:
        match, scope, place = entry.match, self._scope, at(place, "match")
        source = scope.endpoint(match.source, at(place, "from"))
        target = scope.endpoint(match.to, at(place, "to"))
        condition = match.condition and scope.text(match.condition, at(place, "condition"))
        modifier = UNSET if match.modifier is UNSET else scope.modifier(match.modifier, place)
        self._plan.find(source, at(place, "from"))
        self._plan.find(target, at(place, "to"))
        between = [edge for edge in self._draft.edges_from(source) if edge.target == target]
        found = [
            edge
            for edge in between
            if condition in (UNSET, edge.condition)
            and modifier in (UNSET, edge.modifier)
            and match.default in (UNSET, edge.default)
        ]
        if not found:
            how = " with that condition, modifier and default" if between else ""
            raise refuse(Code.MATCH_NO_HIT, place, f"there is no edge {source} -> {target}{how}")
        for edge in found:
            self._plan.cut(edge, place)

    def _remove_node(self, entry: diff.RemoveNode, place: str) -> None:
        self._plan.remove(self._match(entry.match, place).path, place)

    def _purge(self, entry: diff.PurgeNode, place: str) -> None:
        place = at(place, "match.name")
        path = self._scope.endpoint(entry.match.name, place)
        if not (removed := self._draft.removed_within(path)):
            why = f"nothing has been removed from {path}{'; remove it first' * bool(self._draft.node(path))}"
            raise refuse(Code.MATCH_NO_HIT, place, why)
        for node in removed:
            self._draft.purged[node.id] = node
            self._plan.places[node.path] = place

    def _move(self, entry: diff.MoveNode, place: str) -> None:
        plan, draft, where = self._plan, self._draft, at(place, "to")
        to = self._scope.new_node(entry.to, where)
        origin = self._match(entry.match, place).path
        self._claim(to, where)
        if paths.is_inside(to, origin):
            raise refuse(Code.NAMING_COLLISION, where, f"{origin} cannot move into itself")
        if draft.node(to) or draft.removed_at(to):
            by = "taken" if draft.node(to) else "taken by a removed node, whose state stays"
            raise refuse(Code.NAMING_COLLISION, where, f"{to} is {by}")
        nodes = list(subtree(draft, origin))
        renamed = {node.path: to + node.path.removeprefix(origin) for node in nodes}
        for path in renamed.values():
            check_path(path, where)
        create_parent_hives(plan, to, where)
        self._repoint(
            dict.fromkeys(edge for path in renamed for edge in draft.edges_at(path)), renamed, place
        )
        for node in nodes:
            draft.free_path(node)
            draft.put(replace(node, path=renamed[node.path]))
            plan.places[node.path] = plan.places[renamed[node.path]] = place
        self._claims -= renamed.keys()
        self._claims.update(renamed.values())

    def _repoint(self, edges: Iterable[Edge], renamed: dict[str, str], place: str) -> None:
        pairs = [
            (
                edge,
                replace(
                    edge,
                    source=renamed.get(edge.source, edge.source),
                    target=renamed.get(edge.target, edge.target),
                ),
            )
            for edge in edges
        ]
        for old, new in pairs:
            if (old.enters, old.leaves) != (new.enters, new.leaves):
                why = f"the edge {old} would become {new}, on the other side of a rim; remove it first"
                raise refuse(Code.EDGE_SCHEMA, place, why)
        for old, new in pairs:
            self._plan.cut(old, place)
            self._draft.link(new)
            self._plan.recheck(new, place)

    def _replace(self, entry: diff.ReplaceNode, place: str) -> None:
        plan, draft = self._plan, self._draft
        old = self._match(entry.match, place)
        self._claim(old.path, place)
        expansion = self._expand(
            old.path, entry.with_.template, entry.with_.params, at(place, "with"), "params"
        )
        before = list(subtree(draft, old.path))
        outer = []
        for edge in dict.fromkeys(edge for node in before for edge in draft.edges_at(node.path)):
            inner = paths.is_within(edge.source, old.path) and paths.is_within(edge.target, old.path)
            if inner and not edge.source == edge.target == old.path:
                plan.cut(edge, place)
            else:
                outer.append(edge)
        # A hive that the new template does not declare is kept if that template has cells in it.
        kept = {hive for path in expansion.nodes for hive in (path, *paths.ancestors(path))}
        for node in before:
            if node.path not in kept and not expansion.has_failed(node.path):
                plan.retire(node, place)
        instantiate_all(plan, expansion, upgrading=True)
        for edge in outer:
            if gone := next((end for end in (edge.source, edge.target) if not draft.node(end)), None):
                plan.cut(edge, place)
                if not plan.has_failed(gone):
                    why = f"{entry.with_.template} has no {gone}, which the edge {edge} needs; cut it first"
                    plan.faults.add(*refuse(Code.EDGE_SCHEMA, place, why).faults)
            else:
                plan.recheck(edge, place)

    def _add(self, entry: diff.AddNode, place: str) -> None:
        where = at(place, "name")
        path = self._scope.new_node(entry.name, where)
        self._claim(path, where)
        if live := self._draft.node(path):
            why = (
                f"{path} is a live {live.type}; change it with replace_nodes, or choose another name. "
                f"If its class was renamed, add `renamed_from = ({live.type!r},)`"
            )
            raise refuse(Code.RESUME_REQUIRES_STOPPED_CELL, where, why)
        instantiate_all(
            self._plan, self._expand(path, entry.template, entry.override_params, place, "override_params")
        )

    def _swap(self, entry: diff.SwapNode, place: str) -> None:
        plan, draft, other, where = self._plan, self._draft, entry.with_, at(place, "with")
        path = self._scope.new_node(other.name, at(where, "name"))
        old = self._match(entry.match, place)
        if paths.is_within(path, old.path) or paths.is_inside(old.path, path):
            raise refuse(
                Code.NAMING_COLLISION, where, f"{old.path} cannot be swapped with itself, its hive or a part"
            )
        if other.template is not None:
            self._claim(path, where)
            if draft.node(path):
                raise refuse(
                    Code.NAMING_COLLISION, where, f"{path} is taken; to swap with it, name no template"
                )
            instantiate_all(plan, self._expand(path, other.template, other.params, where, "params"))
        elif other.params:
            raise refuse(
                Code.SCHEMA, at(where, "params"), "params go with a template; to change a node, replace it"
            )
        new = plan.find(path, at(where, "name"))
        outer = [edge for edge in draft.edges_from(old.path) if not edge.enters]
        outer += [edge for edge in draft.edges_to(old.path) if not edge.leaves and edge.source != old.path]
        for edge in outer:
            if path in (edge.source, edge.target):
                plan.cut(edge, place)
        self._repoint(filter(draft.has, outer), {old.path: path}, place)
        draft.put(replace(old, successor=Successor(new.id, SET_AT_COMMIT)))
        draft.put(replace(new, successor=None))

    def _add_edge(self, entry: diff.AddEdge, place: str) -> None:
        self._plan.faults.add(*ambiguous_literals(entry.modifier, place))
        self._plan.draw(PlannedEdge(self._scope.edge(entry, place), self._scope.hive, place))

    def _seed(self, entry: diff.SeedRows, place: str) -> None:
        plan, where = self._plan, at(place, "target")
        node = plan.find(self._scope.node(entry.target, where), where, Code.SEED_TARGET_NOT_A_STORE)
        cell = None
        if not node.is_hive:
            cell = plan.cells.get(node.id) or cell_of(
                MutationPlan(plan.state), PlannedNode(node.path, node.type, where, node.params)
            )
        rows = ((at(at(place, "rows"), index), row) for index, row in enumerate(entry.rows))
        seed_table(plan, node, cell, entry.table, rows, place)
        plan.seeded.append((node.path, entry.table, len(entry.rows)))


def _depth(name: str) -> int:
    return paths.join(paths.ROOT, name).count("/")

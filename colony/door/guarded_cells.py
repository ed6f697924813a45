"""Refusing a cell's proposal that affects a guarded cell or purges data, whatever policy allowed it.

Rims and relays forward messages unchanged. So an edge counts as an edge of a guarded cell if only rims and
relays lie between it and that cell.
"""

from collections.abc import Iterator

from colony.door.error_codes import Code, fault
from colony.door.plan import MutationPlan
from colony.graph import ANY, Edge, Node, ReadableGraph


def check_guarded_cells(plan: MutationPlan) -> None:
    for node in plan.draft.purged.values():
        why = f"only the operator may purge {node.path}: that cannot be reverted"
        plan.faults.add(fault(Code.SCOPE_OUT_OF_BOUNDS, plan.places.get(node.path, ""), why))
    for place, node, action in _violations(plan):
        why = f"only the operator may {action} {node.path}: the type {node.type} is guarded"
        plan.faults.add(fault(Code.SCOPE_OUT_OF_BOUNDS, place, why))


def _violations(plan: MutationPlan) -> Iterator[tuple[str, Node, str]]:
    draft, changes = plan.draft, plan.draft.changes()
    old, new = _GuardedCellSearch(draft.base), _GuardedCellSearch(draft)
    for before, after in changes.nodes:
        for node in (before, after):
            if node and node.guarded:
                yield plan.places.get(node.path, ""), node, "change" if before else "create"
                break
    for path, place in plan.places.items():
        node = draft.node(path) if isinstance(path, str) else None
        if node and node.guarded and node.id in plan.rows:
            yield place, node, "seed"
        elif node and node.guarded and place.endswith("match.name"):  # The operation had a fault too.
            yield place, node, "change"
    # A node that replaces one of another type inherits its edges.
    retyped = [edge for node in draft.retired.values() for edge in draft.base.edges_from(node.path)]
    retyped += [edge for node in draft.retired.values() for edge in draft.base.edges_to(node.path)]
    # A new edge takes messages away from the default edges of the same source.
    shadowed = [(x, edge) for edge in changes.drawn for x in draft.edges_from(edge.source) if x.default]
    to_check: list[tuple[_GuardedCellSearch, Edge, Edge | str]] = [
        (old, x, x) for x in (*changes.cut, *retyped)
    ]
    to_check += [(new, edge, edge) for edge in changes.drawn] + [(new, *pair) for pair in shadowed]
    # A node that is swapped out sends along its successor's edges.
    for before, after in changes.nodes:
        if after and after.successor and (not before or before.successor != after.successor):
            successor = draft.after(after.successor.node)
            to_check += [
                (new, edge, after.path) for edge in (draft.edges_from(successor.path) if successor else ())
            ]
    for search, edge, cause in to_check:
        if guarded := search.guarded_along(edge):
            yield plan.places.get(cause, ""), guarded, "change the edges of"


class _GuardedCellSearch:
    """Finds a guarded cell at either end of an edge, following rims and relays."""

    def __init__(self, shape: ReadableGraph) -> None:
        self._shape = shape
        self._clear: set[tuple[Edge, bool]] = set()

    def guarded_along(self, edge: Edge) -> Node | None:
        return self._search(edge, downstream=True) or self._search(edge, downstream=False)

    def _search(self, start: Edge, *, downstream: bool) -> Node | None:
        seen, todo = {start}, [start]
        while todo:
            edge = todo.pop()
            node = self._shape.node(edge.target if downstream else edge.source)
            if node is None or (edge, downstream) in self._clear:
                continue
            if node.guarded:
                return node
            if not node.is_hive and not (ANY in node.handles and ANY in node.emits):
                continue
            if downstream:
                onward = (
                    x
                    for x in self._shape.edges_from(node.path)
                    if not node.is_hive or x.enters != edge.leaves
                )
            else:
                onward = (
                    x for x in self._shape.edges_to(node.path) if not node.is_hive or x.leaves != edge.enters
                )
            fresh = set(onward) - seen
            seen |= fresh
            todo += fresh
        self._clear.update((edge, downstream) for edge in seen)
        return None

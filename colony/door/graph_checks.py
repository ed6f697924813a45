"""Validating the graph that a plan results in. Only the parts that the plan touches are checked."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from colony import paths
from colony.cellspec import spec_of
from colony.door.draft import GraphDraft
from colony.door.edge_types import EdgeTypes, includes
from colony.door.error_codes import Code, DoorRefusal, fault
from colony.door.limits import MAX_EDGES, MAX_NODES
from colony.door.plan import MutationPlan
from colony.door.template_expansion import PlannedEdge
from colony.graph import ANY, Node, subtree
from colony.message_types import full_name
from colony.receipts import Fault
from colony.words import did_you_mean


def check(plan: MutationPlan) -> None:
    for found in _faults(plan):
        plan.faults.add(found)


def too_large(nodes: int, edges: int) -> Iterator[Fault]:
    for count, limit, noun in ((nodes, MAX_NODES, "nodes"), (edges, MAX_EDGES, "edges")):
        if count > limit:
            yield fault(
                Code.LIMIT_EXCEEDED, "", f"a colony may have {limit:,} {noun}, and this makes {count:,}"
            )


def _faults(plan: MutationPlan) -> Iterator[Fault]:
    draft, types = plan.draft, EdgeTypes(plan.draft, plan.registry.types)
    yield from too_large(draft.node_count, draft.edge_count)
    yield from _door_edges(plan)
    # A hive with a faulty part lacks that part's edges, so checking its contract would give false errors.
    unchecked = {hive for path in plan.failed_paths for hive in (path, *paths.ancestors(path))}
    for planned in plan.edges_to_check.values():
        if draft.has(planned.edge):
            if crossings := list(_ports(draft, planned)):
                yield from crossings
            elif unchecked.isdisjoint((planned.edge.source, planned.edge.target)):
                yield from _types(types, planned)
                yield from _same_name_classes(plan, planned)
    for hive, place in _hives_affected(plan).items():
        if hive not in unchecked and (node := draft.node(hive)):
            yield from _contract(draft, types, node, place)
            if not plan.faults.found:
                yield from _drains(draft, types, node, place)


def _door_edges(plan: MutationPlan) -> Iterator[Fault]:
    base = plan.state.graph
    wired = {base.nodes[edge.source].id for edge in base.edges_to(paths.DOOR)}
    for edge in plan.draft.edges_to(paths.DOOR):
        node, place = plan.draft.node(edge.source), plan.places.get(edge, "")
        if node and node.id not in wired and plan.root is None:
            why = f"this would wire a new cell, {node.path}, to {paths.DOOR}; only a root document may"
            yield fault(Code.SCOPE_OUT_OF_BOUNDS, place, why)
        elif node and node.is_hive:
            yield fault(Code.EDGE_SCHEMA, place, f"{node.path} is a hive; wire a cell to {paths.DOOR}")


def _ports(draft: GraphDraft, planned: PlannedEdge) -> Iterator[Fault]:
    for end in dict.fromkeys((planned.edge.source, planned.edge.target)):
        for path in paths.ancestors(end):
            hive = draft.node(path)
            if not hive or not paths.is_inside(path, planned.scope) or (ports := hive.contract.ports) is None:
                continue
            if not any(paths.is_within(end, paths.join(path, port)) for port in ports):
                ways = " or ".join((f"{path} itself", *(paths.join(path, port) for port in ports[:10])))
                yield fault(
                    Code.HIVE_PORT_BOUNDARY, planned.place, f"{end} is no port of its hive; wire {ways}"
                )
                break


def _types(types: EdgeTypes, planned: PlannedEdge) -> Iterator[Fault]:
    if not types.can_carry(edge := planned.edge):
        offered, taken = _listed(types.offered(edge)), _listed(types.taken(edge))
        why = f"{edge} could never carry a message: the first emits {offered}, and the second handles {taken}"
        yield fault(Code.EDGE_TYPE_MISMATCH, planned.place, why)


def _same_name_classes(plan: MutationPlan, planned: PlannedEdge) -> Iterator[Fault]:
    """Refuse an edge if its two cells share only unrelated message classes that have the same name."""
    source, target = (plan.draft.node(end) for end in (planned.edge.source, planned.edge.target))
    known = plan.registry.types
    if not (source and target and source.type in known and target.type in known) or ANY in source.emits:
        return
    with suppress(DoorRefusal):  # A type that does not load is reported elsewhere.
        emitter, handler = (spec_of(known.get(node.type, "")) for node in (source, target))
        shared = [cls for cls in emitter.emitted if target.takes(cls.__name__)]
        if shared and all(
            x.__name__ in handler.handlers and not handler.handler_for(x.__name__, x) for x in shared
        ):
            sent, handled = shared[0], handler.handlers[shared[0].__name__].message
            why = (
                f"{planned.edge} could never carry a message: the first emits {full_name(sent)}, and the "
                f"second handles the unrelated {full_name(handled)}; have both import one class"
            )
            yield fault(Code.EDGE_TYPE_MISMATCH, planned.place, why)


def _listed(types: Iterable[str]) -> str:
    return "anything" if ANY in types else ", ".join(sorted(types)) or "nothing"


def _hives_affected(plan: MutationPlan) -> dict[str, str]:
    """Return the hives whose contracts the plan may break, each with the place to report a fault at."""
    draft, changes = plan.draft, plan.draft.changes()
    touched = {after.path: plan.places.get(after.path, "") for _, after in changes.nodes if after}
    for edge in changes.cut:
        touched.setdefault(edge.source, plan.places.get(edge, ""))
        touched.setdefault(edge.target, plan.places.get(edge, ""))
    # A change in what a node handles also affects its senders, and through hive rims their senders.
    todo = [(after.path, after.path) for before, after in changes.nodes if before and after]
    todo += [
        (edge.source, edge.source) for edge in changes.cut if (x := draft.node(edge.source)) and x.is_hive
    ]
    todo += [(node.path, node.path) for node in draft.retired.values() if draft.node(node.path)]
    seen: set[str] = set()
    while todo:
        path, cause = todo.pop()
        for edge in draft.edges_to(path) if path not in seen else ():
            touched.setdefault(edge.source, touched.get(cause, ""))
            if (source := draft.node(edge.source)) and source.is_hive:
                todo.append((edge.source, cause))
        seen.add(path)
    hives: dict[str, str] = {}
    for path, place in touched.items():
        for each in (path, *paths.ancestors(path)):
            if (node := draft.node(each)) and node.is_hive:
                hives.setdefault(each, place)
    return hives


def _contract(draft: GraphDraft, types: EdgeTypes, hive: Node, place: str) -> Iterator[Fault]:
    path, contract = hive.path, hive.contract
    promises = (contract.accepts, types.handles, "handles"), (contract.emits, types.emits, "emits")
    for promised, types_of, verb in promises:
        for route in promised:
            if not includes(kept := types_of(path), route):
                why = (
                    f"{path} promises {route}, and no cell on its rim {verb} that{did_you_mean(route, kept)}"
                )
                yield fault(Code.HIVE_CONTRACT, place, why)
    for port in contract.ports or ():
        if not draft.node(paths.join(path, port)):
            yield fault(Code.HIVE_CONTRACT, place, f"{path} has the port {port!r}, and no such node")


def _drains(draft: GraphDraft, types: EdgeTypes, hive: Node, place: str) -> Iterator[Fault]:
    if not hive.contract.required_drains or any(
        x and x.successor for x in map(draft.node, _with_ancestors(hive.path))
    ):
        return  # The edges of a hive that was swapped out now belong to its successor.
    for route in hive.contract.required_drains:
        exits = (
            edge
            for node in subtree(draft, hive.path)
            for edge in draft.edges_from(node.path)
            if not paths.is_within(edge.target, hive.path)
        )
        if not any(includes(types.offered(x), route) and includes(types.delivered(x), route) for x in exits):
            why = f"{hive.path} needs an edge that carries its {route} away to a cell that handles it"
            yield fault(Code.REQUIRED_DRAIN_MISSING, place, why)


def _with_ancestors(path: str) -> tuple[str, ...]:
    return path, *paths.ancestors(path)

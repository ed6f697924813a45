"""Planning the revert of a logged mutation. It is refused if it would also undo later changes."""

from msgspec.structs import replace

from colony import paths
from colony.door.cell_types import with_interface
from colony.door.draft import GraphChanges
from colony.door.error_codes import Code, DoorRefusal, refuse
from colony.door.instantiate import cell_of
from colony.door.operations import SET_AT_COMMIT
from colony.door.plan import MutationPlan, common_scope
from colony.door.template_expansion import PlannedEdge, PlannedNode
from colony.graph import INTERFACE, Edge, Node, Successor


def plan_inverse(plan: MutationPlan, number: int, changes: GraphChanges) -> None:
    draft = plan.draft
    if not (changes.nodes or changes.cut or changes.drawn):
        did = "changed no node and no edge; rows, templates and purges are never taken back"
        raise refuse(Code.MATCH_NO_HIT, "", f"mutation {number} has no inverse: it {did}")
    if not (changes.cut or changes.drawn) and all(_only_renames(plan, *pair) for pair in changes.nodes):
        did = "only renamed types; to go back, give the old class the new name in its renamed_from"
        raise refuse(Code.MATCH_NO_HIT, "", f"mutation {number} has no inverse: it {did}")
    for edge in changes.drawn:
        if not draft.has(edge):
            raise _conflict(number, f"the edge {edge} is gone")
        plan.cut(edge, "")
    for before, after in changes.nodes:
        subject = after or before
        assert subject is not None
        if _comparable(plan, now := draft.base.by_id.get(subject.id)) != _comparable(plan, after):
            raise _conflict(number, f"{subject.path} has {'changed' if now else 'been removed'}")
        if now and before:
            draft.free_path(now)
        elif now:
            plan.retire(now, "")
            plan.replaced.add(now.id)
    # Mail in flight to a node that was swapped in must still be routed onward.
    successors = {
        after.successor.node: after.id for before, after in changes.nodes if after and after.successor
    }
    for before, after in changes.nodes:
        if before:
            _restore(plan, number, before, after)
    for successor, swapped in successors.items():
        if (
            (node := draft.base.by_id.get(successor))
            and (node := draft.node(node.path))
            and node.id == successor
        ):
            draft.put(replace(node, successor=Successor(swapped, SET_AT_COMMIT)))
    _check_later_changes(plan, number, changes)
    for edge in changes.cut:
        if gone := _missing_end(plan, edge):
            raise _conflict(number, f"{gone} is gone")
        plan.draw(PlannedEdge(edge, common_scope(edge), ""))
    plan.notes += [f"keep the template {name}" for name in changes.templates]
    plan.notes += [f"keep the rows seeded into {table} of {path}" for path, table, _ in changes.seeded]


def _restore(plan: MutationPlan, number: int, node: Node, after: Node | None) -> None:
    if plan.draft.node(node.path):
        raise _conflict(number, f"{node.path} has been taken")
    if not (after or node.is_hive or any(x.id == node.id for x in plan.state.removed(node.path))):
        raise _conflict(number, f"{node.path} has been purged")
    if not node.is_hive and (after is None or after.params != node.params):
        cell = plan.cells[node.id] = cell_of(plan, PlannedNode(node.path, node.type, "", node.params))
        if why := plan.state.why_unreadable(type(cell), node):
            raise refuse(Code.RESUME_TYPE_MISMATCH, "", f"{node.path}: {why}")
        node = with_interface(replace(node, type=plan.registry.types.current(node.type)), type(cell))
    elif after:
        now = plan.draft.base.by_id[node.id]
        node = replace(node, **{name: getattr(now, name) for name in ("type", *INTERFACE)})
    plan.draft.put(node)


def _check_later_changes(plan: MutationPlan, number: int, changes: GraphChanges) -> None:
    draft = plan.draft
    for before, after in changes.nodes:
        if before and (hive := paths.parent(before.path)) != paths.ROOT:
            around = draft.node(hive)
            if not around or not around.is_hive:
                raise _conflict(number, f"the hive {hive} is gone")
        if not after:
            continue
        now = draft.node(after.path)
        if (not now or not now.is_hive) and (inner := next(draft.children(after.path), None)):
            raise _conflict(number, f"{inner} has been added")
        for edge in draft.edges_at(after.path):
            if not now:
                raise _conflict(number, f"the edge {edge} has been added")
            if now.id != after.id or now.is_hive:
                plan.recheck(edge, "")


def _missing_end(plan: MutationPlan, edge: Edge) -> str | None:
    return next((end for end in (edge.source, edge.target) if not plan.draft.node(end)), None)


def _comparable(plan: MutationPlan, node: Node | None) -> object:
    return node and (node.path, plan.registry.types.current(node.type), node.params, node.contract)


def _only_renames(plan: MutationPlan, before: Node | None, after: Node | None) -> bool:
    if not (before and after and before.type != after.type):
        return False
    return _comparable(plan, replace(before, type=after.type)) == _comparable(plan, after)


def _conflict(number: int, since: str) -> DoorRefusal:
    return refuse(Code.STALE_REVISION, "", f"mutation {number} has no inverse now: {since} since")

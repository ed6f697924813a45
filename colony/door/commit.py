"""Committing a plan. Nothing here awaits or fails, so all of it is written in one transaction."""

from typing import Any

from msgspec.structs import replace

from colony.codec import is_same
from colony.door.draft import GraphChanges
from colony.door.operations import SET_AT_COMMIT
from colony.door.plan import MutationPlan
from colony.graph import Node, Successor
from colony.ledger.batch import CommitBatch
from colony.runtime.directory import LiveCell
from colony.runtime.runtime import Runtime
from colony.runtime.tuning import tunables_of


def touched_cells(runtime: Runtime, plan: MutationPlan, changes: GraphChanges) -> list[LiveCell]:
    """Return the cells that must not be in a turn during the commit."""
    cells = runtime.directory.cells
    leaving = (old.id for old, new in changes.nodes if old and (not new or new.path != old.path))
    restarting = (number for number in plan.cells if _restarts(cells.get(number), plan, number))
    return [cells[number] for number in {*leaving, *restarting, *plan.rows} if number in cells]


def _restarts(running: LiveCell | None, plan: MutationPlan, number: int) -> bool:
    if running is None or running.declared != plan.cells[number]:
        return True
    if not is_same(tunables_of(running.declared), tunables_of(plan.cells[number])):  # `==` takes True for 1.
        return True
    return unedited_overlay(plan, running) != (running.overlay or {})


def unedited_overlay(plan: MutationPlan, running: LiveCell) -> dict[str, Any]:
    """Return the part of an overlay whose params the plan does not edit."""
    return {name: x for name, x in (running.overlay or {}).items() if not _edits(plan, running.id, name)}


def _edits(plan: MutationPlan, number: int, param: str) -> bool:
    old, new = plan.draft.base.by_id.get(number), plan.draft.after(number)
    return bool(old and new and not is_same(old.params.get(param, ...), new.params.get(param, ...)))


def commit(runtime: Runtime, plan: MutationPlan, changes: GraphChanges) -> None:
    state, graph, directory = plan.state, runtime.graph, runtime.directory
    cells, known_nodes = directory.cells, state.last_node
    state.revision += 1
    state.last_node = plan.last_node
    live = [_with_last_trace(new, runtime.committer.last_id) for _, new in changes.nodes if new]
    starting = [number for number in plan.cells if _restarts(cells.get(number), plan, number)]
    for running in filter(None, map(cells.get, starting)):
        runtime.lifecycle.set_overlay(running, unedited_overlay(plan, running))
    for node in live:
        edited = [x for x in directory.provisional.params_of(node.id) if _edits(plan, node.id, x)]
        directory.provisional.discard(runtime.committer.edit(), node.id, edited)
    _record(runtime.committer.edit(), plan, changes, live)
    for template in plan.templates:
        state.registry.put(template)

    for edge in changes.cut:
        graph.unlink(edge)
    for old, _ in changes.nodes:
        if old:
            graph.drop(old.path)
    created: dict[str, LiveCell] = {}
    for node in live:
        graph.put(node)
        if node.id in cells:
            cells[node.id].take_interface(node)
        elif not node.is_hive:
            created[node.path] = directory.add(
                node, state.state_of(node.id) if node.id <= known_nodes else None
            )
    for edge in changes.drawn:
        graph.link(edge)
    runtime.delivery.forget_routes()

    for node in plan.draft.retired.values():
        if leaving := cells.get(node.id):
            leaving.path = node.path
            is_replaced = node.id in plan.replaced and node.id not in plan.draft.purged
            runtime.lifecycle.remove(leaving, created.pop(node.path, None) if is_replaced else None)
    for number in starting:
        runtime.lifecycle.start(cells[number], plan.cells[number])
    plan.notes += runtime.lifecycle.undo_provisional(plan.draft.retired)


def _with_last_trace(node: Node, last_trace: int) -> Node:
    if node.successor and node.successor.last_trace == SET_AT_COMMIT:
        return replace(node, successor=Successor(node.successor.node, last_trace))
    return node


def _record(batch: CommitBatch, plan: MutationPlan, changes: GraphChanges, live: list[Node]) -> None:
    revision = plan.state.revision
    batch.set_meta("revision", revision)
    if plan.root:
        batch.set_meta("root", plan.root)
    for node in live:
        batch.put_node(node)
    for node in plan.draft.retired.values():
        batch.put_node(node, revision)
    for number in plan.draft.purged:
        batch.purge_node(number)
        batch.set_meta("last_node", plan.last_node)
    batch.change_edges(changes.cut, changes.drawn)
    for template in plan.templates:
        batch.put_template(template.name, template.version, dict(template.files))
    for number, rows in plan.rows.items():
        batch.change_rows((number, ""), rows)

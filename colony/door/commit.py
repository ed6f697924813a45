"""Making a plan real. Nothing here awaits or fails, so the whole of it lands in one transaction."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from colony.codec import encode
from colony.door.draft import Changes
from colony.door.operations import UNTIL_THE_COMMIT
from colony.door.plan import Plan
from colony.graph import Edge, Heir, Node
from colony.ledger.batch import delete, insert
from colony.ledger.drivers import Row, Statement
from colony.runtime.actor import Actor
from colony.runtime.engine import Runtime


def touched_actors(runtime: Runtime, plan: Plan, changes: Changes) -> list[Actor]:
    """Return the cells that must be between turns for the commit."""
    leaving = (old.id for old, new in changes.nodes if old and (not new or new.path != old.path))
    restarting = (number for number in plan.cells if _restarts(runtime, plan, number))
    return [
        runtime.actors[number] for number in {*leaving, *restarting, *plan.rows} if number in runtime.actors
    ]


def _restarts(runtime: Runtime, plan: Plan, number: int) -> bool:
    actor = runtime.actors.get(number)
    return (
        not actor or actor.declared != plan.cells[number] or _untouched(plan, actor) != (actor.overlay or {})
    )


def _untouched(plan: Plan, actor: Actor) -> dict[str, Any]:
    """Return the part of an overlay whose params the plan does not edit."""
    old, new = plan.draft.base.by_id.get(actor.id), plan.draft.after(actor.id)
    if not (actor.overlay and old and new):
        return actor.overlay or {}
    return {
        name: x for name, x in actor.overlay.items() if old.params.get(name, ...) == new.params.get(name, ...)
    }


def commit(runtime: Runtime, plan: Plan, changes: Changes) -> None:
    standing, graph, last_trace = plan.standing, runtime.graph, runtime.journal.last_id
    standing.revision += 1
    standing.last_node = plan.last_node
    live = [_sealed(new, last_trace) for _, new in changes.nodes if new]
    starting = [number for number in plan.cells if _restarts(runtime, plan, number)]
    for actor in filter(None, map(runtime.actors.get, starting)):
        runtime.lives.set_overlay(actor, _untouched(plan, actor))
    retired = list(plan.draft.retired.values())
    batch = runtime.journal.edit()
    batch.finish_with(list(_statements(plan, changes, live, retired)))
    for number, rows in plan.rows.items():
        batch.change_rows(number, rows)
    for template in plan.templates:
        standing.shelf.put(template)

    for edge in changes.cut:
        graph.unlink(edge)
    for old, _ in changes.nodes:
        if old:
            graph.drop(old.path)
    for node in (*live, *retired):
        if not node.is_hive:
            actor = runtime.actors.setdefault(node.id, Actor(node.id, node.path))
            _forget_removal(plan, actor.path, node)
            actor.path = node.path
    for node in live:
        _forget_removal(plan, node.path, node)
        graph.put(node)
    for edge in changes.drawn:
        graph.link(edge)
    runtime.post.forget_routes()

    for node in retired:
        standing.removed.setdefault(node.path, {})[node.type] = node
        if not node.is_hive:
            runtime.lives.evict(runtime.actors[node.id])
    for number in starting:
        runtime.lives.start(runtime.actors[number], plan.cells[number])


def _forget_removal(plan: Plan, path: str, node: Node) -> None:
    removed = plan.standing.removed.get(path, {})
    if node.type in removed and removed[node.type].id == node.id:
        del removed[node.type]


def _sealed(node: Node, last_trace: int) -> Node:
    if node.heir and node.heir.last_trace == UNTIL_THE_COMMIT:
        return replace(node, heir=Heir(node.heir.node, last_trace))
    return node


def node_row(node: Node, removed_in: int | None = None) -> Row:
    return node.id, node.path, node.type, removed_in, encode(node)


def _statements(plan: Plan, changes: Changes, live: list[Node], retired: list[Node]) -> Iterator[Statement]:
    revision = plan.standing.revision
    yield from insert("meta", [("revision", revision), *([("root", plan.root)] if plan.root else [])])
    yield from insert("nodes", [*map(node_row, live), *(node_row(node, revision) for node in retired)])
    yield from delete("edges", "edge", [_edge_row(edge) for edge in changes.cut])
    yield from insert("edges", [_edge_row(edge) for edge in changes.drawn])
    files = [(x.name, x.version, msgspec.json.encode(x.files).decode()) for x in plan.templates]
    yield from insert("templates", files)


def _edge_row(edge: Edge) -> Row:
    return (msgspec.json.encode(edge).decode(),)

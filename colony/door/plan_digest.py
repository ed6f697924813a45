"""Digests that detect whether a plan has changed since it was previewed and approved. No I/O."""

import hashlib
import json
from collections.abc import Iterable, Iterator

import msgspec

from colony.door.error_codes import Code, fault
from colony.door.plan import MutationPlan
from colony.graph import Graph, Node
from colony.receipts import Proposal


def touched_paths(plan: MutationPlan) -> tuple[str, ...]:
    """Return the paths that a plan names or changes, with both ends of each edge."""
    ends = ((x,) if isinstance(x, str) else (x.source, x.target) for x in plan.places)
    return tuple(sorted({path for each in ends for path in each}))


def effect_digest(plan: MutationPlan) -> str:
    """Hash a plan's changes and the current state of the nodes that it touches. Empty for a refused plan.

    Parked submissions keep this digest, so a change to what goes into it makes them all stale.
    """
    return "" if plan.faults.found else _digest(_facts(plan))


def guarded_digest(graph: Graph) -> str:
    """Hash the guarded cells, whose params say who may change what."""
    return _digest((x.id, x.path, x.type, x.params) for x in graph.nodes.values() if x.guarded)


def refuse_if_stale(plan: MutationPlan, proposal: Proposal) -> None:
    """Add `stale_revision` as the first fault if the plan differs from the proposal's preview."""
    if proposal.refusal or any(each["code"] == Code.SHUTDOWN_DRAINING for each in plan.faults.found):
        return
    if proposal.effect is not None and (plan.faults.found or proposal.effect != effect_digest(plan)):
        what = "what this touches"
    elif proposal.guarded is not None and proposal.guarded != guarded_digest(plan.state.graph):
        what = "a guarded cell, such as the broker,"
    else:
        return
    why = f"{what} has changed since it was previewed; submit it again"
    plan.faults.found.insert(0, fault(Code.STALE_REVISION, "", why))


def _facts(plan: MutationPlan) -> Iterator[object]:
    graph, changes = plan.state.graph, plan.changes()

    def identity(number: int) -> int | str | None:
        # An existing id identifies that cell's state. A new id depends on other additions, so use the path.
        if number <= plan.state.last_node:
            return number
        return node.path if (node := plan.draft.after(number)) else None

    def described(node: Node | None) -> object:
        if node is None:
            return None
        successor = node.successor and (identity(node.successor.node), node.successor.last_trace)
        return identity(node.id), node.path, node.type, node.params, node.contract, successor

    for path in touched_paths(plan):
        yield "touch", path, described(graph.node(path))
        yield from (("edge", edge) for edge in (*graph.edges_from(path), *graph.edges_to(path)))
    yield from (("node", described(old), described(new)) for old, new in changes.nodes)
    yield from (("cut", edge) for edge in changes.cut)
    yield from (("draw", edge) for edge in changes.drawn)
    yield from (("template", x.name, x.version, dict(x.files)) for x in plan.templates)
    for number, rows in plan.rows.items():
        yield from (("row", identity(number), key, row) for key, row in rows.items())
    yield from (("author", how) for how in plan.authors)


def _digest(facts: Iterable[object]) -> str:
    # Sorted, since the order of nodes, edges and params depends on the colony's history.
    texts = (json.dumps(msgspec.to_builtins(fact), sort_keys=True) for fact in facts)
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(x.encode()).digest() for x in texts))).hexdigest()

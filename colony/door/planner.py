"""Turning a submitted document into a plan, or into a list of all its faults. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from colony import paths
from colony.diff import Manifest, Mutation
from colony.door.error_codes import Code, DoorRefusal, TooManyFaults, at, refuse
from colony.door.graph_checks import check, too_large
from colony.door.guarded_cells import check_guarded_cells
from colony.door.limits import MAX_BODIES, MAX_EXPANDED_BYTES
from colony.door.name_scope import NameScope
from colony.door.operations import Operations
from colony.door.plan import DoorState, MutationPlan
from colony.door.template_registry import ExpandedSize, SizeEstimator, TemplateRegistry
from colony.door.templates import read_template
from colony.door.validation import conform
from colony.graph import subtree


def is_manifest(document: object) -> bool:
    return isinstance(document, dict) and "manifest" in document


def make_plan(state: DoorState, fill: Callable[[MutationPlan], None], guarded: bool = False) -> MutationPlan:
    plan = MutationPlan(state)
    with suppress(TooManyFaults), plan.faults.collecting():
        fill(plan)
        if not plan.faults.found or not plan.is_manifest:  # A partly planned manifest has no final graph.
            check(plan)
        if guarded:
            check_guarded_cells(plan)
    return plan


def plan_document(plan: MutationPlan, document: object) -> None:
    """Add a mutation or a manifest to the plan. The final graph is left for `check`."""
    bodies = _bodies(document)
    _check_expanded_size(plan, [body for body, _ in bodies])
    for index, (body, place) in enumerate(bodies):
        plan.failed_at = index if place else None
        if body.base is not None:
            check_base(plan, body.base, at(place, "base"))
        Operations(plan, _scope(plan, body, at(place, "scope")), at(place, "diff")).run(body.diff)
        if plan.faults.found:  # The later bodies build on this one.
            return
    plan.failed_at = None


def check_base(plan: MutationPlan, base: int, place: str) -> None:
    if base != (revision := plan.state.revision):
        raise refuse(
            Code.STALE_REVISION, place, f"this was written for revision {base}; the colony is at {revision}"
        )


def _bodies(document: Any) -> list[tuple[Mutation, str]]:
    if not isinstance(document, dict):
        raise refuse(Code.SCHEMA, "", 'a mutation is an object, such as {"diff": {"add_nodes": [...]}}')
    if not is_manifest(document):
        return [(conform(document, Mutation, ""), "")]
    if isinstance(document["manifest"], list) and len(document["manifest"]) > MAX_BODIES:
        raise refuse(Code.LIMIT_EXCEEDED, "manifest", f"a manifest may have at most {MAX_BODIES:,} bodies")
    if not (bodies := conform(document, Manifest, "").manifest):
        raise refuse(Code.SCHEMA, "manifest", "a manifest needs at least one body")
    return [(body, at("manifest", index)) for index, body in enumerate(bodies)]


def _scope(plan: MutationPlan, body: Mutation, place: str) -> NameScope:
    outermost = NameScope(paths.ROOT, body.ctx, plan.state.environ)
    hive = outermost.endpoint(body.scope.lstrip("/") or ".", place)
    if hive != paths.ROOT:
        named = hive in plan.places
        if not (node := plan.find(hive, place)).is_hive:
            raise refuse(Code.MATCH_NO_HIT, place, f"a scope is a hive, and {hive} is a {node.type}")
        if not named:  # Working inside a hive does not touch the hive.
            del plan.places[hive]
    return NameScope(hive, body.ctx, plan.state.environ)


def _check_expanded_size(plan: MutationPlan, bodies: Sequence[Mutation]) -> None:
    """Refuse a document that would expand past the limits, before expanding it. Other faults come later."""
    registry, added, freed = (
        TemplateRegistry(plan.registry.types, (), plan.registry),
        ExpandedSize(),
        set[str](),
    )
    for body in bodies:
        changes = body.diff
        for entry in changes.add_templates:
            with suppress(DoorRefusal):
                registry.put(read_template(entry.files, "", entry.name))
        sizes = SizeEstimator(registry, NameScope(paths.ROOT, body.ctx, plan.state.environ))
        for reference in _references(body):
            with suppress(DoorRefusal):
                added += sizes.of_reference(reference, "")
        added += ExpandedSize(edges=len(changes.add_edges))
        matches = [x.match for x in changes.remove_nodes] + [x.match for x in changes.replace_nodes]
        freed |= {paths.join(body.scope, match.name) for match in matches}
    graph = plan.state.graph
    leaving = {node.id for path in freed for node in subtree(graph, path)}
    check_size(plan, added, plan.draft.node_count - len(leaving))


def check_size(plan: MutationPlan, added: ExpandedSize, staying: int) -> None:
    plan.faults.add(*too_large(staying + added.nodes, added.edges))
    if added.bytes > MAX_EXPANDED_BYTES:
        why = f"params and seeds may grow to {MAX_EXPANDED_BYTES:,} bytes, and these make {added.bytes:,}"
        raise refuse(Code.LIMIT_EXCEEDED, "", why)


def _references(body: Mutation) -> Iterator[str]:
    yield from (entry.template for entry in body.diff.add_nodes)
    yield from (entry.with_.template for entry in body.diff.replace_nodes)
    yield from (entry.with_.template for entry in body.diff.swap_nodes if entry.with_.template is not None)

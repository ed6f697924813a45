"""Adding planned nodes to the draft: as new nodes, as resumed ones, or as upgrades in place."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from colony import paths
from colony.cell import Cell
from colony.door.cell_types import build, with_interface
from colony.door.error_codes import Code, DoorRefusal, fault, refuse
from colony.door.plan import MutationPlan
from colony.door.secrets import scrub
from colony.door.substitution import variables_in
from colony.door.template_expansion import PlannedNode, TemplateExpansion
from colony.door.validation import validation_errors
from colony.graph import HIVE, Node
from colony.tables import encode_row, parse_row
from colony.words import did_you_mean

_FROM_MECLAW = (
    'are in meclaw\'s format, which begins with a line {"schema": ...}. Here a cell declares its columns, '
    "so delete that line. A charter of argus needs more, and `colony charter check FILE` says how to port it"
)


def instantiate_all(plan: MutationPlan, expansion: TemplateExpansion, *, upgrading: bool = False) -> None:
    note_expansion(plan, expansion)
    for planned in expansion.nodes.values():
        instantiate_node(plan, planned, upgrading=upgrading)
    for planned_edge in expansion.edges:
        with plan.faults.collecting():
            plan.draw(planned_edge)


def note_expansion(plan: MutationPlan, expansion: TemplateExpansion) -> None:
    plan.failed_paths |= expansion.failed_paths
    plan.authors |= {f"reads the variable {name}": None for name in sorted(expansion.variables)}


def instantiate_node(plan: MutationPlan, planned: PlannedNode, *, upgrading: bool) -> None:
    """Put the node in the draft, or report why not. Only an upgrade may change a path's type."""
    if plan.has_failed(planned.path):
        return
    plan.places[planned.path] = planned.place
    try:
        create_parent_hives(plan, planned.path, planned.place)
        _put_in_draft(plan, planned, upgrading)
    except DoorRefusal as refusal:
        plan.failed_paths.add(planned.path)
        plan.faults.add(*refusal.faults)


def create_parent_hives(plan: MutationPlan, path: str, place: str) -> None:
    """Create the missing parent hives of a path."""
    hive = paths.parent(path)
    if hive == paths.ROOT:
        return
    if node := plan.draft.node(hive):
        if not node.is_hive:
            raise refuse(
                Code.NAMING_COLLISION, place, f"{hive} is a {node.type}, so {path} cannot lie inside it"
            )
        return
    create_parent_hives(plan, hive, place)
    plan.places.setdefault(hive, place)
    _put_in_draft(plan, PlannedNode(hive, HIVE, place), upgrading=False)


def _put_in_draft(plan: MutationPlan, planned: PlannedNode, upgrading: bool) -> None:
    path, draft = planned.path, plan.draft
    live, removed = draft.node(path), draft.removed_at(path)
    types = plan.registry.types
    with suppress(DoorRefusal):  # Load the type, to learn its old names. `cell_of` reports a failure.
        if planned.type in types:
            types.get(planned.type, "")
    kind = types.current(planned.type)
    candidates = live, removed.get(kind), *reversed(removed.values())
    former = next((x for x in candidates if x and types.current(x.type) == kind), None)
    if not former and removed and not upgrading:
        why = f"{path} holds the state of a removed {' and a '.join(removed)}; purge it, or use another name"
        raise refuse(Code.RESUME_TYPE_MISMATCH, planned.place, why)
    cell = None if planned.type == HIVE else cell_of(plan, planned)
    if former and cell and (why_not := plan.state.why_unreadable(type(cell), former)):
        if former is live or not upgrading:
            raise refuse(Code.RESUME_TYPE_MISMATCH, planned.place, f"{path}: {why_not}")
        former = None
    if live and former is not live:
        plan.retire(live, planned.place)
        plan.replaced.add(live.id)
    if not former:
        plan.last_node += 1
    number, successor = (former.id, former.successor) if former else (plan.last_node, None)
    node = Node(number, path, kind, planned.params, contract=planned.contract, successor=successor)
    draft.put(with_interface(node, type(cell)) if cell else node)
    if cell:
        plan.cells[number] = cell
    for seed in () if former else planned.seeds:
        with plan.faults.collecting():
            seed_table(plan, node, cell, seed.table, seed.rows, planned.place)


def cell_of(plan: MutationPlan, planned: PlannedNode, *, is_new: bool = True) -> Cell:
    """Build a cell. Only a new one is refused for an unusable model, since a refusal stops all cells."""
    path, place, environ = planned.path, planned.params_place or planned.place, plan.state.environ
    plan.authors |= {f"reads the variable {name}": None for name in variables_in(planned.params)}
    if planned.type not in plan.registry.types and plan.registry.versions(planned.type):
        why = f"{planned.type!r} is a template and no cell type; write `template` in place of `type`"
        raise refuse(Code.UNKNOWN_CELL_TYPE, planned.place, why)
    cls = plan.registry.types.get(planned.type, planned.place)
    if cls.touches_host:
        plan.authors[f"{path} has the type {planned.type}"] = None
    cell, read = build(cls, planned.params, environ, path, place)
    for spec in cell.models():
        if spec.endpoint or spec.api_key_env:
            plan.authors[f"{path} sends its prompts to a server"] = None
        if is_new and (cause := plan.state.why_unusable(spec)):
            raise refuse(Code.INVALID_PARAMS, place, f"{path}: {scrub(cause, read)}")
    return cell


def seed_table(
    plan: MutationPlan, node: Node, cell: Cell | None, name: str, rows: Iterable[tuple[str, Any]], place: str
) -> None:
    """Check rows, each given with its place, and add them to the plan."""
    tables = cell.seedable() if cell else None
    if tables is None:
        raise refuse(
            Code.SEED_TARGET_NOT_A_STORE, place, f"{node.path}, of the type {node.type}, takes no rows"
        )
    names = [table.name for table in tables]
    if name not in names:
        hint = did_you_mean(name, names) or f"; it has {', '.join(names) or 'none'}"
        raise refuse(Code.SEED_TABLE_UNDECLARED, place, f"{node.path} has no table {name!r}{hint}")
    table = tables[names.index(name)]
    for where, fields in rows:
        found = [fault(Code.SCHEMA, *each) for each in validation_errors(fields, table.row, where, "column")]
        if found and isinstance(fields, dict) and list(fields) == ["schema"]:
            # The table is not named, so that several such files of one cell make one fault.
            raise refuse(Code.SCHEMA, place, f"the seeds of {node.path} {_FROM_MECLAW}")
        plan.faults.add(*found)
        if not found:
            try:
                key, data = encode_row(table, parse_row(table, fields))
            except ValueError as error:
                raise refuse(Code.SCHEMA, where, str(error)) from None
            plan.rows.setdefault(node.id, {})[name, key] = data

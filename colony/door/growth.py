"""Turning sketches into nodes: born, resumed or upgraded in place."""

from collections.abc import Iterable
from typing import Any

from colony import paths
from colony.cell import Cell
from colony.door.blueprint import Blueprint, Sketch
from colony.door.celltypes import build, scrub, why_unreadable, with_interface
from colony.door.codes import Code, Refusal, fault, refuse
from colony.door.conform import complaints
from colony.door.plan import Plan
from colony.door.substitution import variables_in
from colony.errors import did_you_mean
from colony.graph import HIVE, Node
from colony.tables import encode_row, parse_row


def plant(plan: Plan, blueprint: Blueprint, *, upgrading: bool = False) -> None:
    note_blueprint(plan, blueprint)
    for sketch in blueprint.nodes.values():
        grow(plan, sketch, upgrading=upgrading)
    for wire in blueprint.wires:
        with plan.faults.gathering():
            plan.draw(wire)


def note_blueprint(plan: Plan, blueprint: Blueprint) -> None:
    plan.doubtful |= blueprint.failed
    plan.authors |= {f"reads the variable {name}": None for name in sorted(blueprint.variables)}


def grow(plan: Plan, sketch: Sketch, *, upgrading: bool) -> None:
    """Put the node in the draft, or report why not. Only an upgrade may change a path's type."""
    if plan.is_doubtful(sketch.path):
        return
    plan.places[sketch.path] = sketch.place
    try:
        make_room(plan, sketch.path, sketch.place)
        _grow(plan, sketch, upgrading)
    except Refusal as refusal:
        plan.doubtful.add(sketch.path)
        plan.faults.add(*refusal.faults)


def make_room(plan: Plan, path: str, place: str) -> None:
    """Create the hives around a path."""
    hive = paths.parent(path)
    if hive == paths.ROOT:
        return
    if node := plan.draft.node(hive):
        if not node.is_hive:
            raise refuse(
                Code.NAMING_COLLISION, place, f"{hive} is a {node.type}, so {path} cannot lie inside it"
            )
        return
    make_room(plan, hive, place)
    plan.places.setdefault(hive, place)
    _grow(plan, Sketch(hive, HIVE, place), upgrading=False)


def _grow(plan: Plan, sketch: Sketch, upgrading: bool) -> None:
    path, draft = sketch.path, plan.draft
    live, removed = draft.node(path), draft.removed_at(path)
    former = live if live and live.type == sketch.type else removed.get(sketch.type)
    if not former and removed and not upgrading:
        why = f"{path} holds the state of a removed {' and a '.join(removed)}; choose another name"
        raise refuse(Code.RESUME_TYPE_MISMATCH, sketch.place, why)
    cell = None if sketch.type == HIVE else cell_of(plan, sketch)
    if former and cell and (why_not := why_unreadable(type(cell), plan.standing.state_of(former.id))):
        if former is live or not upgrading:
            raise refuse(Code.RESUME_TYPE_MISMATCH, sketch.place, f"{path}: {why_not}")
        former = None
    if live and former is not live:
        plan.retire(live, sketch.place)
    if not former:
        plan.last_node += 1
    number, heir = (former.id, former.heir) if former else (plan.last_node, None)
    node = Node(number, path, sketch.type, sketch.params, contract=sketch.contract, heir=heir)
    draft.put(with_interface(node, type(cell)) if cell else node)
    if cell:
        plan.cells[number] = cell
    for seed in () if former else sketch.seeds:
        with plan.faults.gathering():
            seed_table(plan, node, cell, seed.table, seed.rows, sketch.place)


def cell_of(plan: Plan, sketch: Sketch) -> Cell:
    path, place, environ = sketch.path, sketch.params_place or sketch.place, plan.standing.environ
    plan.authors |= {f"reads the variable {name}": None for name in variables_in(sketch.params)}
    if sketch.type not in plan.shelf.types and plan.shelf.versions(sketch.type):
        why = f"{sketch.type!r} is a template and no cell type; write `template` in place of `type`"
        raise refuse(Code.UNKNOWN_CELL_TYPE, sketch.place, why)
    cls = plan.shelf.types.get(sketch.type, sketch.place)
    if cls.touches_host:
        plan.authors[f"{path} has the type {sketch.type}"] = None
    cell, read = build(cls, sketch.params, environ, path, place)
    for spec in cell.models():
        if spec.endpoint or spec.api_key_env:
            plan.authors[f"{path} sends its prompts to a server"] = None
        if cause := plan.standing.why_unusable(spec):
            raise refuse(Code.INVALID_PARAMS, place, f"{path}: {scrub(cause, read)}")
    return cell


def seed_table(
    plan: Plan, node: Node, cell: Cell | None, name: str, rows: Iterable[tuple[str, Any]], place: str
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
        found = [fault(Code.SCHEMA, *each) for each in complaints(fields, table.row, where, "column")]
        plan.faults.add(*found)
        if not found:
            try:
                key, data = encode_row(table, parse_row(table, fields))
            except ValueError as error:
                raise refuse(Code.SCHEMA, where, str(error)) from None
            plan.rows.setdefault(node.id, {})[name, key] = data

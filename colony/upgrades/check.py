"""`check_db`: checks the stored cells against the new classes, and then all the values that they stored."""

import os
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from colony import paths
from colony.cell import Cell
from colony.cellspec import spec_of
from colony.door.cell_types import CellTypes, build
from colony.door.error_codes import Code, DoorRefusal
from colony.door.plan import DoorState, MutationPlan
from colony.door.planner import make_plan
from colony.door.root_document import RootTarget, plan_root, read_root
from colony.door.template_files import shipped
from colony.door.template_registry import TemplateRegistry
from colony.graph import Node
from colony.ledger.stored_values import StoredShape, open_stored_values
from colony.runtime.mutation_cell import DOOR_NODE
from colony.runtime.tuning import fitting
from colony.tables import Table
from colony.upgrades.findings import UpgradeFinding, UpgradeReport
from colony.upgrades.used_tables import tables_named_by
from colony.upgrades.value_check import NewCell, ValueCheck


async def check_db(
    path: str | os.PathLike[str], *, cells: Iterable[type[Cell]] = (), root: RootTarget | None = None
) -> UpgradeReport:
    """Say what `open_colony` with these arguments could not read of a colony.db. Nothing is written.

    A colony may be running on the file. Migrations are run on each older value, and their results dropped.
    """
    types, document, values = CellTypes(cells), None if root is None else read_root(root), ValueCheck()
    async with open_stored_values(Path(path)) as stored:
        state = _door_state(shape := await stored.shape(), types)
        plan = MutationPlan(state)
        if document:
            plan = make_plan(state, partial(plan_root, root=document, last=shape.root, ctx={}))
        _CellCheck(plan, shape, values).run()
        await stored.visit_states(values.state)
        await stored.visit_rows(values.row)
        await stored.visit_mail(values.mail)
        await stored.visit_timers(values.timer)
        await stored.visit_kept_mail(values.kept_mail)
        await stored.visit_dead_letters(values.dead_letter)
        await stored.visit_steps(values.step)
    lists = values.unreadable.listed(), values.unchecked.listed(), values.warnings.listed()
    return UpgradeReport(*lists, plan.faults.ranked(), dict(values.checked))


def _door_state(shape: StoredShape, types: CellTypes) -> DoorState:
    """Hide live cells' data from the planner. All of that data is read and counted afterwards."""
    by_path: dict[str, list[Node]] = {}
    for node in shape.removed:
        by_path.setdefault(node.path, []).append(node)

    def removed(path: str, *, inside: bool = False) -> list[Node]:
        return (
            [x for x in shape.removed if paths.is_within(x.path, path)] if inside else by_path.get(path, [])
        )

    shape.graph.put(DOOR_NODE)
    return DoorState(
        shape.graph,
        removed,
        TemplateRegistry(types, shipped()),
        revision=0,
        last_node=shape.last_node,
        environ=os.environ,
        state_of=shape.removed_states.get,
        has_data=lambda node: node in shape.with_data and node not in shape.graph.by_id,
        why_unusable=lambda _: None,
    )


class _CellCheck:
    """Checks each cell's class, params and `keyed_by`, and tells `values` which cells' data to read."""

    def __init__(self, plan: MutationPlan, shape: StoredShape, values: ValueCheck) -> None:
        self._plan = plan
        self._shape = shape
        self._values = values
        self._types = plan.registry.types
        self._tables_of = cache(tables_named_by)

    def run(self) -> None:
        changed = {(old or new or DOOR_NODE).id: new for old, new in self._plan.changes().nodes}
        for before in (*self._shape.graph.by_id.values(), *self._shape.removed):
            is_live = before.id in self._shape.graph.by_id
            if before.is_hive or before is DOOR_NODE:
                continue
            if after := changed.get(before.id, before if is_live else None):
                self._check_kept(before, after)
            elif is_live and before.id in self._shape.with_data:
                self._report_removed(before)

    def _report_removed(self, node: Node) -> None:
        other = self._plan.draft.node(node.path)
        does = f"replaces it by a {other.type}" if other else "removes it"
        why = f"the document {does}, and its data is left unread"
        if other and not other.is_hive and node.type not in self._types:
            why += f"; if {node.type} was renamed, give {other.type} renamed_from = ({node.type!r},)"
            self._values.unreadable.add(UpgradeFinding(node.path, "class", node.type, "", why))
        else:
            self._values.warnings.add(UpgradeFinding(node.path, "class", node.type, "", why))

    def _check_kept(self, before: Node, node: Node) -> None:
        values = self._values
        try:
            cls = self._types.get(node.type, "")
        except DoorRefusal as refusal:
            advice = f"if it was renamed, give its class renamed_from = ({node.type!r},)"
            why = f"{refusal.faults[0]['message']}; {advice}"
            values.unreadable.add(UpgradeFinding(node.path, "class", node.type, "", why))
            return
        spec, name = spec_of(cls), self._types.current(node.type)
        values.checked["params"] += 1
        if bool(before.keyed_by) != bool(spec.keyed_by) and node.id in self._shape.with_data:
            why = f"it has been {'added' if spec.keyed_by else 'dropped'}, and the cell has stored data"
            field = spec.keyed_by or before.keyed_by or ""
            values.unreadable.add(UpgradeFinding(node.path, "keyed_by", name, field, why))
        cell = self._plan.cells.get(node.id) or self._build(cls, node)
        causes = fitting(cell, self._shape.overlays.get(node.id, {}))[1] if cell else {}
        for param, why in causes.items():
            values.warnings.add(
                UpgradeFinding(node.path, "params", name, param, f"its tuned value is dropped: {why}")
            )
        tables: dict[str, list[Table[Any]]] = {}
        for table in (*((cell and cell.seedable()) or ()), *self._tables_of(cls)):
            if table not in tables.setdefault(table.name, []):
                tables[table.name].append(table)
        values.cells[node.id] = NewCell(node.path, name, spec, tables)

    def _build(self, cls: type[Cell], node: Node) -> Cell | None:
        try:
            return build(cls, node.params, os.environ, node.path, "")[0]
        except DoorRefusal as refusal:
            for fault in refusal.faults:
                # A variable that is not set here may be set where the colony runs.
                into = (
                    self._values.unreadable
                    if fault["code"] == Code.INVALID_PARAMS
                    else self._values.unchecked
                )
                why = fault["message"].removeprefix(f"{node.path}: ")
                into.add(UpgradeFinding(node.path, "params", node.type, fault["place"], why))
        return None

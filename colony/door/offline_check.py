"""Checking a root document without a colony.db, by planning it against an empty graph."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from colony.cell import Cell
from colony.door.cell_types import CellTypes
from colony.door.dangling_refs import dangling_refs
from colony.door.error_codes import Code
from colony.door.model_checks import model_faults, specs_of
from colony.door.plan import DoorState, MutationPlan
from colony.door.planner import make_plan
from colony.door.root_document import RootDocument, mount_of, plan_root
from colony.door.template_files import shipped
from colony.door.template_registry import TemplateRegistry
from colony.graph import Graph, Node
from colony.llm import ModelSpec
from colony.llm.capacity.budget import review_models
from colony.llm.capacity.combined_usage import PlacedModel
from colony.messages import Headers
from colony.receipts import Fault
from colony.runtime.mutation_cell import DOOR_NODE


def plan_offline(
    root: RootDocument,
    cells: Iterable[type[Cell]],
    ctx: Headers,
    why_unusable: Callable[[ModelSpec], str | None],
) -> MutationPlan:
    graph, registry = Graph(), TemplateRegistry(CellTypes(cells), shipped())
    graph.put(DOOR_NODE)
    state = DoorState(
        graph, _nothing_removed, registry, 0, 0, os.environ, lambda _: None, lambda _: False, why_unusable
    )
    return make_plan(state, partial(plan_root, root=root, last=None, ctx=ctx))


def _nothing_removed(path: str, *, inside: bool = False) -> list[Node]:
    return []


async def review_with_models(
    root: RootDocument, plan: MutationPlan
) -> tuple[tuple[Fault, ...], list[str], list[PlacedModel]]:
    """Like `review`, but also run the door's check of the models, and return where each would be placed."""
    faults, warnings = review(root, plan)
    if faults:
        return faults, [], []
    refusal, placed, unchecked = await review_models(specs_of(plan.cells.values()))
    warnings += [f"a model is not checked until it loads: {why}" for why in unchecked]
    return model_faults(refusal), warnings, placed


def review(root: RootDocument, plan: MutationPlan) -> tuple[tuple[Fault, ...], list[str]]:
    """Return the document's faults or, if it has none, its warnings."""
    faults = plan.faults.ranked()
    if root.template and root.template.name:
        # The document that uses a template supplies its required drains.
        its_own = f"{mount_of(root.template)} needs"
        faults = tuple(
            x
            for x in faults
            if not (x["code"] == Code.REQUIRED_DRAIN_MISSING and x["message"].startswith(its_own))
        )
    if faults:
        return faults, []
    nodes = {node.path: plan.cells.get(node.id) for _, node in plan.changes().nodes if node}
    return (), list(dangling_refs(((path, cell) for path, cell in nodes.items() if cell), nodes))

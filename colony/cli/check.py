"""`colony check`."""

import os
from functools import partial
from typing import Annotated

import typer

from colony.cli.faults import say_faults
from colony.cli.options import Imports, imported_cells
from colony.door.celltypes import CellTypes
from colony.door.codes import Code
from colony.door.entrance import make_plan
from colony.door.folders import shipped
from colony.door.plan import Standing
from colony.door.root import mount_of, plan_root, read_root
from colony.door.shelf import Shelf
from colony.graph import Graph
from colony.llm.files import why_unusable
from colony.receipts import Receipt, accepted
from colony.runtime.doorkeeper import DOOR_NODE
from colony.terminal import AsJson, say, say_json


def check(
    target: Annotated[
        str, typer.Argument(metavar="FILE", help="A colony.toml, or a template or its folder.")
    ],
    ctx: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A value for ${ctx.KEY}.")
    ] = None,
    imports: Imports = None,
    as_json: AsJson = False,
) -> None:
    """Validate a document as the door would for a new colony. Nothing is opened or started."""
    if any("=" not in pair for pair in ctx or ()):
        raise typer.BadParameter("write KEY=VALUE", param_hint="--ctx")
    root, types, graph = read_root(target), CellTypes(imported_cells(imports)), Graph()
    graph.put(DOOR_NODE)
    given = dict(pair.split("=", 1) for pair in ctx or ())
    standing = Standing(graph, {}, Shelf(types, shipped()), 0, 0, os.environ, lambda _: None, why_unusable)
    plan = make_plan(standing, partial(plan_root, root=root, last=None, ctx=given))
    faults = plan.faults.ranked()
    if root.template and root.template.name:
        # A template's own drains are for whoever uses it to supply.
        its_own = f"{mount_of(root.template)} needs"
        faults = tuple(
            x
            for x in faults
            if not (x["code"] == Code.REQUIRED_DRAIN_MISSING and x["message"].startswith(its_own))
        )
    changes = plan.changes()
    if as_json:
        verdict = {"error_code": faults[0]["code"], "details": faults} if faults else {}
        say_json({"valid": not faults, **verdict})
    elif faults:
        say_faults(faults)
    else:
        say(f"{target} is valid: {len(changes.nodes):,} nodes, {len(changes.drawn):,} edges.")
    accepted(Receipt(None, "rejected" if faults else "committed", 0, "", faults))

"""Planning a root document for a colony that does not exist."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from colony.cell import Cell
from colony.door.celltypes import CellTypes
from colony.door.entrance import make_plan
from colony.door.folders import shipped
from colony.door.plan import Plan, Standing
from colony.door.root import Root, plan_root
from colony.door.shelf import Shelf
from colony.graph import Graph
from colony.llm import ModelSpec
from colony.messages import Headers
from colony.runtime.doorkeeper import DOOR_NODE


def plan_alone(
    root: Root, cells: Iterable[type[Cell]], ctx: Headers, why_unusable: Callable[[ModelSpec], str | None]
) -> Plan:
    graph, shelf = Graph(), Shelf(CellTypes(cells), shipped())
    graph.put(DOOR_NODE)
    standing = Standing(graph, {}, shelf, 0, 0, os.environ, lambda _: None, why_unusable)
    return make_plan(standing, partial(plan_root, root=root, last=None, ctx=ctx))

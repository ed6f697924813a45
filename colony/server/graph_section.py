"""The overview's graph section: the drawn graph, and the activity of the cells in each box."""

from dataclasses import dataclass

from colony import paths
from colony.admin import Admin, MailCounts
from colony.graph import HIVE
from colony.ledger.views import GraphView
from colony.page import NotFound
from colony.server import graph_layout
from colony.server.counters import Counters
from colony.server.graph_view import DrawnGraph, draw_graph


@dataclass
class Activity:
    turns: int = 0
    waiting: int = 0
    trouble: str = ""
    stuck: bool = False


@dataclass(frozen=True)
class Drawing:
    drawn: DrawnGraph
    hives: list[str]
    """The hives from the root down to the one that is drawn."""
    activity: dict[str, Activity]
    box: tuple[int, int] = graph_layout.BOX_WIDTH, graph_layout.BOX_HEIGHT


class GraphSection:
    def __init__(self, admin: Admin, counters: Counters) -> None:
        self._admin = admin
        self._counters = counters
        self._drawn: DrawnGraph | None = None

    def draw(self, graph: GraphView, scope: str, mail: dict[int, MailCounts]) -> Drawing:
        if scope != paths.ROOT and not any((x.path, x.type) == (scope, HIVE) for x in graph.nodes):
            raise NotFound(f"there is no hive at {scope}")
        drawn = self._drawn
        if not drawn or (drawn.scope, drawn.revision) != (scope, graph.revision):
            drawn = self._drawn = draw_graph(graph, scope)
        activity, work = {box: Activity() for box in drawn.types}, self._counters.work
        for cell in self._admin.cells():
            if box_activity := activity.get(drawn.box_of.get(cell.path, "")):
                box_activity.turns += work[cell.path].turns if cell.path in work else 0
                box_activity.waiting += mail[cell.node].backlog if cell.node in mail else 0
                if cell.trouble and not box_activity.stuck:
                    box_activity.trouble, box_activity.stuck = cell.trouble, cell.state == "stuck"
        return Drawing(drawn, [paths.ROOT, *reversed([scope, *paths.ancestors(scope)][:-1])], activity)

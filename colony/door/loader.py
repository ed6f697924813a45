"""Starting the cells that a colony.db holds. One that cannot be built is dormant, and keeps its mail."""

import logging
from collections.abc import Callable

from colony.door.celltypes import build, why_params_do_not_fit, with_interface
from colony.door.codes import Refusal
from colony.door.plan import Standing
from colony.errors import ColonyError
from colony.graph import Node
from colony.runtime.runtime import Runtime

logger = logging.getLogger("colony")

_MOST_TO_NAME = 5


class Loader:
    def __init__(self, runtime: Runtime, standing: Standing, rename: Callable[[list[Node]], None]) -> None:
        """`rename` gives dormant nodes their types' present names, on record."""
        self._rename = rename
        self._runtime = runtime
        self._cells = runtime.directory.cells
        self._standing = standing
        self._absent: dict[str, list[int]] = {}
        """The dormant cells whose class is missing, by type."""

    def start_all(self) -> None:
        """Raises `ColonyError` if a class has changed so that it cannot take up a stored cell."""
        dormant = [x for x in self._runtime.graph.by_id.values() if self._is_dormant(x)]
        misfits = [
            f"{x.path}: {why}" for x in dormant if self._runtime.runs_cells and (why := self.misfit(x))
        ]
        if misfits:
            more = f" (and {len(misfits) - _MOST_TO_NAME:,} more)" * (len(misfits) > _MOST_TO_NAME)
            raise ColonyError(f"{'; '.join(misfits[:_MOST_TO_NAME])}{more}")
        self._start(dormant)

    def start_type(self, name: str, but: str = "") -> None:
        """Start the cells that have waited for this class."""
        names = [x for x in self._absent if self._standing.registry.types.current(x) == name]
        nodes = (self._runtime.graph.by_id.get(number) for x in names for number in self._absent.pop(x))
        self._start([node for node in nodes if node and node.path != but and self._is_dormant(node)])

    def _is_dormant(self, node: Node) -> bool:
        return not node.is_hive and self._cells[node.id].cell is None

    def misfit(self, node: Node) -> str | None:
        """Say what of a stored cell its class no longer declares. Waiting would not cure that."""
        types = self._standing.registry.types
        if node.type not in types:
            return None
        try:
            cls = types.get(node.type, "")
        except Refusal:
            return None
        if why := why_params_do_not_fit(cls, node.params, self._standing.environ):
            return (
                f"its stored params do not fit {cls.__name__} as that is now declared: {why}. Give it "
                "new ones in the root document, with `colony apply`, or by `spawn` with no cells="
            )
        return self._standing.why_unreadable(cls, node)

    def _start(self, nodes: list[Node]) -> None:
        types = self._standing.registry.types
        # One that does not fit keeps its old type, so that the old code can still run it.
        if renamed := [x for x in nodes if types.current(x.type) != x.type and not self.misfit(x)]:
            self._rename(renamed)
        for node in [self._runtime.graph.by_id[x.id] for x in nodes]:
            if node.type not in self._standing.registry.types:
                self._absent.setdefault(node.type, []).append(node.id)
                self._cells[node.id].why_dormant = f"this process has no class {node.type}"
            elif (why := self.start(node)) and self._runtime.runs_cells:
                logger.error("%s is dormant, and keeps its mail: %s", node.path, why)

    def start(self, node: Node) -> str | None:
        """Start a dormant cell with its stored params, or say why that cannot be."""
        runtime, standing, running = self._runtime, self._standing, self._cells[node.id]
        try:
            cls = standing.registry.types.get(node.type, "")
            cell, _ = build(cls, node.params, standing.environ, node.path, "")
            running.why_dormant = standing.why_unreadable(cls, node)
        except Refusal as refusal:
            running.why_dormant = refusal.faults[0]["message"]
        if running.why_dormant:
            return running.why_dormant
        if (current := with_interface(node, cls)) != node:  # A new release of the class; no change of shape.
            runtime.graph.put(current)
            running.take_interface(current)
            runtime.committer.edit().put_node(current)
        runtime.delivery.forget_routes()
        runtime.lifecycle.start(running, cell)
        return None

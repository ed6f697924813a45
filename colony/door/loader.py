"""Starting the cells stored in a colony.db. A cell that cannot be built stays dormant, and keeps its mail."""

import logging
from collections.abc import Callable

from colony.door.cell_types import build, why_params_do_not_fit, with_interface
from colony.door.error_codes import DoorRefusal
from colony.door.plan import DoorState
from colony.errors import ColonyError
from colony.graph import Node
from colony.runtime.runtime import Runtime

logger = logging.getLogger("colony")

_MAX_CELLS_NAMED = 5


class Loader:
    def __init__(self, runtime: Runtime, state: DoorState, rename: Callable[[list[Node]], None]) -> None:
        """`rename` gives dormant nodes their types' current names, and logs that as a mutation."""
        self._rename = rename
        self._runtime = runtime
        self._cells = runtime.directory.cells
        self._state = state
        self._absent: dict[str, list[int]] = {}
        """The dormant cells whose class is missing, by type."""

    def start_all(self) -> None:
        """Raises `ColonyError` if a class has changed so that it cannot load a stored cell."""
        dormant = [x for x in self._runtime.graph.by_id.values() if self._is_dormant(x)]
        incompatible = [
            f"{x.path}: {why}"
            for x in dormant
            if self._runtime.runs_cells and (why := self.why_incompatible(x))
        ]
        if incompatible:
            more = f" (and {len(incompatible) - _MAX_CELLS_NAMED:,} more)" * (
                len(incompatible) > _MAX_CELLS_NAMED
            )
            raise ColonyError(f"{'; '.join(incompatible[:_MAX_CELLS_NAMED])}{more}")
        self._start(dormant)

    def start_type(self, name: str, except_path: str = "") -> None:
        """Start the cells that were dormant because this class was missing."""
        names = [x for x in self._absent if self._state.registry.types.current(x) == name]
        nodes = (self._runtime.graph.by_id.get(number) for x in names for number in self._absent.pop(x))
        self._start([node for node in nodes if node and node.path != except_path and self._is_dormant(node)])

    def _is_dormant(self, node: Node) -> bool:
        return not node.is_hive and self._cells[node.id].cell is None

    def why_incompatible(self, node: Node) -> str | None:
        """Return why a cell's stored params or state no longer match its class. A retry would not help."""
        types = self._state.registry.types
        if node.type not in types:
            return None
        try:
            cls = types.get(node.type, "")
        except DoorRefusal:
            return None
        if why := why_params_do_not_fit(cls, node.params, self._state.environ):
            return (
                f"its stored params do not fit {cls.__name__} as that is now declared: {why}. Give it "
                "new ones in the root document, with `colony apply`, or by `spawn` with no cells="
            )
        return self._state.why_unreadable(cls, node)

    def _start(self, nodes: list[Node]) -> None:
        types = self._state.registry.types
        # An incompatible cell keeps its old type name, so that the old code can still run it.
        if renamed := [x for x in nodes if types.current(x.type) != x.type and not self.why_incompatible(x)]:
            self._rename(renamed)
        for node in [self._runtime.graph.by_id[x.id] for x in nodes]:
            if node.type not in self._state.registry.types:
                self._absent.setdefault(node.type, []).append(node.id)
                self._cells[node.id].why_dormant = f"this process has no class {node.type}"
            elif (why := self.start(node)) and self._runtime.runs_cells:
                logger.error("%s is dormant, and keeps its mail: %s", node.path, why)

    def start(self, node: Node) -> str | None:
        """Start a dormant cell with its stored params, or return why it cannot start."""
        runtime, state, running = self._runtime, self._state, self._cells[node.id]
        try:
            cls = state.registry.types.get(node.type, "")
            cell, _ = build(cls, node.params, state.environ, node.path, "")
            running.why_dormant = state.why_unreadable(cls, node)
        except DoorRefusal as refusal:
            running.why_dormant = refusal.faults[0]["message"]
        if running.why_dormant:
            return running.why_dormant
        if (current := with_interface(node, cls)) != node:  # Only the class has changed.
            runtime.graph.put(current)
            running.take_interface(current)
            runtime.committer.edit().put_node(current)
        runtime.delivery.forget_routes()
        runtime.lifecycle.start(running, cell)
        return None

"""Starting the cells that a colony.db holds. One that cannot be built is dormant, and keeps its mail."""

import logging
from collections.abc import Iterable

from colony.door.celltypes import build, why_unreadable, with_interface
from colony.door.codes import Refusal
from colony.door.commit import node_row
from colony.door.plan import Standing
from colony.graph import Node
from colony.ledger.batch import insert
from colony.runtime.engine import Runtime

logger = logging.getLogger("colony")


class Residents:
    def __init__(self, runtime: Runtime, standing: Standing) -> None:
        self._runtime = runtime
        self._standing = standing
        self._absent: dict[str, list[int]] = {}
        """The dormant cells whose class is missing, by type."""

    def start_all(self) -> None:
        self._start(list(self._runtime.graph.by_id))

    def start_type(self, name: str, but: str = "") -> None:
        """Start the cells that have waited for this class."""
        waiting = self._absent.pop(name, [])
        self._start(x for x in waiting if (node := self._runtime.graph.by_id.get(x)) and node.path != but)

    def _start(self, numbers: Iterable[int]) -> None:
        runtime = self._runtime
        for node in map(runtime.graph.by_id.__getitem__, numbers):
            if node.is_hive or runtime.actors[node.id].cell is not None:
                continue
            if node.type not in self._standing.shelf.types:
                self._absent.setdefault(node.type, []).append(node.id)
                runtime.actors[node.id].why_dormant = f"this process has no class {node.type}"
            elif (why := self.start(node)) and runtime.runs_cells:
                logger.error("%s is dormant, and keeps its mail: %s", node.path, why)

    def start(self, node: Node) -> str | None:
        """Start a dormant cell with its stored params, or say why that cannot be."""
        runtime, standing, actor = self._runtime, self._standing, self._runtime.actors[node.id]
        try:
            cls = standing.shelf.types.get(node.type, "")
            cell, _ = build(cls, node.params, standing.environ, node.path, "")
            actor.why_dormant = why_unreadable(cls, actor.stored_state)
        except Refusal as refusal:
            actor.why_dormant = refusal.faults[0]["message"]
        if actor.why_dormant:
            return actor.why_dormant
        if (current := with_interface(node, cls)) != node:  # A new release of the class; no change of shape.
            runtime.graph.put(current)
            runtime.post.forget_routes()
            runtime.journal.edit().finish_with(list(insert("nodes", [node_row(current)])))
        runtime.lives.start(actor, cell)
        return None

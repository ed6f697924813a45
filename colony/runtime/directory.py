"""The cells at run time. An idle one is an `Instance` and nothing more: no task, no stream."""

from dataclasses import dataclass, field
from typing import Any

import anyio

from colony.cell import Cell
from colony.cellspec import CellSpec, spec_of
from colony.graph import Graph, Node
from colony.ledger.snapshot import Snapshot
from colony.message_types import are_related, known_classes
from colony.messages import Message, Tune
from colony.runtime.clocks import Callback
from colony.runtime.mailbox import Mailbox
from colony.runtime.resources import Resources
from colony.runtime.state import CellState
from colony.runtime.tuning import TUNE

_NO_HANDLERS = spec_of(Cell)


@dataclass(slots=True, eq=False)
class Instance:
    id: int
    """Its node's id."""
    path: str
    mailbox: Mailbox
    state: CellState
    overlay: dict[str, Any] | None = None
    cell: Cell | None = None
    """None while it is dormant: this process cannot build it, and its mail waits."""
    declared: Cell | None = None
    """The cell as its node's params make it, without the overlay."""
    spec: CellSpec = _NO_HANDLERS
    why_dormant: str | None = None
    removed: bool = False

    busy: bool = False
    """In the ready queue or with a worker, so that it is never in either twice."""
    held: bool = True
    """No turn may start. `update_held` works it out."""
    paused: bool = False
    """The door is waiting to change it."""
    rest: Callback | None = None
    """Ends its rest after too many failures."""
    failures_in_a_row: int = 0
    tasks: tuple[anyio.CancelScope, ...] = ()
    resources: Resources | None = None
    only_recipient: dict[int, "Instance"] = field(default_factory=dict)
    """By type id, where its emissions go if that is always one other cell. `Delivery` keeps it."""

    def become(self, cell: Cell | None) -> None:
        """Take on a cell's behaviour, or none, between turns. The stored state must decode."""
        self.cell = cell
        self.spec = _NO_HANDLERS if cell is None else spec_of(type(cell))
        self.state.read_as(self.spec.state)
        self.failures_in_a_row = 0
        self.update_held()

    def is_tuned_by(self, route: str, sent: type[Message] | None) -> bool:
        """Whether the runtime handles this message for the cell, as a `Tune`."""
        return bool(route == TUNE and self.cell and self.cell.tunable and are_related(sent or Tune, Tune))

    def update_held(self) -> None:
        keeps_order = bool(self.mailbox.postponed) and self.spec.supervision.ordered
        if keeps_order and self.cell and self.cell.tunable:
            keeps_order = not self.mailbox.put_tune_first()
        self.held = self.cell is None or self.rest is not None or keeps_order

    def close_resources(self) -> None:
        if self.resources:
            self.resources.close()
            self.resources = None


class Directory:
    """Finds the instances of the live nodes. A removed cell is only on disk."""

    def __init__(self, stored: Snapshot) -> None:
        self.graph: Graph = stored.graph
        self.instances: dict[int, Instance] = {}
        self.message_classes: dict[int, type[Message]] = {}
        """By type id, the classes that the cells of this run handle, emit or have been sent."""
        self.shortest_deadline = _NO_HANDLERS.supervision.stuck_after
        """No turn times out or is stuck sooner after its start."""
        self._specs_seen: set[type[Cell]] = set()
        for node in self.graph.by_id.values():
            if not node.is_hive:
                instance = self.add(node, stored.states.get(node.id))
                instance.mailbox.overflow = stored.backlog.get(node.id, 0)
                instance.overlay = stored.overlays.get(node.id)

    def add(self, node: Node, state: bytes | None) -> Instance:
        instance = self.instances[node.id] = Instance(node.id, node.path, Mailbox(), CellState(state))
        return instance

    def at(self, path: str) -> Instance | None:
        node = self.graph.node(path)
        return self.instances.get(node.id) if node else None

    def note_sent(self, type_id: int) -> None:
        if cls := known_classes.get(type_id):
            self.message_classes[type_id] = cls

    def learn(self, cls: type[Cell]) -> None:
        if cls not in self._specs_seen:
            self._specs_seen.add(cls)
            spec = spec_of(cls)
            self.message_classes |= {x.type_id: x.message for x in spec.handlers.values() if x.type_id}
            self.message_classes |= {x.id: message for message, x in spec.emitted.items()}
            limits = spec.supervision.timeout, spec.supervision.stuck_after
            self.shortest_deadline = min(self.shortest_deadline, *limits)

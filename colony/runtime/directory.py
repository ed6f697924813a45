"""The in-memory objects for cells and their keys. An idle cell is only a `LiveCell`, with no task."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import anyio
import msgspec

from colony.cell import Cell
from colony.cellspec import CellSpec, spec_of
from colony.graph import Graph, Node
from colony.ledger.boot_snapshot import BootSnapshot
from colony.ledger.records import Address
from colony.llm import ModelSpec
from colony.message_types import are_related, known_classes
from colony.messages import Message, Tune
from colony.runtime.loop_clock import Callback
from colony.runtime.mailbox import Mailbox
from colony.runtime.provisional import META_KEY, ProvisionalValues
from colony.runtime.resources import Resources
from colony.runtime.state import CellState
from colony.runtime.tuning import TUNE, previous_overlay_key
from colony.runtime.turn_limits import Limits
from colony.tables import MAX_KEY_CHARACTERS
from colony.values import plain

_NO_HANDLERS = spec_of(Cell)


@dataclass(slots=True, eq=False)
class Instance:
    """The owner of one mailbox and one state: a cell, or one key of a keyed cell."""

    owner: LiveCell
    address: Address
    mailbox: Mailbox
    state: CellState | None
    """A key's state is loaded when a turn first needs it."""
    busy: bool = False
    """It is in the ready queue, blocked by a limit, or with a worker. It is never in two of those."""
    held: bool = True
    """While true, no turn may start. `update_held` computes it."""
    rest: Callback | None = None
    """The callback that ends its rest after too many failures."""
    failures_in_a_row: int = 0
    last_turn: float = 0.0
    """When a key's latest turn began, by the event loop's clock."""
    wakeups: int = 0
    """Counts the events that may end one of its waits."""

    @property
    def key(self) -> str:
        return self.address[1]

    @property
    def name(self) -> str:
        """For logs and errors."""
        return f"{self.owner.path}[{self.key!r:.80}]" if self.key else self.owner.path

    def update_held(self) -> None:
        owner = self.owner
        keeps_order = bool(self.mailbox.postponed) and owner.spec.supervision.ordered
        if keeps_order and owner.cell and owner.cell.tunable:
            keeps_order = not self.mailbox.put_tune_first()
        self.held = owner.cell is None or self.rest is not None or (keeps_order and not owner.spec.overlaps)


@dataclass(slots=True, eq=False)
class LiveCell:
    id: int
    """Its node's id."""
    path: str
    own: Instance = field(init=False)
    """The cell's own instance. In a keyed cell it has the empty key, and gets messages such as `Started`."""
    keys: dict[str, Instance] = field(default_factory=dict)
    """The keys that are in memory."""
    keyed_by: str | None = None
    awaits: frozenset[str] = frozenset()
    """`keyed_by` and `awaits` are copied from the node, so they are valid while the cell is dormant."""
    read_key: Callable[[bytes], Any] = field(init=False)
    backlog: int = 0
    """About how many bytes of mail could be handled now, but belong to keys that are not in memory."""
    backlog_after: float = math.inf
    """That mail has greater ids than this."""

    overlay: dict[str, Any] | None = None
    previous_overlay: dict[str, Any] | None = None
    """The overlay before a `Tune` last changed the models. Going back to those models needs no check."""
    kept_models: tuple[ModelSpec, ...] = ()
    """Models that it used before a `Tune` in this run, and that are never unloaded."""
    tune_lock: anyio.Lock | None = None
    """Keeps its `Tune`s in order while one waits for a check. The first `Tune` creates it."""
    cell: Cell | None = None
    """None while it is dormant: this process cannot build it, and its mail waits."""
    declared: Cell | None = None
    """The cell as its node's params make it, without the overlay."""
    spec: CellSpec = _NO_HANDLERS
    limits: Limits[Instance] | None = None
    """None if it takes one turn at a time and has no rate limit."""
    why_dormant: str | None = None
    removed: bool = False
    paused: bool = False
    """The door is waiting to change it."""
    tasks: tuple[anyio.CancelScope, ...] = ()
    resources: Resources | None = None
    only_recipient: dict[int, LiveCell] = field(default_factory=dict)
    """By type id, where its emissions go if that is always one other cell. `Delivery` keeps it."""

    def instances(self) -> Iterator[Instance]:
        yield self.own
        yield from self.keys.values()

    def loaded(self, key: str) -> Instance | None:
        return self.keys.get(key) if key else self.own

    def take_interface(self, node: Node) -> None:
        self.path, self.keyed_by, self.awaits = node.path, node.keyed_by, node.awaits
        if node.keyed_by:
            self.read_key = _key_reader(node.keyed_by)

    def key_in(self, body: bytes) -> str:
        """Return the key that a message for this keyed cell has, or an empty one if it has none."""
        try:
            key = str(self.read_key(body).key)
        except (msgspec.DecodeError, UnicodeError):
            return ""
        return key if len(key) <= MAX_KEY_CHARACTERS else ""

    def set_cell(self, cell: Cell | None) -> None:
        """Set the cell object, or None for dormant. Call between turns. The stored state must decode."""
        self.cell = cell
        self.spec = spec = _NO_HANDLERS if cell is None else spec_of(type(cell))
        if self.limits is None and (spec.keyed_by or spec.overlaps or spec.rate_limit):
            self.limits = Limits(spec)
        elif self.limits and cell is not None:
            self.limits.concurrency = spec.concurrency
        assert self.own.state
        self.own.state.read_as(spec.state)
        for instance in self.instances():
            instance.failures_in_a_row = 0
            instance.update_held()

    def models(self) -> list[ModelSpec]:
        """Return the models that need memory. Declared ones count, since the cell can go back to them."""
        cells = self.declared, self.cell
        return [*(spec for cell in cells if cell for spec in cell.models()), *self.kept_models]

    def is_tuned_by(self, route: str, sent: type[Message] | None) -> bool:
        """Whether the runtime handles this message for the cell, as a `Tune`."""
        return bool(route == TUNE and self.cell and self.cell.tunable and are_related(sent or Tune, Tune))

    def retire_resources(self) -> None:
        """Close the resources once no turn uses them. Later turns open new ones."""
        if self.resources:
            self.resources.retire()
            self.resources = None


@cache
def _key_reader(name: str) -> Callable[[bytes], Any]:
    only_key = msgspec.defstruct("Keyed", [("key", str | int)], rename={"key": name}, gc=False)
    return msgspec.msgpack.Decoder(only_key).decode


class Directory:
    """Finds the cells of the live nodes. A removed cell is only on disk."""

    def __init__(self, stored: BootSnapshot) -> None:
        self.graph: Graph = stored.graph
        self.cells: dict[int, LiveCell] = {}
        self.message_classes: dict[int, type[Message]] = {}
        """By type id, the classes that the cells of this run handle, emit or have been sent."""
        self.shortest_deadline = _NO_HANDLERS.supervision.stuck_after
        """No turn times out or is stuck sooner after its start."""
        self.provisional = ProvisionalValues(stored.meta.get(META_KEY))
        self._specs_seen: set[type[Cell]] = set()
        for node in self.graph.by_id.values():
            if not node.is_hive:
                cell = self.add(node, stored.states.get(node.id))
                cell.own.mailbox.overflow = stored.backlog.get(node.id, 0)
                cell.overlay = stored.overlays.get(node.id)
                if isinstance(previous := stored.meta.get(previous_overlay_key(node.id)), bytes):
                    cell.previous_overlay = plain(previous)
                if backlog := stored.backlog_of_keys.get(node.id):
                    cell.backlog, cell.backlog_after = backlog, 0

    def add(self, node: Node, state: bytes | None) -> LiveCell:
        cell = self.cells[node.id] = LiveCell(node.id, node.path)
        cell.own = Instance(cell, (node.id, ""), Mailbox(), CellState(state))
        cell.take_interface(node)
        return cell

    def at(self, path: str) -> LiveCell | None:
        node = self.graph.node(path)
        return self.cells.get(node.id) if node else None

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

"""Message delivery: give a message its id, record it, and put it in a mailbox or among the dead letters.

Nothing here awaits, so whatever one call does lands in one commit.
"""

from collections.abc import Callable, Iterator, Sequence

from colony import paths
from colony.errors import Undeliverable
from colony.graph import Node
from colony.ledger.batch import LARGE_MESSAGE, storable
from colony.ledger.committer import Committer
from colony.ledger.records import NO_CELL, OVERHEAD, Attempts, DeadLetterCode, StoredMessage
from colony.message_types import are_related, full_name, known_classes
from colony.messages import Message, Tune
from colony.renames import old_names
from colony.runtime import routing
from colony.runtime.directory import Directory, Instance, LiveCell
from colony.runtime.key_loader import KeyLoader
from colony.runtime.mailbox import MAILBOX_BYTES
from colony.runtime.outgoing import Outgoing, header_bytes, outgoing
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.routing import BadCondition, Recipient, RouteBranch
from colony.runtime.trace_budget import TraceBudget
from colony.runtime.tuning import TUNE
from colony.tables import MAX_KEY_CHARACTERS
from colony.words import did_you_mean

MAX_DELIVERIES_A_TURN = 1_000_000
MAX_HEADER_BYTES_A_TURN = 256 << 20
"""Unlike a body, headers are stored with each copy of a message."""
_MAX_ROUTES_KEPT = 250_000

Addressed = tuple[LiveCell, Outgoing, bool]
"""A message for one cell, and whether it is from `after_commit`."""


class MessageDelivery:
    def __init__(
        self,
        committer: Committer,
        directory: Directory,
        ready: ReadyQueue,
        budget: TraceBudget,
        clock: Callable[[], float],
        ttl: int,
        keys: KeyLoader,
        keep: Callable[[StoredMessage, LiveCell], None],
    ) -> None:
        """`keep` takes a message of a type that its cell awaits."""
        self._keys = keys
        self._keep = keep
        self.ttl = ttl
        self.budget = budget
        self._committer = committer
        self._directory = directory
        self._graph = directory.graph
        self._ready = ready
        self._clock = clock
        self._branches: dict[tuple[str, str, int, bool], tuple[RouteBranch, ...]] = {}
        self._fixed: dict[tuple[int, int], list[LiveCell]] = {}
        """By sender and type id, the other cells that get it, where nothing depends on the message."""

    def forget_routes(self) -> None:
        for sender, _ in self._fixed:
            if cell := self._directory.cells.get(sender):
                cell.only_recipient.clear()
        self._branches, self._fixed = {}, {}

    def find(self, sender: str | None, path: str, route: str, type_id: int) -> LiveCell:
        """Return the cell that would take a message, or raise `Undeliverable`."""
        graph = self._graph
        if path == paths.DOOR and not any(edge.source == sender for edge in graph.edges_to(path)):
            why = f"only a cell that the root document wired may reach {path}"
            raise Undeliverable(DeadLetterCode.NO_ROUTE.value, why)
        node = graph.node(path)
        if node is None or node.is_hive:
            hint = did_you_mean(path, (x for x in graph.children(paths.parent(path)) if x != path))
            raise Undeliverable(
                DeadLetterCode.NO_SUCH_CELL.value, storable(f"there is no cell at {path}{hint}")
            )
        cell = self._directory.cells[node.id]
        self._directory.note_sent(type_id)
        if not self._takes(node, route, type_id):
            why = f"{path} handles {', '.join(sorted(node.handles)) or 'nothing'}, not {route}"
            if node.takes(route):
                handled, sent = cell.spec.class_for(route) or Tune, known_classes[type_id]
                why = f"{path} handles {full_name(handled)}, and this is the unrelated {full_name(sent)}"
            raise Undeliverable(DeadLetterCode.NO_HANDLER.value, why)
        return cell

    def _takes(self, node: Node, route: str, type_id: int) -> bool:
        sent = known_classes.get(type_id)
        if not node.takes(route):
            # A dormant cell's interface may be from before the type was renamed.
            took_it = sent is not None and not node.handles.isdisjoint(old_names(sent))
            return took_it and self._directory.cells[node.id].cell is None
        cell = self._directory.cells[node.id]
        if cell.is_tuned_by(route, sent):
            return True
        if awaited := cell.spec.awaits.get(route):
            return are_related(sent or awaited, awaited)
        return cell.cell is None or cell.spec.handler_for(route, sent) is not None

    def create(
        self,
        cause: StoredMessage | None,
        sender: str | None,
        to: LiveCell | str,
        payload: Outgoing,
        at: float | None = None,
        key: str | None = None,
    ) -> StoredMessage:
        """Record a new message. With no cause it begins a trace. The caller delivers or dead-letters it.

        Unless `key` is given, the key of a message for a keyed cell is read from its body.
        """
        committer = self._committer
        committer.last_id = number = committer.last_id + 1
        target, cell = (storable(to), NO_CELL) if isinstance(to, str) else (to.path, to.id)
        route, type_id, body, context, hop = payload
        if key is None:
            key = "" if isinstance(to, str) else key_for(to, route, body)
        trace, parent, ttl = number, None, self.ttl
        if cause:
            # A cell's messages to itself cost no hop, unless it only passes on what it was given.
            is_free = sender == target and key == cause.key and body is not cause.body
            trace, parent, ttl = cause.trace, cause.id, cause.ttl - (not is_free)
        at = self._clock() if at is None else at
        message = StoredMessage(
            number, trace, parent, at, sender, target, cell, ttl,
            route, body, context, hop, False, type_id, key,
        )  # fmt: skip
        committer.batch.add_message(message)
        if committer.writer_idle:
            committer.wake_writer()
        return message

    def why_undeliverable(self, message: StoredMessage, to: LiveCell) -> tuple[DeadLetterCode, str] | None:
        if to.removed:
            return DeadLetterCode.CELL_REMOVED, f"{to.path} was removed"
        if message.ttl <= 0:
            advice = "if that is meant, raise open_colony(ttl=) or --ttl"
            return DeadLetterCode.TTL_EXPIRED, f"the trace used up its {self.ttl:,} hops; {advice}"
        if to.keyed_by and not message.key and message.sender != message.target and message.route != TUNE:
            return DeadLetterCode.MISSING_KEY, missing_key(to, message.route)
        return None

    def deliver(self, message: StoredMessage, to: LiveCell) -> None:
        if why_not := self.why_undeliverable(message, to):
            self.dead_letter(message, *why_not)
            return
        self._enqueue(message, to)

    def redeliver(self, message: StoredMessage, to: LiveCell) -> None:
        """Put a message that was a dead letter in a mailbox again, under its own id."""
        batch = self._committer.edit()
        batch.remove_dead_letter(message.id)
        batch.add_message(message)
        if instance := self._enqueue(message, to):
            instance.mailbox.attempts[message.id] = Attempts()  # So that its old steps go when it is handled.

    def _enqueue(self, message: StoredMessage, to: LiveCell) -> Instance | None:
        """Return the instance that has the message in memory, if one has."""
        if message.route in to.awaits or (to.cell is None and _awaited_by_old_name(message, to)):
            self._keep(message, to)
            return None
        keys, instance = self._keys, to.keys.get(message.key) if message.key else to.own
        if instance is None and to.backlog:
            keys.leave_on_disk(to, message)
            self._committer.batch.waiting[message.id] = message
            return None
        if instance is None or keys.room < 0:
            instance = keys.load(to, message.key)
        self._committer.batch.waiting[message.id] = message
        in_memory = instance.mailbox.add(message)
        if message.key:
            keys.room -= OVERHEAD + len(message.body)
        elif message.route == TUNE:
            instance.update_held()
            self._ready.note_tune(instance)
        if not instance.busy:
            self._ready.wake(instance)
        return instance if in_memory else None

    def dead_letter(self, message: StoredMessage, code: DeadLetterCode, detail: str) -> None:
        """Record a dead letter for a message that is in no mailbox."""
        self._committer.edit().add_dead_letter(message, message.cell, self._clock(), code.value, detail)

    def send_self(self, cell: LiveCell, payload: Outgoing, key: str = "") -> int:
        """Begin a trace with a message from a cell to itself, and return its id."""
        self.deliver(message := self.create(None, cell.path, cell, payload, key=key), cell)
        return message.id

    def notify(self, cell: LiveCell, notice: Message) -> None:
        """Send one of the runtime's own messages, if the cell has a handler for that very class."""
        handler = cell.spec.handlers.get(type(notice).__name__)
        if handler and handler.message is type(notice):
            self.send_self(cell, outgoing(notice))

    def broadcast(self, notice: Message) -> None:
        for cell in self._directory.cells.values():
            self.notify(cell, notice)

    def emit_to(self, to: LiveCell, cause: StoredMessage, sender: str, payload: Outgoing, at: float) -> None:
        """The fast path of `create` and `deliver`: a worker's emission along a fixed route, with hops left.

        The worker has woken the committer, and looks at the ready queue next.
        """
        route, type_id, body, context, hop = payload
        committer, size, key = self._committer, OVERHEAD + len(body), ""
        instance = to.own
        if to.keyed_by or to.awaits:
            loaded = to.keys.get(key := to.key_in(body)) if to.keyed_by and self._keys.room >= 0 else None
            if loaded is None or route in to.awaits:
                self.deliver(self.create(cause, sender, to, payload, at), to)
                return
            instance = loaded
            self._keys.room -= size
        batch, mailbox = committer.batch, instance.mailbox
        committer.last_id = number = committer.last_id + 1
        batch.waiting[number] = message = StoredMessage(
            number, cause.trace, cause.id, at, sender, to.path, to.id, cause.ttl - 1,
            route, body, context, hop, False, type_id, key,
        )  # fmt: skip
        batch.messages.append(message)
        batch.bytes += size
        if size >= LARGE_MESSAGE:
            batch.has_large_body = True
        if mailbox.overflow > 0 or mailbox.bytes >= MAILBOX_BYTES:
            mailbox.overflow += size
            self._ready.wake(instance)
            return
        mailbox.queue.append(message)
        mailbox.bytes += size
        if not instance.busy and not instance.held:
            instance.busy = True
            self._ready.instances.append(instance)

    def send_all(
        self,
        cause: StoredMessage,
        instance: Instance,
        emitted: Sequence[Outgoing],
        addressed: Sequence[Addressed],
        asks: int,
        at: float,
    ) -> None:
        """Send all that a turn sent, and charge its trace. Only a worker calls this."""
        messages, sender = self._committer.batch.messages, instance.owner
        first, is_spent = len(messages), self.budget.is_spent(cause.trace)
        headers = 0
        for payload in emitted:
            sent = len(messages)
            if is_spent or sent - first >= MAX_DELIVERIES_A_TURN or headers >= MAX_HEADER_BYTES_A_TURN:
                why = self.budget.detail if is_spent else _TOO_MANY_DELIVERIES
                message = self.create(cause, sender.path, "", payload, at)
                self.dead_letter(message, DeadLetterCode.TRACE_BUDGET_SPENT, why)
            elif (fixed := self._fixed.get((sender.id, payload[1]))) and cause.ttl > 1:
                for to in fixed:
                    self.emit_to(to, cause, sender.path, payload, at)
            else:
                self.route(cause, sender.path, payload, at)
            if payload[3] or payload[4]:
                headers += header_bytes(payload) * (len(messages) - sent)
        self._committer.batch.bytes += headers
        # These cost no hops, so only the budget ends a cell whose edge leads back to itself.
        by_own_edge = [(x.cell, x.key) for x in messages[first:]].count(instance.address)
        for to, payload, after_commit in addressed:
            message = self.create(cause, sender.path, to, payload, at, instance.key if after_commit else None)
            message.after_commit = after_commit
            if is_spent:
                self.dead_letter(message, DeadLetterCode.TRACE_BUDGET_SPENT, self.budget.detail)
            else:
                self.deliver(message, to)
        if (extra := max(len(messages) - first + asks - 1, by_own_edge)) > 0:
            # A cell that pages through data also sends itself several messages, but its mailbox does not
            # grow.
            multiplies = instance.mailbox.overflow > 0 and sum(to is sender for to, *_ in addressed) > 1
            self.budget.charge(cause, sender.id, extra, in_a_loop=multiplies or by_own_edge > 0)

    def route(
        self, cause: StoredMessage, sender: str | None, payload: Outgoing, at: float, hive: str = ""
    ) -> None:
        """Send an emission along its sender's edges, or along the edges that lead into `hive`."""
        route, type_id, body, *_ = payload
        origin, found = hive or sender or "", False
        for outcome in self.walk(origin, cause.trace, payload, inward=bool(hive)):
            found = True
            if isinstance(outcome, BadCondition):
                message = self.create(cause, sender, hive, payload, at)
                self.dead_letter(message, DeadLetterCode.CONDITION_FAILED, outcome.detail)
            else:
                to = self._directory.cells[outcome.cell]
                copy = route, type_id, body, outcome.context, outcome.hop
                self.deliver(self.create(cause, sender, to, copy, at), to)
        if not found:
            has_branches = self._branches_from(origin, route, type_id, bool(hive))
            why = f"let this {route} through" if has_branches else f"leads to a cell that handles {route}"
            message = self.create(cause, sender, hive, payload, at)
            self.dead_letter(message, DeadLetterCode.NO_ROUTE, f"no edge from {origin} {why}")

    def walk(
        self, origin: str, trace: int, payload: Outgoing, *, inward: bool = False, through: str | None = None
    ) -> Iterator[Recipient | BadCondition]:
        """Yield where a message would go from a node, or only by way of the edge that prints as `through`."""
        route, type_id, body, context, hop = payload
        branches = self._branches_from(origin, route, type_id, inward)
        return routing.Walk(trace, route, body).follow(
            branches if through is None else routing.through(branches, through), context, hop
        )

    def could_reach(self, sender: str, route: str, type_id: int) -> list[LiveCell]:
        """Return the cells that any emission of this type could get to."""
        ends = routing.ends(self._branches_from(sender, route, type_id, False))
        return [self._directory.cells[cell] for cell in ends]

    def _branches_from(self, path: str, route: str, type_id: int, inward: bool) -> tuple[RouteBranch, ...]:
        if branches := self._branches.get((path, route, type_id, inward)):
            return branches
        branches = routing.plan(
            self._graph, path, lambda node: self._takes(node, route, type_id), inward=inward
        )
        if len(self._branches) >= _MAX_ROUTES_KEPT:  # Senders choose their messages' types freely.
            self.forget_routes()
        self._branches[path, route, type_id, inward] = branches
        sender = self._graph.nodes[path].id
        if (
            type_id
            and route != TUNE
            and not inward
            and (cells := routing.unconditional(branches))
            and sender not in cells
            # Only `deliver` knows what a dormant cell awaits under an old name.
            and not any((x := self._directory.cells[cell]).awaits and x.cell is None for cell in cells)
        ):
            recipients = [self._directory.cells[cell] for cell in cells]
            self._fixed[sender, type_id] = recipients
            if len(recipients) == 1:
                self._directory.cells[sender].only_recipient[type_id] = recipients[0]
        return branches


def _awaited_by_old_name(message: StoredMessage, dormant: LiveCell) -> bool:
    """Whether a dormant cell awaits this type under an old name.

    In the mailbox, such a message would be stuck behind the turn that waits for it.
    """
    sent = known_classes.get(message.type_id)
    return sent is not None and not dormant.awaits.isdisjoint(old_names(sent))


def key_for(cell: LiveCell, route: str, body: bytes) -> str:
    return cell.key_in(body) if cell.keyed_by and route != TUNE else ""


def missing_key(cell: LiveCell, route: str) -> str:
    return (
        f"{cell.path} is keyed by {cell.keyed_by!r}, which in this {route} must be a whole number, "
        f"or text of 1 to {MAX_KEY_CHARACTERS:,} characters"
    )


_TOO_MANY_DELIVERIES = (
    f"one turn's emissions may reach {MAX_DELIVERIES_A_TURN:,} mailboxes, "
    f"with {MAX_HEADER_BYTES_A_TURN >> 20} MiB of headers in all"
)

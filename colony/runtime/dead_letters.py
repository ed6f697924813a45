"""Running dead letters again, and dropping them. A message keeps its envelope's id and its recorded steps."""

from collections.abc import Callable

from msgspec.structs import replace

from colony.errors import Undeliverable
from colony.ledger.committer import Committer
from colony.ledger.records import DeadLetterCode, DeadLetterRecord, StepKind, StepStatus, StoredMessage
from colony.ledger.runtime_reader import RuntimeReader
from colony.message_types import known_classes
from colony.runtime.asks import Ask, Asks, final_failure
from colony.runtime.delivery import MessageDelivery, key_for
from colony.runtime.directory import Directory, LiveCell
from colony.runtime.routing import BadCondition
from colony.runtime.steps import forgotten


class DeadLetters:
    def __init__(
        self,
        committer: Committer,
        reader: RuntimeReader,
        directory: Directory,
        delivery: MessageDelivery,
        asks: Asks,
        clock: Callable[[], float],
    ) -> None:
        self._committer = committer
        self._reader = reader
        self._directory = directory
        self._delivery = delivery
        self._asks = asks
        self._clock = clock

    def retry(self, dead: DeadLetterRecord, *, forget: str | None) -> None:
        """Raises `Undeliverable`, having changed nothing, if the message still has nowhere to go."""
        message = replace(dead.message, ttl=self._delivery.ttl)
        (to, first), *others = self._recipients(dead, message)
        sender = to.path if message.sender == message.target else message.sender
        keeps_key = to.keyed_by and first.key and (first.cell == to.id or sender == to.path)
        key = first.key if keeps_key else key_for(to, first.route, first.body)
        first = replace(first, sender=sender, target=to.path, cell=to.id, key=key)
        if why_not := self._delivery.why_undeliverable(first, to):
            raise Undeliverable(why_not[0].value, why_not[1])
        if forget is not None:
            self._forget(dead, forget)
        self._delivery.budget.renew(message.trace)
        for asked in filter(final_failure, self._reader.steps(message.id)):
            self._committer.edit().set_step(replace(asked, result=None))
        self._delivery.redeliver(first, to)
        # Its caller's next attempt must find the reply, and not send the message once more.
        if (step := self._reader.step_that_asked(message.id)) and step.status == StepStatus.FAILED:
            step = replace(step, status=StepStatus.STARTED, result=None, callee=to.id)
            self._asks.begin(Ask(message.id, to, key, step))
        for to, x in others:
            payload = x.route, x.type_id, x.body, x.context, x.hop
            self._delivery.deliver(
                self._delivery.create(replace(x, ttl=x.ttl + 1), x.sender, to, payload), to
            )

    def drop(self, dead: DeadLetterRecord) -> None:
        message, batch = dead.message, self._committer.edit()
        batch.remove_dead_letter(message.id)
        batch.turns.append((message.id, message.trace, dead.node, self._clock(), 0.0, True, True))
        batch.delete_steps(message.id)
        self._asks.forget_caller(message.id)

    def _forget(self, dead: DeadLetterRecord, name: str) -> None:
        steps = self._reader.steps(dead.message.id)
        if not (named := [step for step in steps if step.name == name]):
            known = ", ".join(dict.fromkeys(step.name for step in steps)) or "none"
            raise Undeliverable(dead.code, f"it has no step named {name!r:.80}; it has {known}")
        if any(step.awaits in self._asks.open for step in named):
            raise Undeliverable(dead.code, f"its ask {name} still waits for a reply")
        for step in named:
            if step.kind == StepKind.STEP:
                self._committer.edit().set_step(forgotten(step))
            else:
                self._committer.edit().delete_step(step)

    def _replacement(self, node: int) -> LiveCell | None:
        """Return the cell whose mailbox held a dead letter, or the cell that is now at its last path."""
        if cell := self._directory.cells.get(node):
            return cell
        path = self._reader.last_path(node)
        return self._directory.at(path) if path else None

    def _recipients(
        self, dead: DeadLetterRecord, message: StoredMessage
    ) -> list[tuple[LiveCell, StoredMessage]]:
        # Prefer its own cell, even if that has moved. The cell accepted it once, even for a private handler.
        if cell := self._directory.cells.get(message.cell):
            return [(cell, message)]
        if cell := self._replacement(dead.node):
            handler = cell.spec.handler_for(message.route, known_classes.get(message.type_id))
            if not (handler and message.sender == message.target):  # Self-sends may be private.
                self._delivery.find(message.sender, cell.path, message.route, message.type_id)
            return [(cell, message)]
        node = self._directory.graph.node(message.target)
        if message.target and not (node and node.is_hive):
            return [
                (self._delivery.find(message.sender, message.target, message.route, message.type_id), message)
            ]
        if dead.code == DeadLetterCode.NOT_CARRIED:
            raise Undeliverable(dead.code, "a bridge refused it, and only its sender can send it again")
        origin = message.target or message.sender or ""
        if not self._directory.graph.node(origin):
            raise Undeliverable(
                dead.code, f"it had no target, and came from {origin or 'outside'}, which is not a node"
            )
        # The other edges have carried their copies already. The detail begins with the edge that failed.
        edge = dead.detail.partition(": ")[0] if dead.code == DeadLetterCode.CONDITION_FAILED else None
        payload, found = (message.route, message.type_id, message.body, message.context, message.hop), []
        for outcome in self._delivery.walk(origin, message.trace, payload, inward=bool(node), through=edge):
            if isinstance(outcome, BadCondition):
                raise Undeliverable(DeadLetterCode.CONDITION_FAILED.value, outcome.detail)
            copy = replace(message, context=outcome.context, hop=outcome.hop)
            found.append((self._directory.cells[outcome.cell], copy))
        if not found:
            raise Undeliverable(
                DeadLetterCode.NO_ROUTE.value, f"no edge from {origin} carries this {message.route}"
            )
        return found

"""What an operator may do about one message: retry it, give up on it, or drop its dead letter."""

from colony.errors import ColonyError, Undeliverable
from colony.ledger.records import Attempts, DeadLetterCode, StoredMessage
from colony.runtime.dead_letters import DeadLetters
from colony.runtime.deadlines import Deadlines
from colony.runtime.directory import Instance, LiveCell
from colony.runtime.ready_queue import ReadyQueue
from colony.runtime.supervisor import Supervisor
from colony.runtime.turn import Services, Turn
from colony.runtime.turn_slow_paths import Turns


class NoSuchMessage(ColonyError):
    """No dead letter, and no held message, has this id."""


class OperatorActions:
    def __init__(
        self,
        services: Services,
        ready: ReadyQueue,
        supervisor: Supervisor,
        turns: Turns,
        deadlines: Deadlines,
        dead_letters: DeadLetters,
    ) -> None:
        self._services = services
        self._reader = services.reader
        self._ready = ready
        self._supervisor = supervisor
        self._turns = turns
        self._deadlines = deadlines
        self._dead_letters = dead_letters

    def retry_dead_letter(self, number: int, *, forget: str | None) -> bool:
        """Return whether there was one. Raises `Undeliverable` if it still has nowhere to go."""
        if dead := self._reader.dead_letter(number):
            self._dead_letters.retry(dead, forget=forget)
        return dead is not None

    def drop_dead_letter(self, number: int) -> bool:
        if dead := self._reader.dead_letter(number):
            self._dead_letters.drop(dead)
        return dead is not None

    async def retry_now(self, number: int) -> None:
        """Skip a held message's retry delay, or cancel its running turn so that it is tried again."""
        instance, _, attempts = self._held(number)
        if turn := self._turn_of(number):
            await self._cancel(turn, None)
            return
        self._supervisor.end_rest(instance)
        if self._supervisor.is_retrying(number):
            self._supervisor.resume(instance, number)
        attempts.not_before = 0.0
        self._services.committer.edit().set_attempts(number, attempts)
        self._ready.wake(instance)

    async def give_up(self, number: int) -> None:
        instance, message, attempts = self._held(number)
        mailbox, detail = (
            instance.mailbox,
            f"the operator gave up on it; {attempts.cause or 'it had not failed'}",
        )
        if turn := self._turn_of(number):
            await self._cancel(turn, (DeadLetterCode.GIVEN_UP, detail))
            if not self._reader.dead_letter(number):
                raise ColonyError(f"message {number} was handled before its turn could be cancelled")
            return
        if self._supervisor.is_retrying(number):
            self._supervisor.end_wait(instance, number)
        elif number in mailbox.postponed:
            del mailbox.postponed[number]
        elif in_memory := [x for x in mailbox.queue if x.id == number]:
            mailbox.queue.remove(in_memory[0])
        else:
            if instance.busy:
                raise ColonyError(f"{instance.name} is loading its mail; try again")
            mailbox.overflow -= message.size
            mailbox.bytes += message.size
        self._services.waits.end(instance, number)
        self._supervisor.dead_letter(instance, message, Undeliverable(DeadLetterCode.GIVEN_UP.value, detail))
        self._ready.wake(instance)

    def forget_if_idle(self, cell: LiveCell, key: str) -> bool:
        """Forget a key without a turn, which a dormant cell cannot take. Return False if it has mail."""
        instance = self._services.keys.load(cell, key)
        if instance.mailbox.bytes or instance.mailbox.overflow:
            self._ready.wake(instance)
            return False
        self._turns.forget(instance)
        return True

    async def _cancel(self, turn: Turn, dead_letter: tuple[DeadLetterCode, str] | None) -> None:
        self._deadlines.cancel(turn, dead_letter)
        await self._ready.wait_for(lambda: turn.emitted is None)

    def _turn_of(self, number: int) -> Turn | None:
        return next((turn for turn in self._turns.running() if turn.message.id == number), None)

    def _held(self, number: int) -> tuple[Instance, StoredMessage, Attempts]:
        if found := self._reader.waiting_message(number):
            node, message, stored = found
            if cell := self._services.directory.cells.get(node):
                instance = self._services.keys.load(cell, message.key)
                attempts = instance.mailbox.attempts.get(number) or stored or Attempts()
                waits = self._services.waits.of(instance.address, number)
                if attempts.attempts or attempts.stuck_since or waits or self._turn_of(number):
                    return instance, message, attempts
                self._ready.wake(instance)
                raise ColonyError(
                    f"message {number} has not failed; it waits for its turn at {instance.name}"
                )
        if self._reader.dead_letter(number):
            raise ColonyError(f"message {number} is a dead letter already")
        raise NoSuchMessage(
            f"{number} is not a dead letter's id or a held message's; see `colony dead-letters`"
        )

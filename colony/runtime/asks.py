"""Letters that want a reply.

A cell's asks are kept, with their replies, until its own turn is recorded. A turn that is tried again, after
an error or a crash, finds them there and does not ask twice.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import anyio

from colony.codec import decoder, encode
from colony.errors import ColonyClosed, Undeliverable
from colony.kinds import Handler
from colony.ledger.batch import storable
from colony.ledger.drivers import Row
from colony.ledger.journal import Journal
from colony.ledger.records import Dead
from colony.messages import MAX_MESSAGE_BYTES, Answered
from colony.runtime.actor import Actor

DETACHED = ">"
"""Begins the key of an ask that no turn waits for. Its end comes to the caller as a message."""


@dataclass(slots=True, eq=False)
class Ask:
    callee: Actor
    letter: int
    row: tuple[int, str] | None = None
    """The asking cell and its key for this ask. An ask from outside has none, and dies with the process."""
    reply: Any = None
    """Encoded, for a cell's ask."""
    failure: tuple[str, str] | None = None
    waited_for: bool = False
    done: anyio.Event = field(default_factory=anyio.Event)

    async def wait(self) -> Any:
        self.waited_for = True
        try:
            await self.done.wait()
        finally:
            self.waited_for = False
        if self.failure:
            raise Undeliverable(*self.failure)
        if self.reply is _CLOSED:
            raise ColonyClosed(f"the colony stopped before {self.callee.path} replied; the message is kept")
        return self.reply


_CLOSED = object()


def encode_reply(handler: Handler, reply: object) -> bytes:
    """Raise, in the callee's turn, if the caller could not read the reply back."""
    data = encode(reply)
    name = handler.function.__qualname__
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"{name} replied with {len(data):,} bytes; the limit is {MAX_MESSAGE_BYTES:,}")
    read_back = decoder(handler.reply)(data)
    if handler.reply is Any and read_back != reply:
        raise TypeError(
            f"{name} needs a return annotation, or its {type(reply).__name__} cannot be read back"
        )
    return data


def waits_for(actor: Actor, other: Actor) -> bool:
    """Whether `actor` is `other`, or cannot finish its turn until `other` has replied."""
    seen, todo = {actor}, [actor]
    while todo:
        for ask in (todo.pop().asks or {}).values():
            if ask.waited_for and not ask.done.is_set() and ask.callee not in seen:
                seen.add(ask.callee)
                todo.append(ask.callee)
    return other in seen


class Asks:
    def __init__(
        self,
        journal: Journal,
        actors: dict[int, Actor],
        stored: Iterable[Row],
        send_self: Callable[[Actor, str, bytes], None],
    ) -> None:
        self._journal = journal
        self._actors = actors
        self._send_self = send_self
        self.open: dict[int, Ask] = {}
        """The unanswered asks, by letter."""
        for caller, key, callee, letter, reply, code, detail in stored:
            ask = Ask(actors[callee], letter, (caller, key), reply, (code, detail) if code else None)
            if not key.startswith(DETACHED):
                actors[caller].asks = {**(actors[caller].asks or {}), key: ask}
            if reply is None and code is None:
                self.open[letter] = ask
            else:
                ask.done.set()

    def begin(self, ask: Ask) -> Ask:
        self.open[ask.letter] = ask
        self._record(ask)
        return ask

    def answer(self, ask: Ask, reply: object) -> None:
        ask.reply = reply
        self._end(ask)

    def fail(self, letter: int, code: Dead, detail: str) -> None:
        if ask := self.open.get(letter):
            ask.failure = code.value, storable(detail)
            self._end(ask)

    def _end(self, ask: Ask) -> None:
        del self.open[ask.letter]
        if ask.row and ask.row[1].startswith(DETACHED):
            self._journal.edit().set("asks", ask.row, None)
            if not (caller := self._actors[ask.row[0]]).removed:
                answered = Answered(ask.row[1].removeprefix(DETACHED), ask.reply, ask.failure)
                self._send_self(caller, Answered.__name__, encode(answered))
        else:
            self._record(ask)
        ask.done.set()

    def _record(self, ask: Ask) -> None:
        if ask.row:
            values = ask.callee.id, ask.letter, ask.reply, *(ask.failure or (None, None))
            self._journal.edit().set("asks", ask.row, values)

    def forget(self, caller: Actor) -> None:
        for key, ask in (caller.asks or {}).items():
            self.open.pop(ask.letter, None)
            self._journal.edit().set("asks", (caller.id, key), None)
        caller.asks = None

    def awaited(self, actor: Actor) -> bool:
        """Whether anyone is waiting for this cell."""
        return any(ask.callee is actor and ask.waited_for for ask in self.open.values())

    def awaited_by_a_turn(self, actor: Actor) -> bool:
        return any(ask.callee is actor and ask.row and ask.waited_for for ask in self.open.values())

    def close(self) -> None:
        for ask in self.open.values():
            ask.reply = _CLOSED
            ask.done.set()

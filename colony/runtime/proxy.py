"""For cells that stand in for others: messages as bytes, and asks that outlast a turn."""

from typing import Any

from colony.codec import encode
from colony.errors import Undeliverable
from colony.ledger.batch import storable
from colony.ledger.records import DeadLetterCode, StepKind, StepRecord
from colony.message_types import UNTYPED
from colony.messages import Answered, Headers
from colony.runtime.asks import Ask
from colony.runtime.context import Context
from colony.runtime.outgoing import checked_body, checked_headers, outgoing


class Proxy:
    """Extra operations for a handler. Like those of `ctx`, they commit with the turn or not at all."""

    def __init__(self, ctx: Context[Any]) -> None:
        self._ctx = ctx
        self._turn = ctx._turn
        self._delivery = ctx._turn.services.delivery
        self._asks = ctx._turn.services.asks

    @property
    def body(self) -> bytes:
        """The message being handled, as MessagePack."""
        return self._turn.message.body

    def emit(self, route: str, body: bytes, context: Headers | None = None) -> None:
        self._ctx._emit((storable(route), UNTYPED, checked_body(route, body), None, None), None, context)

    def is_behind(self, path: str) -> bool:
        """Whether senders from outside would now be held back from this cell."""
        return self._turn.services.sender.is_congested(self._ctx._address(path))

    def tell(
        self, path: str, route: str, body: bytes, context: Headers | None = None, *, ask: str | None = None
    ) -> None:
        """As `ctx.tell`, but the message begins a trace of its own, with these headers.

        With `ask`, a name that no open ask of this cell has, the cell later gets an `Answered` of that name.
        """
        delivery, me = self._delivery, self._turn.instance.owner
        to = delivery.find(me.path, self._ctx._address(path), route, UNTYPED)
        if to is me:
            raise Undeliverable(DeadLetterCode.NO_ROUTE.value, f"{to.path} cannot stand in for itself")
        payload = storable(route), UNTYPED, checked_body(route, body), checked_headers(context), None
        encode(ask)  # Fails this turn if the name is not valid Unicode.

        def send() -> None:
            message = delivery.create(None, me.path, to, payload)
            delivery.deliver(message, to)
            if ask is not None and route in to.awaits:
                failure = DeadLetterCode.NO_HANDLER.value, f"{to.path} keeps this {route}, and gives no reply"
                delivery.send_self(me, outgoing(Answered(ask, None, failure)))
            elif ask is not None:
                step = StepRecord(
                    0, message.id, me.id, StepKind.DETACHED_ASK, ask, None, callee=to.id, awaits=message.id
                )
                self._asks.begin(Ask(message.id, to, message.key, step))
                if why_not := delivery.why_undeliverable(message, to):
                    self._asks.fail(message.id, Undeliverable(why_not[0].value, why_not[1]))

        self._turn.open().at_end.append(send)

    def defer(self) -> bool:
        """Return whether the message was asked. If so it waits for a later `reply`, across restarts too."""
        effects, message, me = self._turn.open(), self._turn.message, self._turn.instance.owner
        effects.deferred = True
        if not message.keeps_reply:
            return message.id in self._asks.open
        if not (message.id in self._asks.open or self._turn.services.reader.was_asked(message.id)):
            return False

        def record() -> None:
            # Its sender may repeat it after a timeout or a restart, and must then get this reply.
            step = StepRecord(
                0, message.id, me.id, StepKind.DEFERRED, "", None, callee=me.id, awaits=message.id
            )
            ask = self._asks.open.get(message.id) or Ask(message.id, me, message.key, keeps_reply=True)
            ask.step = step
            self._asks.begin(ask)

        if message.id not in self._asks.open:  # So that a `reply` in this same turn finds it.
            self._asks.begin(Ask(message.id, me, message.key, keeps_reply=True))
        effects.at_end.insert(0, record)
        return True

    def reply(self, envelope: int, reply: object) -> bool:
        """Answer a deferred ask, or with an `Undeliverable` fail it. Return whether it was still open."""
        if (ask := self._deferred(envelope)) is None:
            return False
        if ask.encoded and not isinstance(reply, Undeliverable):
            reply = checked_body("reply", encode(reply))

        def answer() -> None:
            if isinstance(reply, Undeliverable):
                self._asks.fail(envelope, reply)
            elif still_open := self._deferred(envelope):
                self._asks.answer(still_open, reply)

        self._turn.open().at_end.append(answer)
        return True

    def time_out(self, envelope: int, error: Undeliverable) -> None:
        """Raise `error` in whoever waits for a deferred ask whose message may yet be handled.

        A cell's ask stays open for `reply`, so that its turn's next attempt waits and does not ask twice.
        """

        def interrupt() -> None:
            if ask := self._deferred(envelope):
                self._asks.interrupt(ask, error)

        self._turn.open().at_end.append(interrupt)

    def _deferred(self, envelope: int) -> Ask | None:
        ask = self._asks.open.get(envelope)
        return ask if ask and ask.callee is self._turn.instance.owner else None

    def refuse(self, detail: str, route: str | None = None, body: bytes = b"\x80") -> None:
        """Make a `not_carried` dead letter of the message being handled, or of the one given."""

        def refuse() -> None:
            message = self._turn.message
            if route is not None:
                message = self._delivery.create(
                    None, self._ctx.path, "", (storable(route), UNTYPED, body, None, None)
                )
            self._delivery.dead_letter(message, DeadLetterCode.NOT_CARRIED, detail)

        self._turn.open().at_end.append(refuse)

"""For cells that stand in for others: messages as bytes, and asks that outlast a turn."""

from __future__ import annotations

from typing import Any

from colony.codec import encode
from colony.errors import Undeliverable
from colony.ledger.records import Dead
from colony.messages import MAX_MESSAGE_BYTES, Headers
from colony.runtime.asks import DETACHED, Ask
from colony.runtime.context import Context
from colony.runtime.post import checked_headers


class Proxy:
    """More of what a handler can do. Like the rest, it takes effect with the turn or not at all."""

    def __init__(self, ctx: Context[Any]) -> None:
        self._ctx = ctx
        self._runtime = ctx._runtime

    @property
    def body(self) -> bytes:
        """The message being handled, as MessagePack."""
        return self._ctx._letter.body

    def emit(self, route: str, body: bytes, context: Headers | None = None) -> None:
        self._ctx._emit(route, _checked(body), None, context)

    def is_behind(self, path: str) -> bool:
        """Whether senders from outside would now be held back from this cell."""
        return self._runtime.intake.congested(self._ctx._address(path))

    def tell(
        self, path: str, route: str, body: bytes, context: Headers | None = None, *, ask: str | None = None
    ) -> None:
        """As `ctx.tell`, but the message begins a trace of its own, with these headers.

        With `ask`, a name that no open ask of this cell has, the cell later gets an `Answered` of that name.
        """
        ctx, runtime = self._ctx, self._runtime
        to = runtime.intake.find(ctx.path, ctx._address(path), route)
        if to is ctx._actor:
            raise Undeliverable(Dead.NO_ROUTE.value, f"{to.path} cannot stand in for itself")
        emission = route, _checked(body), checked_headers(context), None

        def send() -> None:
            letter = runtime.post.letter(None, ctx.path, to, emission)
            if ask is not None:
                runtime.asks.begin(Ask(to, letter.id, (ctx._actor.id, DETACHED + ask)))
            if to.removed:
                runtime.post.bury(letter, Dead.CELL_REMOVED, why := f"{to.path} was removed")
                runtime.asks.fail(letter.id, Dead.CELL_REMOVED, why)
            else:
                runtime.post.deliver(letter, to)

        ctx._open().at_end.append(send)

    def defer(self) -> bool:
        """Return whether the message was asked. If so it waits for a later `reply`, across restarts too."""
        self._ctx._open().deferred = True
        return self._ctx._letter.id in self._runtime.asks.open

    def reply(self, envelope: int, reply: object) -> bool:
        """Answer a deferred ask, or with an `Undeliverable` fail it. Return whether it was still open."""
        asks = self._runtime.asks
        if (ask := asks.open.get(envelope)) is None or ask.callee is not self._ctx._actor:
            return False
        failure = (reply.code, reply.detail) if isinstance(reply, Undeliverable) else None
        value = None if failure else _checked(encode(reply)) if ask.row else reply

        def answer() -> None:
            if envelope in asks.open:
                ask.failure = failure
                asks.answer(ask, value)

        self._ctx._open().at_end.append(answer)
        return True

    def refuse(self, detail: str, route: str | None = None, body: bytes = b"\x80") -> None:
        """Make a `not_carried` dead letter of the message being handled, or of the one given."""
        ctx, post = self._ctx, self._runtime.post

        def bury() -> None:
            letter = (
                ctx._letter if route is None else post.letter(None, ctx.path, "", (route, body, None, None))
            )
            post.bury(letter, Dead.NOT_CARRIED, detail)

        ctx._open().at_end.append(bury)


def _checked(data: bytes) -> bytes:
    if len(data) > MAX_MESSAGE_BYTES:
        raise ValueError(f"this takes {len(data):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")
    return data

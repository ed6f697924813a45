"""Responses that wait for a turn: its reply as JSON, or its pieces and its reply as server-sent events."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Annotated, Any

import anyio
import msgspec
from msgspec import Meta
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from colony.admin import Admin
from colony.codec import encode, to_plain
from colony.door.error_codes import Code
from colony.errors import ColonyError
from colony.server.errors import EXPECTED_ERRORS, HttpFailure, failure_of
from colony.server.headers import EVENT_STREAM
from colony.server.responses import HEADERS, reply
from colony.values import displayable
from colony.views import Stream

DEFAULT_TIMEOUT = 60.0
Timeout = Annotated[float, Meta(gt=0, le=3600)]
MAX_OPEN = 500
"""Each open ask uses a file descriptor, and a process is often limited to 1,024."""
MAX_REPLY_BYTES = 32 << 20
KEEP_ALIVE_SECONDS = 15.0
_SECONDS_AFTER_STOP = 0.25
"""Time to send the reply of a turn that ended just as the colony stopped."""


class OpenAsks:
    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def reserve(self) -> Iterator[None]:
        if self.count >= MAX_OPEN:
            why = f"{MAX_OPEN} requests wait for a reply already, which is the limit; nothing was sent"
            raise HttpFailure(503, "too_many_asks", why, {"Retry-After": "1"})
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


class AskResponse(Response):
    """Sends the message only when the server calls it, so the ask lasts exactly as long as the response."""

    def __init__(
        self,
        admin: Admin,
        open_asks: OpenAsks,
        asking: AbstractAsyncContextManager[Stream[Any]],
        seconds: float,
        *,
        as_events: bool,
    ) -> None:
        super().__init__()
        self._admin = admin
        self._open_asks = open_asks
        self._asking = asking
        self._seconds = seconds
        self._as_events = as_events
        self._is_sent = False
        self._trace: int | None = None
        """Set once the message is on disk."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The colony cancels the server when it stops, and the caller must still be told.
        waiting = anyio.CancelScope(shield=True)

        async def watch_client() -> None:
            try:
                while (await receive())["type"] != "http.disconnect":
                    pass
                waiting.cancel()
            finally:
                waiting.deadline = anyio.current_time() + _SECONDS_AFTER_STOP

        async def send_shielded(message: Message) -> None:
            with anyio.CancelScope(shield=True):  # A half-sent event would corrupt the next one.
                await send(message)

        with self._open_asks.reserve():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_client)
                outcome: msgspec.Raw | HttpFailure | None = None
                with waiting:
                    outcome = await self._outcome(send_shielded)
                if outcome is None:
                    why = f"the colony stopped before the reply; {self._delivery_note()}"
                    outcome = HttpFailure(503, Code.SHUTDOWN_DRAINING, why)
                await self._finish(outcome, scope, receive, send_shielded)
                tasks.cancel_scope.cancel()

    async def _outcome(self, send: Send) -> msgspec.Raw | HttpFailure:
        try:
            with anyio.move_on_after(self._seconds):
                async with self._asking as stream:
                    self._is_sent = True
                    await self._admin.flush()
                    self._trace = stream.id
                    if self._as_events:
                        await _send_pieces(stream, send)
                    return _as_json(await stream.reply())
        except EXPECTED_ERRORS as error:
            return failure_of(error)
        except ColonyError as error:
            return HttpFailure(500, "unreadable_reply", str(error))
        return HttpFailure(
            504, "timeout", f"no reply came within {self._seconds:g} s; {self._delivery_note()}"
        )

    def _delivery_note(self) -> str:
        return "the message may still be handled" if self._is_sent else "nothing was sent"

    async def _finish(
        self, outcome: msgspec.Raw | HttpFailure, scope: Scope, receive: Receive, send: Send
    ) -> None:
        trace, failed = self._trace, isinstance(outcome, HttpFailure)
        body = outcome.body(trace) if isinstance(outcome, HttpFailure) else {"trace": trace, "reply": outcome}
        if self._as_events and trace is not None:
            await send(_chunk(_event("error" if failed else "reply", body), more=False))
        else:
            response = outcome.response(trace) if isinstance(outcome, HttpFailure) else reply(body)
            await response(scope, receive, send)


async def _send_pieces(stream: Stream[Any], send: Send) -> None:
    # nginx would otherwise delay the events until its buffer is full.
    headers = {**HEADERS, "Content-Type": f"{EVENT_STREAM}; charset=utf-8", "X-Accel-Buffering": "no"}
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": raw})
    await send(_chunk(_event("accepted", {"trace": stream.id})))
    while True:
        data = b": keep-alive\n\n"
        with anyio.move_on_after(KEEP_ALIVE_SECONDS):
            if (x := await anext(stream, None)) is None:
                return
            data = _event("piece", {"attempt": x.attempt, "index": x.index, "value": _as_json(x.value)})
        await send(_chunk(data))


def _as_json(value: object) -> msgspec.Raw:
    try:
        try:
            data = msgspec.json.encode(value, enc_hook=to_plain)
        except TypeError:  # JSON has no form for some keys, such as tuples.
            data = msgspec.json.encode(displayable(encode(value)))
        if len(data) > MAX_REPLY_BYTES:
            raise ValueError(f"it takes {len(data):,} bytes, and the limit is {MAX_REPLY_BYTES:,}")
    except Exception as error:  # A pydantic model's serializer may raise anything.
        raise ColonyError(f"the handler's value cannot be sent as JSON: {error}") from None
    return msgspec.Raw(data)


def _event(name: str, content: object) -> bytes:
    data = msgspec.json.encode(content)
    # JSON allows these in a string, but clients that use `str.splitlines` would end the line there.
    for character in "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)


def _chunk(data: bytes, *, more: bool = True) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}

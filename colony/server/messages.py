"""`POST /messages`: a tell, or an ask."""

from typing import Any

from msgspec import field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from colony import paths
from colony.admin import Admin
from colony.codec import encode
from colony.diff import Strict
from colony.door.error_codes import Code, DoorRefusal, fault, refuse
from colony.door.parsing import parse
from colony.door.validation import conform, convert, validation_errors
from colony.message_types import UNTYPED
from colony.messages import MAX_MESSAGE_BYTES, HeaderValue
from colony.runtime.outgoing import Outgoing, checked_headers
from colony.server.api import body_of
from colony.server.asks import DEFAULT_TIMEOUT, AskResponse, OpenAsks, Timeout
from colony.server.headers import idempotency_key, trace_context, wants_events
from colony.server.responses import reply
from colony.values import codec_of


class _PostedMessage(Strict, frozen=True):
    target: str
    route: str = field(name="type")
    body: dict[str, Any] = {}
    context: dict[str, HeaderValue] = {}
    hop: dict[str, HeaderValue] = {}
    ask: bool | None = None
    timeout: Timeout | None = None


class MessageApi:
    def __init__(self, admin: Admin, open_asks: OpenAsks) -> None:
        self._admin = admin
        self._open_asks = open_asks

    async def post(self, request: Request) -> Response:
        posted = conform(parse(await body_of(request), ""), _PostedMessage, "")
        if request.query_params.keys() & {"ask", "timeout"}:
            raise HTTPException(400, "ask and timeout go in the body, and not in the query")
        key, as_events = idempotency_key(request.headers), wants_events(request.headers)
        path = paths.join(paths.ROOT, posted.target)
        outgoing = self._outgoing(path, posted, trace_context(request.headers))
        if as_events if posted.ask is None else posted.ask:
            asking, seconds = self._admin.asking(path, outgoing, None, key), posted.timeout or DEFAULT_TIMEOUT
            return AskResponse(self._admin, self._open_asks, asking, seconds, as_events=as_events)
        if posted.timeout is not None:
            raise refuse(Code.SCHEMA, "timeout", 'it requires "ask": true')
        return reply({"trace": await self._admin.tell(path, outgoing, key)}, 202)

    def _outgoing(self, path: str, posted: _PostedMessage, tracing: dict[str, str]) -> Outgoing:
        if not posted.route.isidentifier() or len(posted.route) > 128:
            raise refuse(
                Code.SCHEMA, "type", f"a message's type is a name such as Tick, not {posted.route!r}"
            )
        context = posted.context if "traceparent" in posted.context else {**tracing, **posted.context}
        try:
            headers = checked_headers(context), checked_headers(posted.hop)
        except ValueError as error:
            raise refuse(Code.LIMIT_EXCEEDED, "", str(error)) from None
        body = self._encoded(path, posted)
        if len(body) > MAX_MESSAGE_BYTES:
            raise refuse(
                Code.LIMIT_EXCEEDED, "body", f"a message may take at most {MAX_MESSAGE_BYTES:,} bytes"
            )
        return posted.route, UNTYPED, body, *headers

    def _encoded(self, path: str, posted: _PostedMessage) -> bytes:
        """Encode the body. If its class is known, validate it now, so that the sender sees any error."""
        if (cls := self._admin.message_class(path, posted.route)) is None:
            return encode(posted.body)
        if found := next(validation_errors(posted.body, cls, "body", "field"), None):
            raise DoorRefusal(fault(Code.SCHEMA, *found))
        try:
            return codec_of(cls).encode(convert(posted.body, cls))
        except (TypeError, ValueError) as error:
            raise refuse(Code.SCHEMA, "body", str(error)) from None

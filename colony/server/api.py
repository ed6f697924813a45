"""The JSON endpoints."""

import math
from contextlib import aclosing
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from colony import paths
from colony.codec import encode
from colony.colony import Colony, admin_of
from colony.diff import Strict
from colony.door.codes import MAX_DOCUMENT_BYTES, Code, Refusal, fault, refuse
from colony.door.conform import complaints, conform, convert
from colony.door.parsing import parse
from colony.errors import ColonyError, LedgerError
from colony.message_types import UNTYPED
from colony.messages import MAX_MESSAGE_BYTES, HeaderValue
from colony.receipts import reply_of
from colony.runtime.outgoing import checked_headers
from colony.server.replies import reply
from colony.values import codec_of

QueryT = TypeVar("QueryT")


class _Posted(Strict, frozen=True):
    target: str
    route: str = field(name="type")
    body: dict[str, Any] = {}
    context: dict[str, HeaderValue] = {}
    hop: dict[str, HeaderValue] = {}


class _Submitting(Strict, frozen=True):
    dry_run: bool = False


class _Latest(Strict, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class _Trace(_Latest, frozen=True):
    id: int | None = None


class _Window(Strict, frozen=True):
    path: str | None = None
    since: float = 0.0
    until: float = math.inf


class Api:
    def __init__(self, colony: Colony) -> None:
        self._admin = admin_of(colony)
        self._ledger = colony.ledger

    async def health(self, _: Request) -> Response:
        return reply({"last_turn": self._admin.last_turn, "now": self._admin.clock()})

    async def post_mutation(self, request: Request) -> Response:
        dry_run = query_of(request, _Submitting).dry_run
        receipt = await self._admin.door.apply(await _body(request), dry_run=dry_run)
        return reply(reply_of(receipt, dry_run=dry_run), 422 if receipt.details else 200)

    async def post_message(self, request: Request) -> Response:
        posted = conform(parse(await _body(request), ""), _Posted, "")
        path = paths.join(paths.ROOT, posted.target)
        if not posted.route.isidentifier() or len(posted.route) > 128:
            raise refuse(
                Code.SCHEMA, "type", f"a message's type is a name such as Tick, not {posted.route!r}"
            )
        try:
            headers = checked_headers(posted.context), checked_headers(posted.hop)
        except ValueError as error:
            raise refuse(Code.LIMIT_EXCEEDED, "", str(error)) from None
        body = self._encoded(path, posted)
        if len(body) > MAX_MESSAGE_BYTES:
            raise refuse(
                Code.LIMIT_EXCEEDED, "body", f"a message may take at most {MAX_MESSAGE_BYTES:,} bytes"
            )
        trace = await self._admin.tell(path, (posted.route, UNTYPED, body, *headers))
        return reply({"trace": trace}, 202)

    def _encoded(self, path: str, posted: _Posted) -> bytes:
        """Check the body now where its class is known, so that its sender learns of a fault."""
        if (cls := self._admin.message_class(path, posted.route)) is None:
            return encode(posted.body)
        if found := next(complaints(posted.body, cls, "body", "field"), None):
            raise Refusal(fault(Code.SCHEMA, *found))
        try:
            return codec_of(cls).encode(convert(posted.body, cls))
        except (TypeError, ValueError) as error:
            raise refuse(Code.SCHEMA, "body", str(error)) from None

    async def graph(self, _: Request) -> Response:
        return reply(await self._ledger.graph())

    async def mutations(self, request: Request) -> Response:
        return reply({"mutations": await self._ledger.mutations(limit=query_of(request, _Latest).limit)})

    async def trace(self, request: Request) -> Response:
        query = query_of(request, _Trace)
        await self._admin.flush()
        if query.id is None:
            return reply({"traces": await self._ledger.recent_traces(limit=query.limit)})
        if not (hops := await self._ledger.trace(query.id)):
            raise HTTPException(404, f"there is no trace {query.id}")
        return reply({"trace": query.id, "hops": hops})

    async def ledger(self, request: Request) -> Response:
        query = query_of(request, _Window)
        await self._admin.flush()
        if query.path is None:
            return reply(await self._ledger.totals())
        try:
            return reply(await self._ledger.stats(query.path, since=query.since, until=query.until))
        except LedgerError:
            raise
        except ColonyError as error:
            raise HTTPException(404, str(error)) from None


def query_of(request: Request, wanted: type[QueryT]) -> QueryT:
    try:
        return msgspec.convert(dict(request.query_params), wanted, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"in the query: {error}") from None


async def _body(request: Request) -> bytes:
    """Read no more than it takes to see that a document is too large."""
    data = bytearray()
    async with aclosing(request.stream()) as chunks:
        async for chunk in chunks:
            data += chunk
            if len(data) > MAX_DOCUMENT_BYTES:
                break
    return bytes(data)

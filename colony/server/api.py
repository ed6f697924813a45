"""The JSON endpoints."""

import math
from contextlib import aclosing
from typing import Annotated, TypeVar

import anyio
import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from colony.colony import Colony, admin_of
from colony.diff import Strict
from colony.door.limits import MAX_DOCUMENT_BYTES
from colony.errors import ColonyError, LedgerError
from colony.receipts import reply_of
from colony.server.responses import reply

QueryT = TypeVar("QueryT")
Limit = Annotated[int, Meta(ge=1, le=10_000)]

BODY_TIMEOUT_SECONDS = 60.0


class _MutationParameters(Strict, frozen=True):
    dry_run: bool = False


class _LimitParameters(Strict, frozen=True):
    limit: Limit = 100


class _TraceParameters(_LimitParameters, frozen=True):
    id: int | None = None


class _StatsParameters(Strict, frozen=True):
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
        dry_run = query_of(request, _MutationParameters).dry_run
        receipt = await self._admin.door.apply(await body_of(request), dry_run=dry_run)
        return reply(reply_of(receipt, dry_run=dry_run), 422 if receipt.details else 200)

    async def graph(self, _: Request) -> Response:
        return reply(await self._ledger.graph())

    async def mutations(self, request: Request) -> Response:
        return reply(
            {"mutations": await self._ledger.mutations(limit=query_of(request, _LimitParameters).limit)}
        )

    async def trace(self, request: Request) -> Response:
        query = query_of(request, _TraceParameters)
        await self._admin.flush()
        if query.id is None:
            return reply({"traces": await self._ledger.recent_traces(limit=query.limit)})
        if not (hops := await self._ledger.trace(query.id)):
            raise HTTPException(404, f"there is no trace {query.id}")
        return reply({"trace": query.id, "hops": hops})

    async def ledger(self, request: Request) -> Response:
        query = query_of(request, _StatsParameters)
        await self._admin.flush()
        if query.path is None:
            return reply(await self._ledger.totals())
        try:
            return reply(await self._ledger.stats(query.path, since=query.since, until=query.until))
        except LedgerError:
            raise
        except ColonyError as error:
            raise HTTPException(404, str(error)) from None


def query_of(request: Request, query_type: type[QueryT]) -> QueryT:
    try:
        return msgspec.convert(dict(request.query_params), query_type, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"in the query: {error}") from None


async def body_of(request: Request) -> bytes:
    """Read the request's body. Stop once it exceeds `MAX_DOCUMENT_BYTES`, which the caller then refuses."""
    data = bytearray()
    async with aclosing(request.stream()) as chunks:
        while len(data) <= MAX_DOCUMENT_BYTES:
            with anyio.move_on_after(BODY_TIMEOUT_SECONDS) as timeout:
                chunk = await anext(chunks, None)
            if timeout.cancelled_caught:
                raise HTTPException(408, f"no more of the body came for {BODY_TIMEOUT_SECONDS:g} s")
            if chunk is None:
                break
            data += chunk
    return bytes(data)
